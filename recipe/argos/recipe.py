# SPDX-License-Identifier: Apache-2.0
"""Argos: its `argos.*` fields, and the parts of the library that it runs. The algorithm is verl's own GRPO."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from omegaconf import OmegaConf

from taco_reward.backend import checks
from taco_reward.backend.launch import build_sampler
from taco_reward.backend.recipe import Recipe, given
from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig, RunConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError
from taco_reward.tokens.coordinates import Extent, native_coordinates
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.utils.settings import parse_settings
from taco_reward.verifier.layout import RewardConfig
from taco_reward.verifier.metrics import summarise_verdicts
from taco_reward.verifier.trace import encode_grounded_trace


class ArgosConfig(RewardConfig, GroundedViews, RunConfig):
    """`reward.reward_kwargs` takes the same fields, for a run on verl's own config."""

    outcome: Literal["rules", "verl"] = "rules"  # what marks the answer, unless there is a custom reward function


class Argos(Recipe):
    name = manager = verifier_key = "argos"
    takes_probes = False

    @property
    def settings(self) -> ArgosConfig:
        kwargs = {
            k: v for k, v in given(self.config, "reward.reward_kwargs").items() if k not in checks.OVERLONG_FIELDS
        }
        values: Any = OmegaConf.to_container(OmegaConf.merge(given(self.config, "argos"), kwargs))
        if "coordinates" not in values:
            model = self.model.path
            values["coordinates"] = self.saved(model).get("coordinates") or native_coordinates(model)
        return parse_settings(ArgosConfig, values, "argos" if "argos" in self.config else "reward.reward_kwargs")

    def codec(self, processor: Any) -> GroundedCodec:
        argos = self.settings
        return GroundedCodec(processor, self.template, argos, argos.coordinates)

    def encoder(self, processor: Any) -> Callable[[Problem], Trajectory]:
        return partial(encode_grounded_trace, self.codec(processor))

    def runner(self, processor: Any) -> EpisodeRunner:
        config = EpisodeConfig.plain(self.settings.max_retries)
        return EpisodeRunner(self.codec(processor), config, self.config.actor_rollout_ref.rollout.response_length)

    def verifier(self) -> RewardConfig:
        return self.settings

    def sample(self, episode: Episode, problem: Problem, extents: list[Extent] | None) -> Sample:
        return Sample(problem, episode.response(), extents, well_formed=episode.well_formed)

    def summarise(self, episodes: list[Episode]) -> dict[str, float]:
        verdicts = [episode.verdict for episode in episodes if episode.verdict]
        return summarise_verdicts(verdicts) | {"ill_formed_rate": fmean(not each.well_formed for each in episodes)}

    def refusals(self) -> Iterator[str]:
        if self.config.algorithm.adv_estimator == "ogar":
            yield "algorithm.adv_estimator=ogar: set it to grpo. Argos's episodes have no calls to credit."

    def prepare(self, evaluation: Path | None) -> None:
        checks.fill(self.config, "argos.coordinates", self.settings.coordinates)
        if evaluation and self.config.evaluate.get("tools"):
            raise ConfigError("evaluate.tools: an Argos episode has no tool. Use recipe.taco.evaluate.")


sampler = partial(build_sampler, Argos)  # for trainer.v1.sampler.custom_sampler
