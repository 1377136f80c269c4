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

from taco_reward.backend.checks import Rule, fill, given
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.protocols import CreditRule
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import ConfigError
from taco_reward.rewards.overlong import overlong_terms
from taco_reward.rewards.scoring import EpisodeScorer
from taco_reward.tokens.checkpoint import saved_settings
from taco_reward.tokens.prompt import load_template
from taco_reward.verifier.layout import RewardConfig


class Recipe(ABC):
    name: ClassVar[str]  # of its config section, its metrics, its prompt template and, with `_agent`, its loop
    manager: ClassVar[str]  # the name of its reward manager
    scorer_class: ClassVar[type[EpisodeScorer]]
    verifier_key: ClassVar[str]  # the config section of its verifier
    replaces: ClassVar[tuple[str, ...]]  # verl's loops whose rows its own loop plays
    verifies_other_loops: ClassVar[bool]  # if not, their rollouts get the reward that verl would give them

    def __init__(self, config: DictConfig) -> None:
        self.config = config

    @property
    def is_rl(self) -> bool:
        """False in the cold start, which has a config of another shape."""
        return "actor_rollout_ref" in self.config

    @property
    def has_own_loop(self) -> bool:
        """Argos also scores the rollouts of verl's loops, on the user's own prompts."""
        return self.config.actor_rollout_ref.rollout.agent.default_agent_loop == f"{self.name}_agent"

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
    def encoder(self, processor: Any) -> Callable[[Problem], Trajectory]:
        """From a written trace to the tokens that the cold start learns."""

    @abstractmethod
    def runner(self, processor: Any) -> EpisodeRunner: ...

    def scorer(self, **parts: Any) -> EpisodeScorer:
        """`parts` are the arguments of `EpisodeScorer` that only the caller's process can supply."""
        length = self.config.actor_rollout_ref.rollout.response_length or 0
        terms = overlong_terms(given(self.config, "reward.reward_kwargs"), length)
        return self.scorer_class(self.settings, terms=terms, **parts)

    def verifier(self) -> RewardConfig | None:
        """The settings of the verifier, if this run has one."""
        return self.settings.verifier_in_use()

    @property
    def has_function(self) -> bool:
        """Whether a verl reward function scores the answers: the user's own, or verl's for each `data_source`."""
        return bool(self.config.reward.custom_reward_function.path) or self.settings.outcome == "verl"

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
    def unread_fields(self) -> dict[str, Rule]:
        """Those of verl's `multi_turn` that have no effect on the recipe's loop."""

    def adopt_verls_fields(self) -> None:
        """Fill in the recipe's own fields from those of verl's that mean the same."""
        options = given(self.config, "data.apply_chat_template_kwargs")
        if options and (not self.is_rl or self.has_own_loop):
            fill(self.config, f"{self.name}.chat_template_kwargs", options)
        # Older recipes name their function here. verl 0.9.1 still takes the field, and then ignores it.
        older = given(self.config, "custom_reward_function")
        if "path" in older and not self.config.reward.custom_reward_function.path:
            OmegaConf.update(self.config, "reward.custom_reward_function", older, force_add=True)

    def prepare(self) -> None:  # noqa: B027
        """Fill in the fields that follow from others, once they are checked."""

    @abstractmethod
    def prepare_evaluation(self, folder: Path) -> None:
        """Honour the `evaluate.*` fields, or refuse them."""

    def usable_rows(self, files: ProblemFiles) -> list[int]:
        """The positions of the rows that its reward can score."""
        return list(range(len(files)))

    def require_usable(self, problem: Problem) -> None:  # noqa: B027
        """Raise `DataError` for a row that `usable_rows` would leave out."""
