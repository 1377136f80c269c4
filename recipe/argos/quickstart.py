# SPDX-License-Identifier: Apache-2.0
"""Argos from nothing on the CPU: data, a tiny Qwen2.5-VL, a cold start, RL in verl, and a held-out evaluation."""

import asyncio
from pathlib import Path

from recipe.argos import tiny
from taco_reward.data import shapes
from taco_reward.data.problem import Problem
from taco_reward.demo.evaluate import evaluate
from taco_reward.demo.quickstart import Quickstart
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import GREEDY, Sampling
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.metrics import summarise_verdicts
from taco_reward.verifier.verifier import Verifier

# With the gate open, so that grounding is measured on every response and cannot rise with accuracy alone.
UNGATED = {"gate": 0, "coordinates": "shown", "weights": {"reasoning": 0}, "teachers": {"loader": tiny.EXACT_TEACHERS}}


def measure(model: Path, problems: list[Problem], seed: int) -> dict[str, float]:
    def rates(sampling: Sampling) -> dict[str, float]:
        verifier = Verifier(VerifierConfig.model_validate(UNGATED))
        config = EpisodeConfig.plain().model_copy(update={"max_pixels": shapes.VIEW_PIXELS})
        played = asyncio.run(evaluate(str(model), problems, config, sampling, tiny.MAX_RESPONSE_TOKENS, seed, verifier))
        means = summarise_verdicts([episode.verdict for episode in played if episode.verdict])
        return {name: means[name] for name in ("accuracy", "grounding", "no_claim_rate")}

    return rates(Sampling()) | {f"greedy_{name}": value for name, value in rates(GREEDY).items()}


QUICKSTART = Quickstart(
    recipe="argos",
    title="Argos",
    task=shapes,
    tiny=tiny,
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

if __name__ == "__main__":
    QUICKSTART.main("Teach a tiny model to point at what it talks about.", Path("runs/argos-quickstart"), 500, 40)
