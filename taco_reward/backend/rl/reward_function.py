# SPDX-License-Identifier: Apache-2.0
"""Finds the verl reward function of a run, and sees before any model loads that it can be called."""

from collections.abc import Iterator

from omegaconf import DictConfig
from verl.trainer.ppo.reward import get_custom_reward_fn

from taco_reward.backend import checks
from taco_reward.errors import ConfigError
from taco_reward.rewards.custom import KEY, not_loaded, require_signature


def function_problems(config: DictConfig) -> Iterator[str]:
    if not config.reward.custom_reward_function.path:
        return
    checks.anchor_paths(config, f"{KEY}.path")
    try:
        function, kwargs = get_custom_reward_fn(config).args
    except Exception as error:  # importing runs the user's code
        yield not_loaded(error)
        return
    router = ("reward_router_address", "reward_model_tokenizer") * config.reward.reward_model.enable
    try:
        require_signature(function, config.reward.custom_reward_function.name, kwargs, router)
    except ConfigError as error:
        yield str(error)
