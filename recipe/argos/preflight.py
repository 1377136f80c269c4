# SPDX-License-Identifier: Apache-2.0
"""Everything that can be found wrong with an RL run before any model loads."""

from omegaconf import DictConfig

from recipe.argos.agent_loop import policy_codec
from recipe.argos.settings import argos_config
from taco_reward.backend import checks
from taco_reward.backend.checkpoints import follow_checkpoint
from taco_reward.backend.rl.checks import check_rl_config
from taco_reward.backend.rl.dataset import ProblemDataset
from taco_reward.backend.rl.preflight import check_data, find_processor, fit_context
from taco_reward.backend.rl.teacher_needs import TeacherNeeds
from taco_reward.errors import ConfigError

_RULES: dict[str, checks.Rule] = {
    "actor_rollout_ref.rollout.agent.default_agent_loop": (("argos_agent",), "No other loop shows our frames."),
    "actor_rollout_ref.rollout.multi_turn.enable": ((False,), "An Argos episode is one turn."),
    "reward.reward_manager.name": (("argos",), "No other manager runs the verifier."),
    "reward.reward_kwargs": ((None,), "Those are for stock main_ppo. Set argos.* instead."),
}


def preflight(config: DictConfig) -> None:
    """Raise on the first problem. Fill in the fields that follow from others."""
    follow_checkpoint(config, "argos")
    check_config(config)
    processor = find_processor(config, "argos")
    argos = argos_config(config)
    config.argos.coordinates = argos.coordinates
    fit_context(config)

    needs, codec = TeacherNeeds(argos, "argos"), policy_codec(config, argos, processor)
    check_data(config, "argos", ProblemDataset, codec, lambda _, problem: needs.add(problem))
    needs.settle(config)


def check_config(config: DictConfig) -> None:
    checks.require(config, _RULES)
    check_rl_config(config)
    if config.algorithm.adv_estimator == "ogar":
        raise ConfigError("algorithm.adv_estimator=ogar: set it to grpo. Argos's episodes have no calls to credit.")
