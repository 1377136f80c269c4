# SPDX-License-Identifier: Apache-2.0
"""The tiny model's settings for the zoom task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taco_reward.data import zoom
from taco_reward.demo.quickstart import Task
from taco_reward.demo.stages import overrides
from taco_reward.demo.tiny_model import build_tiny_model, tiny_rl_settings, tiny_sft_settings
from taco_reward.episode.config import EpisodeConfig
from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.prompt import save_template

TEMPLATE = "$question"  # the helper takes panels, not pixels, so the image's path and size would be of no use
MAX_RESPONSE_TOKENS = 64
EPISODE = EpisodeConfig(
    max_calls=1,
    max_pixels=zoom.VIEW_PIXELS,
    max_crop_pixels=zoom.VIEW_PIXELS,
    sandbox=SandboxConfig(preload=zoom.HELPER),
)
_SHOWN = {
    "taco.max_pixels": EPISODE.max_pixels,
    "taco.max_crop_pixels": EPISODE.max_crop_pixels,
    "taco.sandbox.preload": EPISODE.sandbox.preload,
}


def build(folder: Path, seed: int, task: Task = zoom, words: Sequence[str] = zoom.SIZE_WORDS) -> None:
    tags = [f"<{slash}{name}>" for name in ("think", "code", "sandbox_output", "answer") for slash in ("", "/")]
    corpus = [text for trace in task.traces(32, "vocabulary") for text in (trace.question, trace.response or "")]
    # As one token, the size comes just before the choice to call, where a two-layer model can act on it.
    build_tiny_model(folder, corpus, [*tags, *words], seed)
    save_template(TEMPLATE, folder)


def sft_arguments(model: Path, traces: Path) -> list[str]:
    return ["backend=cpu", *overrides(tiny_sft_settings(model, traces) | _SHOWN)]


def rl_arguments(model: Path, problems: Path, seed: int) -> list[str]:
    settings: dict[str, Any] = {
        "actor_rollout_ref.actor.optim.lr": 3e-4,
        "data.max_response_length": MAX_RESPONSE_TOKENS,
        "taco.max_calls": EPISODE.max_calls,
    }
    return ["backend=cpu", *overrides(tiny_rl_settings(model, problems, seed) | settings | _SHOWN)]
