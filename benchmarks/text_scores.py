# SPDX-License-Identifier: Apache-2.0
"""How well the teachers that read only text do: on relevance, on wrong attributes in labels, and on reasoning.

It counts the model-labelled cases that score at least 0.5. `--split tuning` has those on which the thresholds were set.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import Figures, Overrides, run
from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.utils.settings import parse_overrides
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.roles import roles_for
from taco_reward.verifier.verifier import Verifier

CASES = Path(__file__).parents[1] / "tests/cases"
SHOULD_PASS = ("relevant", "fitting", "sound")


async def measure(settings: Overrides = None, split: str = "held-out") -> Figures:
    verifier = Verifier(parse_overrides(VerifierConfig, settings or [], {"profile": "cpu"}))
    accepted: Figures = {}
    await verifier.teachers.ready(roles_for(verifier.config, []))

    async def relevance(row: dict[str, Any], label: str) -> float:
        return await verifier.teachers.relevance(row["question"], row["answer"], label)

    async def reasoning(row: dict[str, Any], thought: str) -> float:
        problem = Problem(row["question"], row["answer"], choices=row.get("choices"))
        response = f"<think>{thought}</think><answer>{row['answer']}</answer>"
        return (await verifier.verify(Sample(problem, response, accuracy=1))).reasoning or 0

    async def report(name: str, kinds: list[str], score: Callable[[Any, str], Awaitable[float]]) -> None:
        rows = [json.loads(line) for line in (CASES / f"{name}-{split}.jsonl").read_text("utf-8").splitlines()]
        for kind in kinds:
            cases = [(row, text) for row in rows for text in row[kind]]
            scores = await asyncio.gather(*(score(*case) for case in cases))
            for (row, text), value in zip(cases, scores, strict=True):
                if (value >= 0.5) != (kind in SHOULD_PASS):
                    print(f"    {value:.2f} for {text!r}, asked {row['question']!r}")
            accepted[f"of {len(scores)} {kind}"] = sum(value >= 0.5 for value in scores)

    if verifier.config.weights.grounding:
        await report("relevance", ["relevant", "idle"], relevance)
        await report("attributes", ["fitting", "contrary"], relevance)
    if verifier.config.weights.reasoning:
        await report("reasoning", ["sound", "against", "empty"], reasoning)
    return accepted


if __name__ == "__main__":
    run(measure)
