# SPDX-License-Identifier: Apache-2.0
"""Checks on every row before a run starts, so that none fails days into it or is scored wrong for ever."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.errors import DataError

EXAMPLES_SHOWN = 3
CHUNK = 256
logger = logging.getLogger(__name__)


def matchable_rows(files: ProblemFiles) -> list[int]:
    """The positions of the rows whose ground truth the answer checker can match. An unusable ground truth raises."""
    kept = []
    for position, problem in enumerate(files):
        with files.blame(position):
            if problem.unmatchable() is None:
                kept.append(position)
    if not kept:
        raise DataError(f"{describe(files, range(len(files)))} Every ground truth is a sentence. Give short answers.")
    return kept


def report_sentences(files: ProblemFiles, kept: Sequence[int]) -> None:
    if sentences := sorted(set(range(len(files))) - set(kept)):
        logger.warning("Left out, because the ground truth is a sentence: %s", describe(files, sentences))


def check_rows(files: ProblemFiles, positions: Sequence[int], check: Callable[[Problem], None]) -> None:
    """Run `check`, which raises `DataError`, on each row. Threads help, because decoding images is most of it."""

    def one(position: int) -> None:
        problem = files[position]
        with files.blame(position):
            check(problem)

    with ThreadPoolExecutor() as pool:
        for start in range(0, len(positions), CHUNK):
            list(pool.map(one, positions[start : start + CHUNK]))


def describe(files: ProblemFiles, positions: Sequence[int]) -> str:
    examples = (f"{files.where(position)} ({files[position].truth!r:.60})" for position in positions[:EXAMPLES_SHOWN])
    return f"{len(positions)} of {len(files)} rows, such as {'; '.join(examples)}."
