# SPDX-License-Identifier: Apache-2.0
"""Gives an episode its recipe's own score, as a reward manager does under verl. The presets read it from the log."""

from typing import Any

import torch
from omegaconf import OmegaConf

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.record import Episode
from taco_reward.episode.verdict import Route, Sample
from taco_reward.rewards.dapr import Scorer
from taco_reward.utils.settings import parse_settings
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.roles import roles_for
from taco_reward.verifier.routing import hint_for, route_by_rules
from taco_reward.verifier.scenes import open_scene
from taco_reward.verifier.verifier import Verifier


class TacoMarker:
    looks_at_images = False

    def __init__(self, config: EpisodeConfig) -> None:
        self._scorer = Scorer(config)

    def expect(self, problem: Problem) -> None:
        pass

    async def ready(self) -> None:
        pass

    async def mark(self, episode: Episode, prompt: Any) -> None:
        episode.score = await self._scorer.score(episode)


class ArgosMarker:
    """By default only the answer is scored, so no teacher loads unless an item needs the judge."""

    def __init__(self, settings: dict[str, Any], coordinates: str | None) -> None:
        profile = "gpu" if torch.cuda.is_available() else "cpu"
        defaults = {"profile": profile, "coordinates": coordinates, "weights": {"grounding": 0, "reasoning": 0}}
        values: Any = OmegaConf.to_container(OmegaConf.merge(defaults, settings))
        self._verifier = Verifier(parse_settings(VerifierConfig, values, "verifier"))
        self._routes: list[Route] = []
        self.looks_at_images = self._verifier.config.weights.grounding > 0  # a photo and a chart have other teachers

    def expect(self, problem: Problem) -> None:
        self._routes.append(
            route_by_rules(problem, open_scene(problem), hint_for(problem, self._verifier.config.hints))
        )

    async def ready(self) -> None:
        """Load the teachers that the expected problems need, or see that their servers answer."""
        await self._verifier.teachers.ready(roles_for(self._verifier.config, self._routes))

    async def mark(self, episode: Episode, prompt: Any) -> None:
        sample = Sample(prompt.problem, episode.response(), prompt.extents, well_formed=episode.well_formed)
        episode.verdict = await self._verifier.verify(sample)
