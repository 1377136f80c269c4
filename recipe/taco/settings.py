# SPDX-License-Identifier: Apache-2.0
"""The `taco.*` fields of the RL config."""

from typing import Literal

from omegaconf import DictConfig, OmegaConf
from pydantic import Field

from taco_reward.episode.config import CreditConfig, RunConfig
from taco_reward.utils.settings import parse_settings
from taco_reward.verifier.layout import RewardConfig


class TacoConfig(CreditConfig, RunConfig):
    accuracy_weight: float = Field(default=1.0, ge=0)
    process_weight: float = Field(default=0.15, ge=0)
    outcome: Literal["rules", "verifier"] = "rules"  # what scores the final answer. The probes are always the rules'
    verifier: RewardConfig = RewardConfig.model_validate({})


def taco_config(config: DictConfig) -> TacoConfig:
    values = OmegaConf.to_container(config.taco, resolve=True) if "taco" in config else {}
    return parse_settings(TacoConfig, values, "taco")  # type: ignore[arg-type]
