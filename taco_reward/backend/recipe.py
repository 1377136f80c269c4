# SPDX-License-Identifier: Apache-2.0
"""What a recipe tells the backend. TACO and Argos each subclass `Recipe`, and all else that they run is shared.

The entry points import this module before the device is chosen, so it must not import verl.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from omegaconf import DictConfig, OmegaConf

from taco_reward.data.problem import Problem
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.protocols import CreditRule
from taco_reward.episode.record import Episode
from taco_reward.episode.terms import Terms
from taco_reward.episode.trajectory import Trajectory
from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError
from taco_reward.rewards.overlong import overlong_terms
from taco_reward.tokens.checkpoint import saved_settings
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.coordinates import Extent
from taco_reward.tokens.prompt import load_template
from taco_reward.utils.settings import TermConfig
from taco_reward.utils.time_limit import TimeLimit
from taco_reward.verifier.layout import RewardConfig


class Recipe(ABC):
    name: ClassVar[str]  # of its config section, its metrics, its prompt template and, with `_agent`, its loop
    manager: ClassVar[str]  # the name of its reward manager
    takes_probes: ClassVar[bool]
    verifier_key: ClassVar[str]  # the config section of its verifier

    def __init__(self, config: DictConfig) -> None:
        self.config = config

    @property
    def is_rl(self) -> bool:
        """False in the cold start, which has a config of another shape."""
        return "actor_rollout_ref" in self.config

    @property
    def model(self) -> DictConfig:
        return self.config.get("actor_rollout_ref", self.config).model

    @property
    def template(self) -> str:
        return load_template(self.model.path, self.settings.prompt_template, self.name)

    def saved(self, model: str) -> dict[str, Any]:
        """The settings that an exported model was trained with."""
        try:
            return saved_settings(os.path.expanduser(model), self.name)
        except OSError as error:
            key = f"{'actor_rollout_ref.' * self.is_rl}model.path"
            raise ConfigError(f"{key}={model}: name a model folder or a Hub model. {error}") from None

    @property
    @abstractmethod
    def settings(self) -> Any:
        """The recipe's own section of the config as it now stands, typed and range-checked."""

    @abstractmethod
    def codec(self, processor: Any) -> Codec: ...

    @abstractmethod
    def encoder(self, processor: Any) -> Callable[[Problem], Trajectory]:
        """From a written trace to the tokens that the cold start learns."""

    @abstractmethod
    def runner(self, processor: Any) -> EpisodeRunner: ...

    @abstractmethod
    def verifier(self) -> RewardConfig | None:
        """The settings of the verifier, if this run has one."""

    @abstractmethod
    def sample(self, episode: Episode, problem: Problem, extents: list[Extent] | None) -> Sample:
        """What the verifier is shown of an episode."""

    @property
    def has_function(self) -> bool:
        """Whether a verl reward function scores the answers: the user's own, or verl's for each `data_source`."""
        return bool(self.config.reward.custom_reward_function.path) or self.settings.outcome == "verl"

    @property
    def wants_verdicts(self) -> bool:
        """False if there is no verifier, or if only its judge is asked."""
        return True

    def terms(self) -> Terms:
        """Those that are added to the reward."""
        length = self.config.actor_rollout_ref.rollout.response_length
        specs = overlong_terms(given(self.config, "reward.reward_kwargs"), length or 0)
        configs = {name: TermConfig.model_validate(spec) for name, spec in specs.items()}
        limit = TimeLimit("a reward term", self.settings.reward_timeout, f"{self.name}.reward_timeout")
        return Terms(configs | self.own_terms(), f"{self.name}.terms", self.settings.max_retries, limit)

    def own_terms(self) -> dict[str, TermConfig]:
        return {}

    def credit(self) -> CreditRule | None:
        """None leaves the advantages to one of verl's estimators."""
        return None

    @abstractmethod
    def summarise(self, episodes: list[Episode]) -> dict[str, float]:
        """The metrics of one step."""

    @abstractmethod
    def refusals(self) -> Iterator[str]:
        """A message for each setting of an RL run that this recipe would train wrongly under."""

    @abstractmethod
    def prepare(self, evaluation: Path | None) -> None:
        """Fill in the fields that follow from others. `evaluation` is the folder of one, if this run is one."""


def given(config: DictConfig, key: str) -> dict[str, Any]:
    """A section's fields, less those that are null and so take their defaults. It may be absent."""
    values: Any = OmegaConf.to_container(OmegaConf.select(config, key) or OmegaConf.create(), resolve=True)
    return {name: value for name, value in values.items() if value is not None}
