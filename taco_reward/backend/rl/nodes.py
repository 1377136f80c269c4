# SPDX-License-Identifier: Apache-2.0
"""Whether the Ray cluster that a run has joined can hold it."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import ray
from omegaconf import DictConfig
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from taco_reward.backend import cpu
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.verifier_pool import check_layout
from taco_reward.episode.config import TOOLS, EpisodeConfig
from taco_reward.errors import ConfigError, TacoError
from taco_reward.sandbox import Sandbox

CPUS_PER_GPU = 3  # in verl's placement groups


def check_nodes(recipe: Recipe) -> None:
    config, verifier, nodes = recipe.config, recipe.verifier(), [node for node in ray.nodes() if node["Alive"]]
    if config.trainer.device == "cpu" and os.environ.get("VERL_PLATFORM") != cpu.NAME:
        raise ConfigError("backend=cpu: run `python -m taco_reward.backend.cpu` in place of `verl.trainer.main_ppo`.")
    check_cluster(config, [node["Resources"] for node in nodes], verifier.layout.workers if verifier else 0)
    if verifier:
        check_layout(verifier, config.trainer)
    if len(nodes) > 1:
        workplaces = [node for node in nodes if node["Resources"].get("CPU")]  # verl puts nothing on the others
        require_shared_files(config, workplaces)
        require_sandbox(recipe, workplaces)


def check_cluster(config: DictConfig, nodes: Sequence[Mapping[str, float]], verifiers: int = 0) -> None:
    """Ray would wait for ever for what no node has. `nodes` holds each one's resources."""
    each, count = config.trainer.n_gpus_per_node, config.trainer.nnodes
    if sum(min(node.get("GPU", 0), node.get("CPU", 0) // CPUS_PER_GPU) // each for node in nodes) < count:
        found = ", ".join(f"{node.get('GPU', 0):g} GPUs and {node.get('CPU', 0):g} CPUs" for node in nodes)
        raise ConfigError(
            f"trainer.nnodes={count} and trainer.n_gpus_per_node={each}, with {CPUS_PER_GPU} CPUs for each GPU, do not "
            f"fit Ray's nodes, which have {found}. Lower them, or give Ray more nodes or CPUs."
        )
    queue = config.transfer_queue.backend
    stores = queue.SimpleStorage.num_data_storage_units * (queue.storage_backend == "SimpleStorage")
    # The last two are for the queue's controller, and to place the actors that then hold none.
    needed = CPUS_PER_GPU * each * count + stores + verifiers + 2
    if (cpus := sum(node.get("CPU", 0) for node in nodes)) < needed:
        raise ConfigError(
            f"The run reserves {needed} CPUs, and Ray has {cpus:g}. They are only slots: pass "
            f"ray_kwargs.ray_init.num_cpus={needed}, or on a cluster raise `ray start --num-cpus`."
        )


def require_shared_files(config: DictConfig, nodes: list[dict[str, Any]]) -> None:
    """Each node writes its own shards. On disks of their own, the run would train well and could never resume."""
    folder = Path(config.trainer.default_local_dir)
    folder.mkdir(parents=True, exist_ok=True)
    model, data = config.actor_rollout_ref.model.path, (config.data.train_files, config.data.val_files)
    paths = [path for files in data for path in ([files] if isinstance(files, str) else files)]
    paths += [model] * os.path.isabs(model)  # else it is on the Hub

    def missing(paths: list[str]) -> list[str]:
        return [path for path in paths if not os.path.exists(path)]

    with NamedTemporaryFile(dir=folder, prefix=".shared-") as mark:
        for node in nodes:
            unseen = ray.get(_start_on(node, missing, [*paths, mark.name]))
            if unseen:
                raise ConfigError(
                    f"The node {node['NodeManagerAddress']} cannot see {unseen[0]}. Put the model, the data and "
                    "trainer.default_local_dir on a file system that every node mounts at the same path."
                )


def require_sandbox(recipe: Recipe, nodes: list[dict[str, Any]]) -> None:
    """Any node may get an agent loop, and kernels and containers differ. The preflight has tried only the driver's."""
    settings = recipe.settings
    if not isinstance(settings, EpisodeConfig) or not settings.max_calls:
        return
    if all(spec["_target_"] != TOOLS["python"] for spec in settings.tool_specs().values()):
        return
    fields = settings.sandbox.model_dump()

    def failure() -> str | None:  # nested, so that Ray sends its code and the node need not import verl
        try:
            with Sandbox(**fields) as sandbox, sandbox.session() as session:
                return session.run("pass").error
        except TacoError as error:
            return str(error)

    trials = [_start_on(node, failure) for node in nodes]
    for node, error in zip(nodes, ray.get(trials), strict=True):
        if error:
            raise ConfigError(f"The sandbox does not work on the node {node['NodeManagerAddress']}. {error}")


def _start_on(node: Mapping[str, Any], task: Callable[..., Any], *arguments: Any) -> Any:
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=there)(task).remote(*arguments)
