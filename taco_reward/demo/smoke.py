# SPDX-License-Identifier: Apache-2.0
"""The smoke test's stages: a short cold start that teaches a model to call, two RL steps, and checks on them."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
import typer
from omegaconf import DictConfig
from rich.console import Console
from rich.table import Table
from transformers import AutoProcessor
from transformers.utils import logging as transformers_logging

from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo import smoke_checks, tiny_taco
from taco_reward.demo.smoke_checks import Check, Steps
from taco_reward.demo.smoke_rounding import agreement_limits
from taco_reward.demo.stages import fresh_folder, overrides, run_stage
from taco_reward.demo.tasks import zoom
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.log import EpisodeLog
from taco_reward.errors import ConfigError, TacoError, plain_errors
from taco_reward.sandbox import available_isolation
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import load_template

DEFAULT_MODEL, TINY, CPU = "Qwen/Qwen2.5-VL-3B-Instruct", "tiny", "backend=cpu"
STEPS, BATCH, TRACES, PROBLEMS, ROUNDING_TRACES = 2, 8, 1000, 128, 128
_VIEWS = {"taco.max_pixels": 224 * 224, "taco.max_crop_pixels": 224 * 224}


def sft_arguments(model: str | Path, traces: Path, is_tiny: bool) -> list[str]:
    if is_tiny:
        own = [argument for argument in tiny_taco.sft_arguments(Path(model), traces) if argument != CPU]
    else:
        sizes = {"data.train_batch_size": 16, "data.max_length": 2048}
        own = overrides({"model.path": model, "data.train_files": traces, **sizes, **_VIEWS})
    return [*own, "checkpoint.save_contents=[hf_model]"]


def rl_arguments(model: Path, problems: Path, is_tiny: bool, gpus: int) -> list[str]:
    settings: dict[str, object] = {
        "data.train_batch_size": BATCH,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": 8,
        "trainer.save_freq": -1,
    }
    if not is_tiny:
        settings |= {"data.max_prompt_length": 512, "data.max_response_length": 384, "taco.max_calls": 2, **_VIEWS}
        settings["actor_rollout_ref.actor.optim.lr"] = 1e-5
    if gpus:
        settings |= {
            "trainer.n_gpus_per_node": min(gpus, 2),  # with two servers, a probe could go to the wrong one
            "actor_rollout_ref.rollout.tensor_model_parallel_size": 1,
            "actor_rollout_ref.rollout.gpu_memory_utilization": 0.3,
            "actor_rollout_ref.actor.fsdp_config.param_offload": True,
            "actor_rollout_ref.actor.fsdp_config.optimizer_offload": True,
        }
    own = [argument for argument in tiny_taco.rl_arguments(model, problems, 0) if argument != CPU]
    return own + overrides(settings)


def calling_traces(drawn: int, seed: str) -> list[Problem]:
    """About half of those drawn. A model that never called would leave the sandbox and the probes unchecked."""
    return [trace for trace in zoom.traces(drawn, seed) if trace.response_images]


def count_gpus() -> int:
    if not (gpus := torch.cuda.device_count()):
        raise ConfigError(f"No GPU was found. To run without one, pass {CPU}.")
    if find_spec("vllm") is None:
        raise ConfigError(f"vLLM is not installed. Install the `gpu` extra, or pass {CPU}.")
    return gpus


def judge(run: Path, steps: Steps, config: DictConfig) -> list[Check]:
    episodes = list(EpisodeLog(run).read())
    model, taco = config.actor_rollout_ref.model.path, config.taco
    views = EpisodeConfig(max_pixels=taco.max_pixels, max_crop_pixels=taco.max_crop_pixels)
    codec = Codec(AutoProcessor.from_pretrained(model), load_template(model, taco.prompt_template), views)
    held_out = (encode_trace(codec, trace) for trace in calling_traces(ROUNDING_TRACES, "smoke rounding"))
    limits = agreement_limits(model, held_out, config.actor_rollout_ref.rollout.dtype, config.trainer.device)
    return [
        smoke_checks.check_steps(steps, episodes, STEPS),
        smoke_checks.check_agreement(steps, limits),
        smoke_checks.check_sandbox(episodes),
        smoke_checks.check_probes(episodes),
        smoke_checks.check_cache(episodes, codec.probe_room),
    ]


def run_smoke(
    composed: Callable[[str, Sequence[str]], DictConfig],
    model: str | None,
    out: Path,
    cold_start_steps: int | None,
    sft: list[str],
    rl: list[str],
) -> None:
    """`composed` gives one of the recipe's configs with overrides. `sft` and `rl` are the user's overrides."""
    console = Console(markup=False, highlight=False)
    transformers_logging.disable_progress_bar()
    with plain_errors():
        on_cpu = composed("taco_trainer", rl).trainer.device == "cpu"
        if on_cpu:
            sft = [CPU, *sft]
        composed("taco_sft", sft)  # a wrong override is refused before any work
        gpus = 0 if on_cpu else count_gpus()
        isolation = available_isolation()
        model = model or (TINY if on_cpu else DEFAULT_MODEL)
        is_tiny, out = model == TINY, fresh_folder(out)
    console.print(f"Model: {model}. Sandbox isolation: {isolation}. Folder: {out}", soft_wrap=True)

    traces, problems = out / "data/sft.parquet", out / "data/rl.parquet"
    write_parquet(calling_traces(TRACES, "smoke sft"), traces)
    write_parquet(zoom.problems(PROBLEMS, "smoke rl"), problems)
    if is_tiny:
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # at this size, threads get in each other's way
        tiny_taco.build(out / "base", 0)
    sft_steps = cold_start_steps or (100 if is_tiny else 30)
    sft = sft_arguments(out / "base" if is_tiny else model, traces, is_tiny) + sft
    rl = rl_arguments(out / f"sft/global_step_{sft_steps}/huggingface", problems, is_tiny, gpus) + rl
    try:
        run_stage("Cold start", "recipe.taco.sft", sft, out / "sft", sft_steps)
        steps = run_stage("TACO", "recipe.taco.main", rl, out / "rl", STEPS)
    except TacoError as error:
        console.print(str(error), soft_wrap=True)
        checks = [Check("training", False, "a stage stopped, so nothing else was checked", "Its log is above.")]
    else:
        checks = judge(out / "rl", steps, composed("taco_trainer", rl))

    table = Table("check", "result", "found")
    for check in checks:
        table.add_row(check.name, "pass" if check.passed else "FAIL", check.found)
    console.print(table)
    failed = [check for check in checks if not check.passed]
    for check in failed:
        console.print(f"{check.name}: {check.advice}", soft_wrap=True)
    console.print(f"{'FAILED' if failed else 'PASSED'}. The logs and the episodes are in {out}", soft_wrap=True)
    raise typer.Exit(1 if failed else 0)
