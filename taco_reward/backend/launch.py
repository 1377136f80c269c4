# SPDX-License-Identifier: Apache-2.0
"""What the recipes' entry points run. verl's modules read the device as they are imported, so those imports wait."""

import os
from contextlib import nullcontext
from importlib.resources import files
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from taco_reward.backend import cpu, verl_names
from taco_reward.backend.checks import fill
from taco_reward.backend.recipe import Recipe
from taco_reward.errors import Fault, plain_errors


@plain_errors()
def train(recipe: Recipe) -> None:
    """verl's `main_ppo`, but a wrong setting or row is found before Ray starts."""
    _choose_device(recipe.config)
    from taco_reward.backend.rl.preflight import preflight

    preflight(recipe)
    run_verl(recipe.config)


@plain_errors()
def evaluate(recipe: Recipe) -> None:
    _choose_device(recipe.config)
    from taco_reward.backend.rl.evaluation import set_up
    from taco_reward.evaluation.losses import conclude

    recipe.adopt_verls_fields()  # the plan depends on the reward function
    folder = set_up(recipe)
    try:
        run_verl(recipe.config)
    except Fault as error:
        raise Fault(
            f"{getattr(error, 'cause', error)}\nThis evaluation does not resume. "
            f"To score what it has played, run `python -m taco_reward.evaluation {folder}`."
        ) from None
    conclude(folder, recipe.settings.max_failure_rate, "evaluate again")


@plain_errors()
def cold_start(recipe: Recipe) -> None:
    _choose_device(recipe.config)
    _require_names(verl_names.COLD_START)
    from taco_reward.backend.sft.trainer import run_sft

    run_sft(recipe)


def build_sampler(kind: type[Recipe], **arguments: Any) -> Any:
    _require_names(verl_names.RL | verl_names.WORKERS)
    from taco_reward.backend.rl.sampler import build

    return build(kind, **arguments)


def run_verl(config: DictConfig) -> None:
    import ray
    from verl.trainer.main_ppo import TaskRunnerV1, run_ppo

    from taco_reward.utils.loopback import loopback_ray

    if config.trainer.nnodes > 1:
        fill(config, "ray_kwargs.ray_init.address", "auto")  # join RAY_ADDRESS or this machine's cluster; start none
    with loopback_ray() if config.trainer.device == "cpu" else nullcontext():
        try:
            run_ppo(config, TaskRunnerV1)
        finally:
            ray.shutdown()


def offer_trainer_config(recipe: str) -> None:
    """As `RECIPE_training`, without its search path: Hydra lets no config extend one that sets that."""
    config: Any = OmegaConf.create((files(f"recipe.{recipe}.config") / f"{recipe}_trainer.yaml").read_text("utf-8"))
    del config["hydra"]
    ConfigStore.instance().store(f"{recipe}_training", config)


def _require_names(names: dict[str, str]) -> None:
    """Before our patches are imported."""
    on_cpu = os.environ.get("VERL_PLATFORM") == cpu.NAME
    verl_names.require(names | verl_names.PATCHES | (verl_names.CPU if on_cpu else {}))


def _choose_device(config: DictConfig) -> None:
    if config.trainer.device == "cpu":
        cpu.activate(workers=config.trainer.n_gpus_per_node or 1)
    else:
        from verl.utils.device import auto_set_device

        auto_set_device(config)
