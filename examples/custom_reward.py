# SPDX-License-Identifier: Apache-2.0
"""A graded reward function, in verl's own form. It marks the final answer and both probes.

    python -m recipe.taco.main reward.custom_reward_function.path=examples/custom_reward.py …

The same override gives Argos its accuracy term.
"""

import re
from collections import Counter
from typing import Any


def words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.lower()))


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: dict[str, Any]
) -> dict[str, float]:
    """The F1 of the answer's words, against the ground truth or the best of the row's `extra_info.also`."""
    *_, answer = ["", *re.findall(r"<answer>(.*?)</answer>", solution_str, re.DOTALL)]
    given, best = words(answer), 0.0
    for accepted in map(words, [ground_truth, *(extra_info.get("also") or [])]):
        best = max(best, 2 * (given & accepted).total() / max(1, given.total() + accepted.total()))
    # `score` is the reward. `acc`, if given, says whether the answer counts as right. verl logs the other keys.
    return {"score": best, "acc": float(best == 1), "answer_words": given.total()}
