# SPDX-License-Identifier: Apache-2.0
"""The `argos.*` fields. Under stock `verl.trainer.main_ppo` they are `reward.reward_kwargs.*`."""

import os
from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf

from taco_reward.episode.config import RunConfig
from taco_reward.tokens.checkpoint import saved_settings
from taco_reward.tokens.coordinates import Coordinates, native_coordinates
from taco_reward.tokens.grounded import GroundedViews
from taco_reward.utils.settings import Settings, parse_settings
from taco_reward.verifier.layout import RewardConfig

Section = TypeVar("Section", bound=Settings)


class ArgosConfig(RewardConfig, GroundedViews, RunConfig):
    """RL through `recipe.argos.main`."""


class ColdStartConfig(GroundedViews):
    coordinates: Coordinates


def argos_config(config: DictConfig) -> ArgosConfig:
    return _section(ArgosConfig, config, "argos", config.actor_rollout_ref.model.path)


def stock_config(config: DictConfig) -> RewardConfig:
    model, name = config.actor_rollout_ref.model.path, "reward.reward_kwargs"
    given = OmegaConf.select(config, f"{name}.coordinates")
    trained = None if given else saved_settings(os.path.expanduser(model), "argos").get("coordinates")
    return _section(RewardConfig, config, name, model, trained)


def cold_start_config(config: DictConfig) -> ColdStartConfig:
    return _section(ColdStartConfig, config, "argos", config.model.path)


def _section(kind: type[Section], config: DictConfig, name: str, model: str, trained: str | None = None) -> Section:
    values: Any = OmegaConf.to_container(OmegaConf.select(config, name) or OmegaConf.create(), resolve=True)
    coordinates = values.get("coordinates") or trained or native_coordinates(model)
    return parse_settings(kind, values | {"coordinates": coordinates}, name)
