# SPDX-License-Identifier: Apache-2.0
"""Argos's quickstart: the tiny model's settings for the pointing task, and what is measured."""

import asyncio
from pathlib import Path
from typing import Any

from taco_reward.data.problem import Problem
from taco_reward.demo.evaluate import evaluate
from taco_reward.demo.quickstart import Quickstart
from taco_reward.demo.stages import overrides
from taco_reward.demo.tasks import shapes
from taco_reward.demo.tiny_model import build_tiny_model, tiny_rl_settings, tiny_sft_settings
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import GREEDY, Sampling
from taco_reward.rewards.config import ArgosScoring
from taco_reward.tokens.prompt import save_template
from taco_reward.verifier.metrics import summarise_verdicts

TEMPLATE = "$question"  # every picture has one size, and a model this small reads no instructions
MAX_RESPONSE_TOKENS = 32
EXACT_TEACHERS = "taco_reward.demo.tasks.exact_masks.exact_teachers"
WHOLE_TOKENS = ["<think>", "</think>", "<answer>", "</answer>", '<point x="', '" y="', '">', "</point>"]
_SHOWN = {"argos.max_pixels": shapes.VIEW_PIXELS}


def build(folder: Path, seed: int) -> None:
    corpus = [text for trace in shapes.traces(32, "vocabulary") for text in (trace.question, trace.response or "")]
    build_tiny_model(folder, corpus, [*WHOLE_TOKENS, *shapes.SIDES], seed)
    save_template(TEMPLATE, folder, "argos")


def sft_arguments(model: Path, traces: Path) -> list[str]:
    return ["backend=cpu", *overrides(tiny_sft_settings(model, traces) | _SHOWN)]


def rl_arguments(model: Path, problems: Path, seed: int) -> list[str]:
    settings: dict[str, Any] = {
        "data.max_response_length": MAX_RESPONSE_TOKENS,
        "argos.teachers.loader": EXACT_TEACHERS,
        "argos.weights.reasoning": 0,
    }
    return ["backend=cpu", *overrides(tiny_rl_settings(model, problems, seed) | settings | _SHOWN)]


# With the gate open, so that grounding is measured on every response and cannot rise with accuracy alone.
UNGATED = {"gate": 0, "coordinates": "shown", "weights": {"reasoning": 0}, "teachers": {"loader": EXACT_TEACHERS}}


def measure(model: Path, problems: list[Problem], seed: int) -> dict[str, float]:
    def rates(sampling: Sampling) -> dict[str, float]:
        argos = ArgosScoring.model_validate(UNGATED)
        config = EpisodeConfig.plain().model_copy(update={"max_pixels": shapes.VIEW_PIXELS})
        played = asyncio.run(evaluate(str(model), problems, config, sampling, MAX_RESPONSE_TOKENS, seed, argos))
        means = summarise_verdicts([episode.verdict for episode in played if episode.verdict])
        return {name: means[name] for name in ("accuracy", "grounding", "no_claim_rate")}

    return rates(Sampling()) | {f"greedy_{name}": value for name, value in rates(GREEDY).items()}


QUICKSTART = Quickstart(
    recipe="argos",
    title="Argos",
    task=shapes,
    build=build,
    sft_arguments=sft_arguments,
    rl_arguments=rl_arguments,
    measure=measure,
    rows={
        "grounding": "grounding, sampled at temperature 1",
        "greedy_grounding": "grounding, greedy",
        "no_claim_rate": "responses that cite no point",
        "accuracy": "accuracy, sampled at temperature 1",
        "greedy_accuracy": "accuracy, greedy",
    },
    note="The teacher is the task's exact masks, not a model. The cold start mostly points wrongly, on purpose.",
)
