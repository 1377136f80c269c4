# SPDX-License-Identifier: Apache-2.0
"""The tiny model's settings for the zoom task."""

from pathlib import Path
from typing import Any

from taco_reward.data import zoom
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.prompt import save_template
from taco_reward.sandbox import SandboxConfig
from taco_reward.stages import overrides
from taco_reward.tiny_model import build_tiny_model

TEMPLATE = "$question"  # the helper takes panels, not pixels, so the image's path and size would be of no use
MAX_RESPONSE_TOKENS = 64
EPISODE = EpisodeConfig(
    max_calls=1,
    max_pixels=zoom.VIEW_PIXELS,
    max_crop_pixels=zoom.VIEW_PIXELS,
    sandbox=SandboxConfig(preload=zoom.HELPER),
)
_SHOWN = {"taco.max_pixels": EPISODE.max_pixels, "taco.max_crop_pixels": EPISODE.max_crop_pixels}


def build(folder: Path, seed: int) -> None:
    tags = [f"<{slash}{name}>" for name in ("think", "code", "sandbox_output", "answer") for slash in ("", "/")]
    corpus = [text for trace in zoom.traces(32, "vocabulary") for text in (trace.question, trace.response or "")]
    # As one token, the size comes just before the choice to call, where a two-layer model can act on it.
    build_tiny_model(folder, corpus, [*tags, *zoom.SIZE_WORDS], seed)
    save_template(TEMPLATE, folder)


def sft_arguments(model: Path, traces: Path) -> list[str]:
    settings: dict[str, Any] = {
        "model.path": model,
        "data.train_files": traces,
        "data.train_batch_size": 32,
        "data.micro_batch_size_per_gpu": 32,
        "data.num_workers": 1,
        "optim.lr": 3e-3,
        "optim.lr_scheduler_type": "cosine",
        "optim.lr_warmup_steps": 20,
        "optim.min_lr_ratio": 0.02,
    }
    return ["backend=cpu", *overrides(settings | _SHOWN)]


def rl_arguments(model: Path, problems: Path, seed: int) -> list[str]:
    settings: dict[str, Any] = {
        "actor_rollout_ref.model.path": model,
        "actor_rollout_ref.actor.optim.lr": 2e-4,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": 128,
        "actor_rollout_ref.rollout.seed": seed,
        "data.train_files": problems,
        "data.seed": seed,
        "data.train_batch_size": 16,
        "data.max_prompt_length": 64,
        "data.max_response_length": MAX_RESPONSE_TOKENS,
        "taco.max_calls": EPISODE.max_calls,
        "taco.sandbox.preload": EPISODE.sandbox.preload,
    }
    return ["backend=cpu", *overrides(settings | _SHOWN)]
