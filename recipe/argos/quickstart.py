# SPDX-License-Identifier: Apache-2.0
"""Argos from nothing on the CPU: data, a tiny Qwen2.5-VL, a cold start, RL in verl, and a held-out evaluation."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from recipe.argos import tiny
from taco_reward.data import shapes
from taco_reward.data.problem import Problem
from taco_reward.demo.quickstart import Quickstart
from taco_reward.episode.policy import GREEDY, Sampling
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.evaluate import evaluate_grounded
from taco_reward.verifier.metrics import summarise_verdicts
from taco_reward.verifier.verifier import Verifier

# With the gate open, so that grounding is measured on every response and cannot rise with accuracy alone.
UNGATED = {"gate": 0, "coordinates": "shown", "weights": {"reasoning": 0}, "teachers": {"loader": tiny.EXACT_TEACHERS}}


def measure(model: Path, problems: list[Problem], seed: int) -> dict[str, float]:
    def rates(sampling: Sampling) -> dict[str, float]:
        verifier = Verifier(VerifierConfig.model_validate(UNGATED))
        limit = tiny.MAX_RESPONSE_TOKENS
        verdicts = asyncio.run(evaluate_grounded(str(model), problems, tiny.VIEWS, verifier, sampling, limit, seed))
        means = summarise_verdicts(verdicts)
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


def quickstart(
    overrides: Annotated[list[str] | None, typer.Argument(help="Hydra overrides for the RL stage.")] = None,
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/argos-quickstart"),
    seed: Annotated[int, typer.Option(min=0, help="For the data, the model and the sampling.")] = 0,
    sft_steps: Annotated[int, typer.Option(min=1)] = 500,
    rl_steps: Annotated[int, typer.Option(min=1)] = 40,
) -> None:
    """Teach a tiny model to point at what it talks about."""
    QUICKSTART.run(out, seed, sft_steps, rl_steps, overrides or [])


if __name__ == "__main__":
    typer.run(quickstart)
