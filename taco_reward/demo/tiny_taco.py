# SPDX-License-Identifier: Apache-2.0
"""TACO's quickstart: the tiny model's settings for the zoom task, and what is measured."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taco_reward.data.problem import Problem
from taco_reward.demo.evaluate import evaluate
from taco_reward.demo.quickstart import Quickstart
from taco_reward.demo.stages import overrides
from taco_reward.demo.tasks import zoom
from taco_reward.demo.tasks.generated import Task
from taco_reward.demo.tiny_model import build_tiny_model, tiny_rl_settings, tiny_sft_settings
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.metrics import summarise
from taco_reward.episode.policy import GREEDY, Sampling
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


def measure(model: Path, problems: list[Problem], seed: int) -> dict[str, float]:
    sampled, greedy = (
        asyncio.run(evaluate(str(model), problems, EPISODE, sampling, MAX_RESPONSE_TOKENS, seed))
        for sampling in (Sampling(), GREEDY)
    )
    rates = summarise(sampled) | {"greedy_accuracy": summarise(greedy)["accuracy"]}
    for category in zoom.FONT_SIZES:
        part = summarise([episode for episode in sampled if episode.category == category])
        rates |= {f"{name}_{category}": part[name] for name in ("accuracy", "call_rate")}
    return rates


QUICKSTART = Quickstart(
    recipe="taco",
    title="TACO",
    task=zoom,
    build=build,
    sft_arguments=sft_arguments,
    rl_arguments=rl_arguments,
    measure=measure,
    rows={
        "accuracy": "accuracy, sampled at temperature 1",
        "greedy_accuracy": "accuracy, greedy",
        "call_rate_hard": "calls on items that need the tool",
        "call_rate_easy": "calls on items that do not",
        "ill_formed_rate": "ill-formed responses",
    },
    note="The cold start is imperfect on purpose: it mostly guesses when it should look, and mostly crops wrongly.",
)
