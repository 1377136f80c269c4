# SPDX-License-Identifier: Apache-2.0
"""Marks one answer against its ground truth. These are the package's public functions."""

import asyncio
import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from taco_reward.answers import symbolic
from taco_reward.answers.acting import Acting
from taco_reward.answers.formulas import Comparison
from taco_reward.answers.ground_truth import MAX_CHARS, Pick, as_texts, read_ground_truth, why_unmatchable
from taco_reward.answers.listed import choices_for
from taco_reward.answers.question import Question
from taco_reward.answers.restating import restates
from taco_reward.answers.text import clean
from taco_reward.errors import ConfigError

GroundTruth = str | int | float | Mapping[str, object]  # the last is a plan or an action
Choices = Iterable[object] | None


def check_answer(
    prediction: str, truth: GroundTruth, choices: Choices = None, rel_tol: float = 0.0, question: str = ""
) -> int:
    """1 if `prediction`, the text inside `<answer>`, is right; -1 if it is wrong; 0 if it is empty.

    `choices` are option texts, lettered from A. `rel_tol` is relative to the ground truth, and applies to numbers, not
    options. With the `question`, the options that it lists are read, and an answer that only restates it is wrong.
    Raises `DataError` for an unusable ground truth, and `Fault` if the symbolic worker gives no verdict.

    >>> check_answer("The answer is (B)", "blue", ["red", "blue"]), check_answer("12 or 13", 12)
    (1, -1)
    >>> check_answer("391/17", 23), check_answer("391/17", 23, question="What is 391 divided by 17?")
    (1, -1)
    """
    result = _by_rules(prediction, truth, choices, rel_tol, question)
    return _score(symbolic.equivalent(result)) if isinstance(result, Comparison) else result


async def check_answer_async(
    prediction: str, truth: GroundTruth, choices: Choices = None, rel_tol: float = 0.0, question: str = ""
) -> int:
    """`check_answer` for an event loop. Only a symbolic comparison leaves the calling thread."""
    result = _by_rules(prediction, truth, choices, rel_tol, question)
    if not isinstance(result, Comparison):
        return result
    # A thread of its own: the loop's shared pool may be full of slower work.
    pool = ThreadPoolExecutor(1, "check_answer")
    try:
        return _score(await asyncio.wrap_future(pool.submit(symbolic.equivalent, result)))
    finally:
        pool.shutdown(wait=False)


def unmatchable(truth: GroundTruth, choices: Choices = None) -> str | None:
    """Why no rule can match this ground truth, or None if one can. Raises `DataError` for an unusable ground truth."""
    return why_unmatchable(read_ground_truth(truth, choices))


def _by_rules(
    prediction: str, ground_truth: GroundTruth, choices: Choices, rel_tol: float, question: str
) -> int | Comparison:
    if not (math.isfinite(rel_tol) and rel_tol >= 0):
        raise ConfigError(f"rel_tol is {rel_tol}: give a finite number from 0 up, such as 0.05.")
    target = read_ground_truth(ground_truth, as_texts(choices) or choices_for(question, ground_truth, None))
    prediction = prediction.strip()
    if not prediction:
        return 0
    if isinstance(target, Acting):
        return _score(target.matches(prediction))
    # The length limit is what bounds every pattern after it. Normalising can lengthen a text.
    if len(prediction) > MAX_CHARS or not 0 < len(text := clean(prediction)) <= MAX_CHARS:
        return -1
    if isinstance(target, Pick):
        verdict = target.options.judge(text, target.position, Question(question))
    else:
        verdict = target.judge(text, Question(question, rel_tol))
    if verdict and question and restates(text, target, question):
        return -1
    return verdict if isinstance(verdict, Comparison) else _score(verdict)


def _score(right: bool) -> int:
    return 1 if right else -1
