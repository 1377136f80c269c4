# SPDX-License-Identifier: Apache-2.0
"""How well the teachers tell relevant labels from idle ones, and steps of reasoning from padding.

    python benchmarks/bearing_scores.py [tuning | held-out] [key=value …]

The settings are those of `taco-reward verify`, on the CPU profile. The cases are model-labelled, and need no picture.
"""

import asyncio
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from taco_reward.data.problem import Problem
from taco_reward.utils.settings import parse_overrides
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.reasoning import steps_of
from taco_reward.verifier.verifier import Verifier

CASES = Path(__file__).parents[1] / "tests/cases"


def rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


async def main(split: str = "held-out", *settings: str) -> None:
    teachers = Verifier(parse_overrides(VerifierConfig, settings, {"profile": "cpu"})).teachers
    await teachers.ready(["bearing"])
    scores: defaultdict[str, list[float]] = defaultdict(list)

    def record(kind: str, score: float, question: str, text: str) -> None:
        scores[kind].append(score)
        if (score >= 0.5) != (kind in ("relevant", "steps")):
            print(f"    {kind}: {score:.2f} for {text!r}, asked {question!r}")

    for row in rows(f"relevance-{split}"):
        for kind in ("relevant", "idle"):
            for label in row[kind]:
                record(kind, await teachers.relevance(row["question"], row["answer"], label), row["question"], label)
    for row in rows(f"steps-{split}"):
        for kind in ("steps", "padding"):
            for text in row[kind]:
                kept = await steps_of(text, Problem(row["question"], row["answer"]), row["answer"], teachers)
                record(kind, float(bool(kept)), row["question"], text)
    for kind, values in scores.items():
        print(f"{kind}: {sum(value >= 0.5 for value in values)} of {len(values)} count; mean {fmean(values):.2f}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
