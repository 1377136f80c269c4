# SPDX-License-Identifier: Apache-2.0
"""One rank of verl's real training worker and SFT trainer, on gloo and without Ray. Run by test_data_parallel.py."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import ray
import torch
from hydra import compose, initialize_config_module
from torch import distributed

from taco_reward.backend import cpu

cpu.activate(workers=2)  # verl's modules read the device as they are imported

from tensordict import NonTensorData, NonTensorStack  # noqa: E402
from verl.utils import tensordict_utils as tu  # noqa: E402
from verl.utils.config import omega_conf_to_dataclass  # noqa: E402
from verl.workers.config import TrainingWorkerConfig  # noqa: E402
from verl.workers.engine_workers import TrainingWorker  # noqa: E402
from verl.workers.utils.losses import ppo_loss  # noqa: E402

from recipe.taco.recipe import Taco  # noqa: E402
from taco_reward.backend.sft.trainer import ColdStartTrainer  # noqa: E402
from taco_reward.demo.stages import overrides  # noqa: E402
from tests.support import rl_config  # noqa: E402


def join(folder, rank, size):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    distributed.init_process_group("gloo", f"file://{folder}/group-of-{size}", rank=rank, world_size=size)


def share(rows, **options):
    """This rank's rows, as verl's trainer hands them over."""
    mine = rows[distributed.get_rank() :: distributed.get_world_size()]
    ragged = {name: tu.nested_tensor_from_tensor_list([row[name] for row in mine]) for name in rows[0] if name != "mm"}
    data = tu.get_tensordict(ragged, {"temperature": 1.0, "calculate_entropy": True} | options)
    tu.assign_non_tensor(data, global_batch_size=len(rows), mini_batch_size=len(rows))
    data["multi_modal_inputs"] = NonTensorStack(*(NonTensorData(row["mm"]) for row in mine))
    return data


def updates(folder):
    """The change to every weight, by loss_agg_mode and by way of splitting the batch."""
    rows, modes, splits = torch.load(folder / "plan.pt")
    settings = {
        "model.path": folder / "qwen3",
        "model.enable_gradient_checkpointing": True,  # as on a GPU
        "actor.use_kl_loss": True,
        "actor.entropy_coeff": 0.01,
        "actor.loss_scale_factor": 4096,
    }
    config = rl_config("backend=cpu", *(f"actor_rollout_ref.{setting}" for setting in overrides(settings)))
    config = config.actor_rollout_ref
    actor = omega_conf_to_dataclass(config.actor)
    parts = {"model_config": omega_conf_to_dataclass(config.model), "engine_config": actor.engine}
    parts |= {"optimizer_config": actor.optim, "checkpoint_config": actor.checkpoint}
    worker = TrainingWorker(TrainingWorkerConfig(model_type="language_model", **parts))
    worker.reset()
    # Adam's first step, and a clipped one, would hide a gradient of the wrong size.
    weights = list(worker.engine.module.parameters())
    worker.engine.optimizer = torch.optim.SGD(weights, lr=1.0)
    object.__setattr__(actor.optim, "clip_grad", float("inf"))
    live = [weight.detach() for weight in weights]
    start = [weight.clone() for weight in live]

    results = {}
    for mode in modes:
        config.actor.loss_agg_mode = mode
        worker.set_loss_fn(partial(ppo_loss, omega_conf_to_dataclass(config.actor)))
        for name, options in splits[distributed.get_world_size()].items():
            batch = [row | {"advantages": row["advantages"] * options.get("scale", 1)} for row in rows]
            worker.train_mini_batch(share(batch, **options))
            change = torch.cat([(new - old).full_tensor().flatten() for new, old in zip(live, start, strict=True)])
            for new, old in zip(live, start, strict=True):
                new.copy_(old)
            results[mode, name] = {"change": change}
    return results


def cold_start(folder, out):
    settings = {
        "model.path": folder / "tied",
        "model.lora_rank": 4,
        "+checkpoint.save_lora_only": True,
        "data.train_files": folder / "traces.parquet",
        "data.train_batch_size": 4,
        "data.use_dynamic_bsz": True,
        "optim.lr": 0.01,
        "trainer.save_freq": "after_each_epoch",
        "trainer.default_local_dir": folder / out,
    }
    with initialize_config_module("recipe.taco.config", version_base=None):
        ColdStartTrainer(Taco(compose("taco_sft", ["backend=cpu", *overrides(settings)]))).fit()


def starts_ray_unasked():
    with patch.object(ray, "init") as init:
        ray._private.auto_init_hook.auto_init_ray()
    return init.called


def main(folder, rank):
    join(folder, rank, 2)
    results = {2: updates(folder), "starts_ray": starts_ray_unasked()}
    cold_start(folder, "whole")
    if rank == 0:
        shutil.copytree(folder / "whole/global_step_1", folder / "resumed/global_step_1")
        (folder / "resumed/latest_checkpointed_iteration.txt").write_text("1")
    distributed.barrier()
    cold_start(folder, "resumed")
    distributed.destroy_process_group()
    if rank == 0:
        join(folder, 0, 1)
        torch.save(results | {1: updates(folder)}, folder / "results.pt")
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
