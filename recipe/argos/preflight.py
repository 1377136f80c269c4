# SPDX-License-Identifier: Apache-2.0
"""Everything that can be found wrong with an RL run before any model loads."""

import asyncio
import logging
from collections import Counter

from omegaconf import DictConfig, open_dict

from recipe.argos.agent_loop import policy_codec
from recipe.argos.settings import ArgosConfig, argos_config
from taco_reward.backend import checks
from taco_reward.backend.dataset import ProblemDataset
from taco_reward.backend.preflight import check_data, find_processor, fit_context
from taco_reward.data.problem import Problem
from taco_reward.errors import ConfigError
from taco_reward.verifier.records import Route
from taco_reward.verifier.routing import hint_for, route_by_rules
from taco_reward.verifier.scenes import open_scene
from taco_reward.verifier.verifier import Verifier, roles_for

logger = logging.getLogger(__name__)

_RULES: dict[str, checks.Rule] = {
    "actor_rollout_ref.rollout.agent.default_agent_loop": (("argos_agent",), "No other loop shows our frames."),
    "actor_rollout_ref.rollout.multi_turn.enable": ((False,), "An Argos episode is one turn."),
    "reward.reward_manager.name": (("argos",), "No other manager runs the verifier."),
    "reward.reward_kwargs": ((None,), "Those are for stock main_ppo. Set argos.* instead."),
}
_JUDGE_ROLES = {"event_judge", "likelihood", "equivalence", "router", "bearing"}


def preflight(config: DictConfig) -> None:
    """Raise on the first problem. Fill in the fields that follow from others."""
    check_config(config)
    processor = find_processor(config, "argos")
    argos = argos_config(config)
    config.argos.coordinates = argos.coordinates
    fit_context(config)

    routes: list[Route] = []
    sources: set[str] = set()

    def route(_: str, problem: Problem) -> None:
        routes.append(route_by_rules(problem, open_scene(problem), hint_for(problem, argos.hints)))
        sources.add(problem.data_source)

    check_data(config, "argos", ProblemDataset, policy_codec(config, argos, processor), route)
    if unknown := sorted(argos.hints.keys() - sources):
        raise ConfigError(f"argos.hints.{unknown[0]}: no row has that data_source. They have {sorted(sources)}.")
    counts = Counter(f"{route.visual}/{route.scorer}" for route in routes)
    logger.info("Points are in `%s` coordinates. Rows by route: %s", argos.coordinates, dict(counts.most_common()))

    roles = roles_for(argos, routes)
    asyncio.run(Verifier(argos).panel.ready(roles & _served(argos)))
    with open_dict(config):
        config.trainer.teacher_roles = sorted(roles)


def check_config(config: DictConfig) -> None:
    checks.require(config, _RULES)
    checks.check_rl_config(config)
    if config.algorithm.adv_estimator == "ogar":
        raise ConfigError("algorithm.adv_estimator=ogar: set it to grpo. Argos's episodes have no calls to credit.")


def _served(argos: ArgosConfig) -> set[str]:
    """The roles behind a server, which can be checked without loading anything."""
    pointer, judge = argos.teachers.pointer, argos.teachers.judge
    return ({"pointer"} if pointer and pointer.url else set()) | (_JUDGE_ROLES if judge.url else set())
