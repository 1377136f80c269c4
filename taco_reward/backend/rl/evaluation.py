# SPDX-License-Identifier: Apache-2.0
"""From a composed config to a table of scores. Nothing here may import verl before the device is chosen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from math import ceil
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf, open_dict

from taco_reward.backend.launch import anchor_paths, run_rl
from taco_reward.errors import ConfigError, Fault
from taco_reward.evaluation.config import EvaluateConfig
from taco_reward.evaluation.records import PLAN, SCORES
from taco_reward.utils.settings import parse_settings

LOOPS, TEMPLATE = "agent_loops.yaml", "prompt.txt"  # what a preflight may write
_NEVER_TRAINS = "An evaluation never trains."
_RULES = {
    "trainer.val_only": ((True,), _NEVER_TRAINS),
    "trainer.val_before_train": ((True,), _NEVER_TRAINS),
    "trainer.resume_mode": (("disable",), "Name the checkpoint in actor_rollout_ref.model.path."),
    "trainer.resume_from_path": ((None,), "Name the checkpoint in actor_rollout_ref.model.path."),
    "trainer.validation_data_dir": ((None,), "The episode log holds every response."),
    "data.train_files": ((None,), "An evaluation reads data.val_files."),
    "data.val_max_samples": ((-1,), "Use evaluate.limit, which keeps a benchmark's groups whole."),
}


def offer_trainer_config(recipe: str) -> None:
    """As `RECIPE_training`, without its search path: Hydra lets no config extend one that sets that."""
    config: Any = OmegaConf.create((files(f"recipe.{recipe}.config") / f"{recipe}_trainer.yaml").read_text("utf-8"))
    del config["hydra"]
    ConfigStore.instance().store(f"{recipe}_training", config)


def evaluate_config(config: DictConfig) -> EvaluateConfig:
    values: Any = OmegaConf.to_container(config.evaluate, resolve=True)
    return parse_settings(EvaluateConfig, values, "evaluate")


def losses_allowed(items: int, max_failure_rate: float) -> int:
    """Of the whole evaluation, not of each batch, and rounded up so that one loss never fails a small one."""
    return ceil(round(items * max_failure_rate, 9))


def run_evaluation(config: DictConfig, recipe: str, preflight: Callable[[DictConfig, Path], None]) -> None:
    """`preflight` is the recipe's. It is given the evaluation's folder."""
    from taco_reward.evaluation.scores import score_folder
    from taco_reward.evaluation.table import show

    folder = set_up(config, preflight)
    try:
        run_rl(config)
        scores = score_folder(folder)
    except Fault as error:
        raise Fault(
            f"{getattr(error, 'cause', error)}\nAn evaluation does not resume. "
            f"To score what it has played, run `python -m taco_reward.evaluation {folder}`."
        ) from None
    show(scores)
    print(f"Wrote {folder / SCORES}")
    lost, asked = scores.macro.lost, scores.macro.items - scores.macro.left_out
    if lost > losses_allowed(asked, rate := config[recipe].max_failure_rate) or lost == asked:
        raise Fault(
            f"{lost} of {asked} items were lost to faults, or not played after them, and {recipe}.max_failure_rate is "
            f"{rate}. Do not rely on these scores. Mend the cause above, then evaluate again."
        )


def set_up(config: DictConfig, preflight: Callable[[DictConfig, Path], None]) -> Path:
    """Check everything, write the plan into a new folder, and fill in what verl wants of a training run."""
    from taco_reward.evaluation.plan import make_plan

    settings = evaluate_config(config)
    _check(config)
    anchor_paths(config, "data.val_files", "trainer.default_local_dir")
    data, trainer, folder = config.data, config.trainer, Path(config.trainer.default_local_dir)
    with _new_folder(folder):
        plan = make_plan([data.val_files] if isinstance(data.val_files, str) else list(data.val_files), settings)
        (folder / PLAN).write_text(plan.model_dump_json(ensure_ascii=True), encoding="utf-8")
        # verl checks a training batch and builds its loader, though it never draws from it.
        data.train_files, data.train_batch_size = data.val_files, trainer.n_gpus_per_node * trainer.nnodes
        with open_dict(config):
            data.evaluation, config.evaluate.out = str(folder), str(folder)
        preflight(config, folder)
        with open_dict(config):
            trainer.recipe_class = trainer.trainer_class
        trainer.trainer_class = "taco_reward.backend.evaluation_trainer.evaluator"
        OmegaConf.save(config, folder / "config.yaml")
    return folder


def _check(config: DictConfig) -> None:
    from taco_reward.backend import checks

    checks.require(config, _RULES)
    checks.require_positive(config, "data.val_batch_size", "trainer.n_gpus_per_node", "trainer.nnodes")
    model, sampling = config.actor_rollout_ref.model, config.actor_rollout_ref.rollout.val_kwargs
    if not config.data.val_files:
        raise ConfigError("data.val_files is not set. Name a file from `taco-reward prepare`, or a list of them.")
    if not model.path:
        raise ConfigError("actor_rollout_ref.model.path is not set. Name the checkpoint to score, or a Hub model.")
    if not sampling.temperature and (sampling.n != 1 or sampling.do_sample):
        raise ConfigError(
            "actor_rollout_ref.rollout.val_kwargs.temperature is 0, so every sample would be the greedy one. "
            "Raise it, or leave n and do_sample alone."
        )


@contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    """It stays only if the block ends well, so that the mended command can use its name."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError("it is not empty")
        (folder / PLAN).touch(exist_ok=False)  # of two evaluations that start together, one fails here
    except OSError as error:
        raise ConfigError(f"evaluate.out={folder}: {error}. Name a new folder: an evaluation shares none.") from None
    try:
        yield
    except BaseException:
        for name in (PLAN, LOOPS, TEMPLATE):
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
        raise
