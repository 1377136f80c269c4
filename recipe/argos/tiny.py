# SPDX-License-Identifier: Apache-2.0
"""The tiny model's settings for the pointing task."""

from pathlib import Path
from typing import Any

from taco_reward.data import shapes
from taco_reward.demo.quickstart import Task
from taco_reward.demo.stages import overrides
from taco_reward.demo.tiny_model import build_tiny_model, tiny_rl_settings, tiny_sft_settings
from taco_reward.tokens.prompt import save_template

TEMPLATE = "$question"  # every picture has one size, and a model this small reads no instructions
MAX_RESPONSE_TOKENS = 32
EXACT_TEACHERS = "taco_reward.verifier.teachers.exact.exact_teachers"
WHOLE_TOKENS = ["<think>", "</think>", "<answer>", "</answer>", '<point x="', '" y="', '">', "</point>"]
_SHOWN = {"argos.max_pixels": shapes.VIEW_PIXELS}


def build(folder: Path, seed: int, task: Task = shapes) -> None:
    corpus = [text for trace in task.traces(32, "vocabulary") for text in (trace.question, trace.response or "")]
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
