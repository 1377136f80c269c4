# SPDX-License-Identifier: Apache-2.0
"""TACO from nothing on the CPU: data, a tiny Qwen2.5-VL, a cold start, RL in verl, and a held-out evaluation."""

import asyncio
from pathlib import Path

from recipe.taco import tiny
from taco_reward.data import zoom
from taco_reward.data.problem import Problem
from taco_reward.demo.evaluate import evaluate
from taco_reward.demo.quickstart import Quickstart
from taco_reward.episode.metrics import summarise
from taco_reward.episode.policy import GREEDY, Sampling


def measure(model: Path, problems: list[Problem], seed: int) -> dict[str, float]:
    sampled, greedy = (
        asyncio.run(evaluate(str(model), problems, tiny.EPISODE, sampling, tiny.MAX_RESPONSE_TOKENS, seed))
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
    tiny=tiny,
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

if __name__ == "__main__":
    QUICKSTART.main("Teach a tiny model to zoom in, and only when it has to.", Path("runs/quickstart"), 400, 35)
