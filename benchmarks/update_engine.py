# SPDX-License-Identifier: Apache-2.0
"""What the update benchmarks run in a process for each contender: verl's real training worker, and its real queue."""

import asyncio
import gc
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from hydra import compose, initialize_config_module
from torch import Tensor, distributed

from taco_reward.backend import cpu
from taco_reward.utils.loopback import loopback_ray

SHARED_PREFIX = "taco_reward.backend.patches.shared_prefix"
COMPARED_NUMBERS = 1 << 22  # of each weight's gradient, evenly spaced
Row = dict[str, Any]
_worker: Any = None


@contextmanager
def contenders(*names: str) -> Iterator[dict[str, ProcessPoolExecutor]]:
    """A process for each, since verl's patches and ours last as long as one does, and for its peak memory."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in names}


def start(model: Path, shared: bool, device: str = "cpu", settings: Sequence[str] = ()) -> None:
    """verl's own config, with `settings` under `actor_rollout_ref`. Without `shared`, none of our patches is loaded."""
    global _worker
    _worker = None
    gc.collect()
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", RAY_ENABLE_AUTO_CONNECT="0")
    if device == "cpu":
        cpu.activate(workers=1)  # verl's modules read the device as they are imported
    from verl.utils.config import omega_conf_to_dataclass
    from verl.workers.config import TrainingWorkerConfig
    from verl.workers.engine_workers import TrainingWorker
    from verl.workers.utils.losses import ppo_loss

    if not distributed.is_initialized():
        backend = "gloo" if device == "cpu" else "cpu:gloo,cuda:nccl"
        distributed.init_process_group(backend, f"file://{tempfile.mkdtemp(dir=model)}/group", rank=0, world_size=1)
    # AdamW does all of its work, but the weights stay the same, so that gradients can be compared.
    settings = [f"model.path={model}", "actor.optim.lr=0", "actor.use_dynamic_bsz=true", "rollout.n=8", *settings]
    if shared:
        settings.append(f"model.external_lib={SHARED_PREFIX}")
    overrides = [f"++actor_rollout_ref.{setting}" for setting in settings]
    if device == "cpu":
        overrides = ["hydra.searchpath=[pkg://taco_reward.backend.config.rl]", "+backend=cpu", *overrides]
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer", overrides)
    actor, weights = (omega_conf_to_dataclass(config.actor_rollout_ref[name]) for name in ("actor", "model"))
    parts = {"engine_config": actor.engine, "optimizer_config": actor.optim, "checkpoint_config": actor.checkpoint}
    torch.manual_seed(0)  # for an adapter's weights
    _worker = TrainingWorker(TrainingWorkerConfig(model_type="language_model", model_config=weights, **parts))
    _worker.reset()
    _worker.set_loss_fn(partial(ppo_loss, config=actor))


def update(make_rows: Callable[[], list[Row]], budget: int | None) -> dict[str, Any]:
    """All training passes of an on-policy step. With no `budget` of tokens, a micro-batch is one row."""
    from tensordict import NonTensorData, NonTensorStack
    from verl.utils import tensordict_utils as tu
    from verl.workers.utils.padding import response_from_nested

    rows, is_stock = make_rows(), not _worker.model_config.external_lib
    media = [row.pop("multi_modal_inputs") for row in rows]
    if is_stock:  # whose queue gives each row its own copy of the prompt's pixels
        media = [{name: torch.cat(v) if isinstance(v, tuple) else v for name, v in each.items()} for each in media]
    columns = {name: tu.nested_tensor_from_tensor_list([row[name] for row in rows]) for name in rows[0]}
    options = {"temperature": 1.0, "global_batch_size": len(rows), "mini_batch_size": len(rows)}
    options |= {"use_dynamic_bsz": bool(budget), "max_token_len_per_gpu": budget or 0, "micro_batch_size_per_gpu": 1}
    batch = tu.get_tensordict(columns, options).set("multi_modal_inputs", NonTensorStack(*map(NonTensorData, media)))
    gradient: dict[str, Tensor] = {}

    def keep_gradient(step: Any) -> Any:
        for name, weight in _worker.engine.module.named_parameters():
            if weight.grad is not None:
                whole = getattr(weight.grad, "_local_tensor", weight.grad).flatten()
                gradient[name] = whole[:: len(whole) // COMPARED_NUMBERS | 1].clone()
        return step()

    on_gpu = _worker.device_name == "cuda"
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter(), time.process_time()
    if is_stock:
        inferred = batch.copy()
        tu.assign_non_tensor(inferred, calculate_entropy=True, compute_loss=False)
        log_probs = _worker.infer_batch(inferred)["log_probs"]
        batch["old_log_probs"] = response_from_nested(log_probs, batch["response_mask"])
    with patch.object(_worker.engine, "optimizer_step", partial(keep_gradient, _worker.engine.optimizer_step)):
        _worker.train_mini_batch(batch)  # which ends by reading numbers back from the device
    return {
        "seconds": time.perf_counter() - started[0],
        "cpu_seconds": time.process_time() - started[1],
        "peak_bytes": torch.cuda.max_memory_allocated() if on_gpu else _peak_bytes(),
        "gradient": torch.cat([gradient[name].float().cpu() for name in sorted(gradient)]).numpy(),
    }


def _peak_bytes() -> int:
    """Linux's own count, since `ru_maxrss` starts at the size of the parent process."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) << 10


def queue_bytes(make_rows: Callable[[], list[Row]]) -> dict[bool, int]:
    """All that crosses the wire as the prompts' pixels are stored, and fetched for each pass, by whether shared."""
    import ray
    import transfer_queue as tq
    from transfer_queue.utils import zmq_utils
    from verl.utils import transferqueue_utils
    from verl.utils.tensordict_utils import list_of_dict_to_tensordict

    from taco_reward.backend.patches.shared_prefix.rollout import PromptPixels

    sizes: list[int] = []
    rows, encode, decode = make_rows(), zmq_utils.encode, zmq_utils.decode

    def count(frames: list[Any]) -> list[Any]:
        sizes.extend(memoryview(frame).nbytes for frame in frames)
        return frames

    async def store(shared: bool) -> list[str]:
        keys = [f"group{shared}_{session}_0" for session in range(len(rows))]
        pixels = PromptPixels(f"group{shared}", _worker.model_config.hf_config)
        for key, row in zip(keys, rows, strict=True):
            grid = row["multi_modal_inputs"]["image_grid_thw"][:1].clone()  # without the response's crop
            media = {"pixel_values": row["multi_modal_inputs"]["pixel_values"][0]}
            media["image_grid_thw"] = grid
            fields = {"multi_modal_inputs": pixels.take_out(media, row["prompts"].tolist()) if shared else media}
            await tq.async_kv_batch_put([key], "train", list_of_dict_to_tensordict([fields]))
            await pixels.flush()
        return keys

    totals = {}
    with loopback_ray():
        ray.init(address="local", include_dashboard=False, num_cpus=16)
        try:
            tq.init()
            with patch.multiple(zmq_utils, encode=lambda it: count(encode(it)), decode=lambda it: decode(count(it))):
                for shared in (False, True):
                    sizes.clear()
                    keys = asyncio.run(store(shared))
                    for _ in ["update"] if shared else ["log-probabilities", "update"]:
                        meta = tq.KVBatchMeta(keys, [{} for _ in keys], "train")
                        transferqueue_utils.tqbridge()(len)(meta)  # as each method of a worker fetches its batch
                    totals[shared] = sum(sizes)
        finally:
            tq.close()
            ray.shutdown()
    return totals
