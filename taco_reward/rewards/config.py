# SPDX-License-Identifier: Apache-2.0
"""The settings that score an episode, and each recipe's whole section."""

from typing import Annotated, Literal

from pydantic import Field

from taco_reward.episode.config import CreditConfig, EpisodeConfig, RunConfig
from taco_reward.tokens.grounded import GroundedViews
from taco_reward.utils.settings import Settings, TermConfig, Word
from taco_reward.utils.time_limit import DEFAULT_SECONDS
from taco_reward.verifier.config import Weights
from taco_reward.verifier.layout import RewardConfig

Seconds = Annotated[float, Field(gt=0)]


class TacoScoring(Settings):
    # What marks answers, unless there is a custom reward function. `verifier` leaves the probes to the rules.
    outcome: Literal["rules", "verl", "judge", "verifier"] = "rules"
    outcome_threshold: float = 0.5  # from this score of a reward function, an answer counts as right
    rel_tol: float = Field(default=0.0, ge=0, lt=1)
    terms: dict[Word, TermConfig] = {}
    verifier: RewardConfig = RewardConfig.model_validate({})
    reward_timeout: Seconds = DEFAULT_SECONDS  # of one call of a reward function or term
    max_retries: int = Field(default=2, ge=0)

    def verifier_in_use(self) -> RewardConfig | None:
        if self.outcome == "judge":
            return self.verifier.model_copy(update={"weights": Weights(grounding=0, reasoning=0)})
        return self.verifier if self.outcome == "verifier" else None


class ArgosScoring(RewardConfig):
    outcome: Literal["rules", "verl"] = "rules"  # what marks the answer, unless there is a custom reward function
    reward_timeout: Seconds = DEFAULT_SECONDS

    @property
    def outcome_threshold(self) -> float:
        return self.gate

    def verifier_in_use(self) -> RewardConfig:
        return self


class TacoConfig(TacoScoring, CreditConfig, EpisodeConfig, RunConfig):
    """`taco.*`."""


class ArgosConfig(ArgosScoring, GroundedViews, RunConfig):
    """`argos.*`. `reward.reward_kwargs` takes the same fields, for a run on verl's own config."""
