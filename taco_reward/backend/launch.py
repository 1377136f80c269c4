# SPDX-License-Identifier: Apache-2.0
"""From a composed config to a running trainer. Nothing here may import verl's workers before the device is chosen."""

from contextlib import nullcontext
from pathlib import Path

from omegaconf import DictConfig, OmegaConf, open_dict

from taco_reward.backend import cpu


def choose_device(config: DictConfig) -> None:
    if config.trainer.device == "cpu":
        cpu.activate(workers=config.trainer.n_gpus_per_node or 1)
    else:
        from verl.utils.device import auto_set_device

        auto_set_device(config)


def anchor_paths(config: DictConfig, *keys: str) -> None:
    """Make paths absolute, since Ray's workers may have another home and working folder."""
    for key in keys:
        if value := OmegaConf.select(config, key):
            paths = [str(Path(path).expanduser().absolute()) for path in ([value] if isinstance(value, str) else value)]
            OmegaConf.update(config, key, paths[0] if isinstance(value, str) else paths, merge=False)


def run_rl(config: DictConfig) -> None:
    import ray
    from verl.trainer.main_ppo import run_ppo

    from taco_reward.backend.trainer import TaskRunner
    from taco_reward.utils.loopback import loopback_ray

    if config.trainer.nnodes > 1 and not config.ray_kwargs.ray_init.get("address"):
        with open_dict(config):
            config.ray_kwargs.ray_init.address = "auto"  # join RAY_ADDRESS or this machine's cluster, and start none
    with loopback_ray() if config.trainer.device == "cpu" else nullcontext():
        try:
            run_ppo(config, task_runner_class=ray.remote(TaskRunner))
        finally:
            ray.shutdown()
