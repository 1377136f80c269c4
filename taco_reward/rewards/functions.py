# SPDX-License-Identifier: Apache-2.0
"""A verl reward function as the scorer of answers: the user's own, or verl's for each `data_source`."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from taco_reward.data.problem import Problem
from taco_reward.errors import DataError, Fault
from taco_reward.utils.retry import retry
from taco_reward.utils.time_limit import TimeLimit

# By the words that ask for it, how verl's scorers and most others expect an answer.
FORMATS = {"Answer:": "Answer: {}", "\\boxed": "\\boxed{{{}}}", "####": "#### {}"}


def bare_response(answer: str) -> str:
    return f"<think>I answer now.</think>\n<answer>{answer}</answer>"


def verls_scorers() -> Callable[..., Any]:
    """By name, since importing verl takes seconds."""
    return resolve_name("verl.utils.reward_score:default_compute_score")


def require_verls_scorer(problem: Problem, known: set[str]) -> None:
    """`known` holds the data sources that have passed."""
    if problem.data_source not in known:
        scorers = verls_scorers()
        try:
            scorers(problem.data_source, "", problem.ground_truth)
        except NotImplementedError:
            raise DataError(
                f"verl has no scorer for the data_source {problem.data_source!r}. "
                "Name your own in reward.custom_reward_function.path"
            ) from None
        except Exception:  # such as over the empty response. It has a scorer
            pass
        known.add(problem.data_source)


@dataclass(frozen=True)
class Grade:
    score: float  # 0 is wrong and 1 is right, though it may lie between them or beyond
    is_right: bool
    extras: dict[str, Any] = field(default_factory=dict)  # all that the function returned, if that was a dict


@dataclass(frozen=True)
class RewardFunction:
    function: Callable[..., Any]
    threshold: float
    retries: int
    is_verls: bool = False  # the scorers that ship with verl
    limit: TimeLimit = TimeLimit("the reward function")

    async def grade(self, problem: Problem, response: str, answer: str, **added: Any) -> Grade:
        """`answer` is the one inside `response`, or empty. `added` joins the row's `extra_info`, as in verl."""
        solution = self._solution(problem, response, answer)
        grade = await retry(lambda: self._call(problem, solution, added), self.retries)
        # Some of verl's give a wrong answer -1, and the others 0.
        return Grade(max(grade.score, 0), grade.is_right, grade.extras) if self.is_verls else grade

    def _solution(self, problem: Problem, response: str, answer: str) -> str:
        """Our prompt asks for `<answer>` tags in place of the format that the function reads, so we restate the answer.

        Nothing else may stand in that format, or a function that cannot read the answer would score the reasoning.
        """
        if self.is_verls:
            response, marks = bare_response(answer), list(FORMATS)
        else:
            asked = (problem.raw_question or problem.question) + (problem.system or "")
            asked += "".join(turn.content for turn in problem.history if turn.role == "user")
            marks = [mark for mark in FORMATS if asked.count(mark) > problem.question.count(mark)]
        if not answer:
            return response
        before, found, after = response.rpartition(answer)
        for mark in marks:
            before, after = before.replace(mark, " "), after.replace(mark, " ")
        restated = [answer if answer.startswith(mark) else FORMATS[mark].format(answer) for mark in marks]
        return "\n".join([before + found + after, *restated])

    async def _call(self, problem: Problem, solution: str, added: dict[str, Any]) -> Grade:
        arguments: dict[str, Any] = {"data_source": problem.data_source, "solution_str": solution}
        # Copies, since a function may change what it is given.
        arguments |= deepcopy({"ground_truth": problem.ground_truth, "extra_info": problem.extra_info | added})
        try:
            result = await self.limit.call(self.function, **arguments)
        except Fault:
            raise
        except Exception as error:
            raise Fault(f"the reward function raised {error!r}") from error
        extras = result if isinstance(result, dict) else {}
        try:
            score = float(extras["score"] if extras else result)
            accuracy = float(score if extras.get("acc") is None else extras["acc"])
        except (KeyError, TypeError, ValueError):
            score = accuracy = math.nan
        if not math.isfinite(score + accuracy):
            raise Fault(f"the reward function returned {result!r:.80}. Return a finite number, or a dict with `score`")
        return Grade(score, accuracy >= self.threshold, extras)
