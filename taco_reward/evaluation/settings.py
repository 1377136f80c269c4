# SPDX-License-Identifier: Apache-2.0
"""The settings of `taco-reward evaluate`, and the scorer that they name."""

from typing import Any, Literal

import torch
from omegaconf import OmegaConf
from pydantic import Field

from taco_reward.errors import ConfigError
from taco_reward.evaluation.config import EvaluateConfig
from taco_reward.policies.loading import Checkpoint, PlayConfig
from taco_reward.rewards.config import ArgosScoring, Seconds, TacoScoring
from taco_reward.rewards.custom import RewardSection
from taco_reward.rewards.scoring import ArgosScorer, EpisodeScorer, TacoScorer
from taco_reward.utils.secrets import without_secrets
from taco_reward.utils.settings import parse_settings
from taco_reward.utils.time_limit import DEFAULT_SECONDS
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.layout import RewardConfig

# These change no episode, so a resumed run may have other values. The template and a function count by their text.
FREE: dict[str, Any] = {
    **dict.fromkeys(("endpoint", "max_concurrent", "max_retries", "max_failure_rate", "max_prompt_tokens"), True),
    **dict.fromkeys(("pictured_items", "prompt_template", "reward_timeout"), True),
    "evaluate": {"out"},
    "sandbox": {"workers", "cache_mb"},
    "reward": {"custom_reward_function": {"path"}},
}


class EvaluateSection(EvaluateConfig):
    out: str = ""
    tools: bool = True


class StandaloneConfig(PlayConfig):
    evaluate: EvaluateSection = EvaluateSection()
    reward: RewardSection = RewardSection()
    outcome: Literal["rules", "verl", "judge"] = "rules"
    outcome_threshold: float = 0.5
    reward_timeout: Seconds = DEFAULT_SECONDS
    verifier: dict[str, Any] = {}  # as `taco-reward verify` takes them
    probes: bool = False
    n: int = Field(default=1, ge=1)  # samples of each item
    max_failure_rate: float = Field(default=0.1, ge=0, lt=1)
    pictured_items: int | None = Field(default=None, ge=0)  # whose images the log keeps. Any may flip, so None is all

    @property
    def has_function(self) -> bool:
        return bool(self.reward.custom_reward_function.path) or self.outcome == "verl"

    @property
    def has_judge(self) -> bool:
        return self.evaluate.judge or self.outcome == "judge"


def to_save(settings: dict[str, Any]) -> dict[str, Any]:
    """The template stays as it is: every checkpoint holds it too."""
    declared = StandaloneConfig().model_dump()
    declared["verifier"] = VerifierConfig.model_validate({}).model_dump() | {"terms": {}}
    return without_secrets(settings, declared) | {"template": settings["template"]}


def build_scorer(checkpoint: Checkpoint[StandaloneConfig]) -> EpisodeScorer:
    """By default only the answer is scored, so no teacher loads unless an item needs the judge."""
    config = checkpoint.config
    function = config.reward.load()
    defaults = {"profile": "gpu" if torch.cuda.is_available() else "cpu", "weights": {"grounding": 0, "reasoning": 0}}
    values: Any = OmegaConf.to_container(OmegaConf.merge(defaults, config.verifier))
    has_threshold = "outcome_threshold" in config.model_fields_set
    if has_threshold and (checkpoint.recipe == "argos" or not config.has_function):
        raise ConfigError("outcome_threshold: take it out. It applies only to a reward function under TACO.")

    if checkpoint.recipe == "argos":
        ours: dict[str, Any] = {"coordinates": config.coordinates, "reward_timeout": config.reward_timeout}
        ours["outcome"] = "verl" if config.outcome == "verl" else "rules"
        return ArgosScorer(parse_settings(ArgosScoring, ours | values, "verifier"), function)

    if config.verifier and not config.has_judge:
        raise ConfigError("verifier.* is Argos's, and the model is not. Leave it out, or ask for its judge.")
    scoring = config.model_dump(include={"outcome", "outcome_threshold", "reward_timeout", "rel_tol", "max_retries"})
    if config.has_judge and config.outcome == "rules":
        scoring["outcome"] = "judge"
    return TacoScorer(TacoScoring(**scoring, verifier=parse_settings(RewardConfig, values, "verifier")), function)
