# SPDX-License-Identifier: Apache-2.0
"""Argos: the parts of the library that it runs. The algorithm is verl's own GRPO."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from omegaconf import OmegaConf

from taco_reward.backend import checks, multi_turn
from taco_reward.backend.checks import given
from taco_reward.backend.launch import build_sampler
from taco_reward.backend.recipe import Recipe
from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import ConfigError
from taco_reward.rewards.config import ArgosConfig
from taco_reward.rewards.overlong import OVERLONG_FIELDS
from taco_reward.rewards.scoring import ArgosScorer
from taco_reward.tokens.coordinates import native_coordinates
from taco_reward.tokens.grounded import GroundedCodec
from taco_reward.utils.settings import parse_settings
from taco_reward.verifier.metrics import summarise_verdicts
from taco_reward.verifier.trace import encode_grounded_trace


class Argos(Recipe):
    name = manager = verifier_key = "argos"
    scorer_class = ArgosScorer
    replaces = ("single_turn_agent",)  # a row of `tool_agent` would lose its tools
    verifies_other_loops = True

    @property
    def settings(self) -> ArgosConfig:
        kwargs = {k: v for k, v in given(self.config, "reward.reward_kwargs").items() if k not in OVERLONG_FIELDS}
        values: Any = OmegaConf.to_container(OmegaConf.merge(given(self.config, "argos"), kwargs))
        section = "argos" if "argos" in self.config else "reward.reward_kwargs"
        if "coordinates" in values:
            return parse_settings(ArgosConfig, values, section)
        coordinates = self.saved(self.model.path).get("coordinates") or native_coordinates(self.model.path)
        settings = parse_settings(ArgosConfig, values | {"coordinates": coordinates}, section)
        settings.model_fields_set.remove("coordinates")  # a default, over which a resumed checkpoint's wins
        return settings

    def codec(self, processor: Any) -> GroundedCodec:
        argos = self.settings
        return GroundedCodec(processor, self.template, argos, argos.coordinates)

    def encoder(self, processor: Any) -> Callable[[Problem], Trajectory]:
        return partial(encode_grounded_trace, self.codec(processor))

    def runner(self, processor: Any) -> EpisodeRunner:
        config = EpisodeConfig.plain(self.settings.max_retries)
        return EpisodeRunner(self.codec(processor), config, self.config.actor_rollout_ref.rollout.response_length)

    def summarise(self, episodes: list[Episode]) -> dict[str, float]:
        verdicts = [episode.verdict for episode in episodes if episode.verdict]
        return summarise_verdicts(verdicts) | {"ill_formed_rate": fmean(not each.well_formed for each in episodes)}

    def refusals(self) -> Iterator[str]:
        if self.config.algorithm.adv_estimator == "ogar":
            yield "algorithm.adv_estimator=ogar: set it to grpo. Argos's episodes have no calls to credit."

    def unread_fields(self) -> dict[str, checks.Rule]:
        return multi_turn.UNREAD_WITHOUT_TOOLS

    def prepare_evaluation(self, folder: Path) -> None:
        if self.config.evaluate.get("tools"):
            raise ConfigError("evaluate.tools: an Argos episode has no tool. Use recipe.taco.evaluate.")


sampler = partial(build_sampler, Argos)  # for trainer.v1.sampler.custom_sampler
