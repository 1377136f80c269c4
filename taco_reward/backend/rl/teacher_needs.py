# SPDX-License-Identifier: Apache-2.0
"""Which teachers a run's data needs, found before any model loads."""

import asyncio
import logging
from collections import Counter

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Route
from taco_reward.errors import ConfigError
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.roles import roles_for
from taco_reward.verifier.routing import hint_for, route_by_rules
from taco_reward.verifier.scenes import open_scene
from taco_reward.verifier.verifier import Verifier

logger = logging.getLogger(__name__)

_JUDGE_ROLES = {"event_judge", "reasoning", "likelihood", "equivalence", "router", "bearing"}


class TeacherNeeds:
    def __init__(self, verifier: VerifierConfig, section: str, is_marked: bool) -> None:
        self._verifier, self._section, self._is_marked = verifier, section, is_marked
        self._routes: list[Route] = []
        self._sources: set[str] = set()

    def add(self, problem: Problem) -> None:
        hint = hint_for(problem, self._verifier.hints)
        self._routes.append(route_by_rules(problem, open_scene(problem), hint, self._is_marked))
        self._sources.add(problem.data_source)

    def roles(self) -> list[str]:
        """The teachers that the run must wait for. Raises if a server does not answer."""
        verifier = self._verifier
        if self._sources and (unknown := sorted(verifier.hints.keys() - self._sources)):
            raise ConfigError(
                f"{self._section}.hints.{unknown[0]}: no row has that data_source. They have {sorted(self._sources)}."
            )
        counts = Counter(f"{route.visual}/{route.scorer}" for route in self._routes)
        logger.info(
            "Points are in `%s` coordinates. Rows by route: %s", verifier.coordinates, dict(counts.most_common())
        )

        roles = roles_for(verifier, self._routes)
        # The text models may load, in place of an unable judge. They must not take memory on the trainer's GPU.
        on_cpu = verifier.model_copy(update={"teachers": verifier.teachers.model_copy(update={"device": "cpu"})})
        asyncio.run(Verifier(on_cpu).teachers.ready(roles & _served(verifier)))
        return sorted(roles)


def _served(verifier: VerifierConfig) -> set[str]:
    """The roles behind a server, which can be checked without loading anything."""
    pointer, judge = verifier.teachers.pointer, verifier.teachers.judge
    return ({"pointer"} if pointer and pointer.url else set()) | (_JUDGE_ROLES if judge.url else set())
