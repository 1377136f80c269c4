# SPDX-License-Identifier: Apache-2.0
"""Which loop plays a row that has an `agent_name`. If it is not ours, the row is reported and handed over."""

import logging
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from omegaconf import OmegaConf
from verl.utils.import_utils import import_external_libs, resolve_config_path

from taco_reward.backend.recipe import Recipe
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem, Turn
from taco_reward.data.screening import check_rows, describe
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.rewards.functions import require_verls_scorer

logger = logging.getLogger(__name__)


def names_for_own_loop(recipe: Recipe) -> list[str]:
    """Its own name, and those of verl's loops that it stands in for, unless the user has declared one of that name."""
    declared = _declared_loops(recipe)
    return [f"{recipe.name}_agent", *(name for name in recipe.replaces if name not in declared)]


def report_other_loops(recipe: Recipe, files: ProblemFiles, rows: Mapping[str, list[int]]) -> None:
    """`rows` maps each other `agent_name` to its positions in `files`."""
    config, own = recipe.config, f"{recipe.name}_agent"
    for name in sorted(rows):
        count, where, known = len(rows[name]), describe(files, sorted(rows[name])), _other_loops(recipe)
        if name not in known:
            raise DataError(f"agent_name={name!r:.60} must be empty, or one of {', '.join([own, *known])}: {where}")
        if not (recipe.verifies_other_loops or config.reward.custom_reward_function.path):
            check_rows(files, rows[name], partial(require_verls_scorer, known=set()))
        advice = f"They get no probes and no credit for calls, unless you empty that column or set it to {own}"
        logger.warning("%d row(s) will be played by %s, as their agent_name asks. %s: %s", count, name, advice, where)
        OmegaConf.update(config.data, "default_agent_loop", own, force_add=True)


def _other_loops(recipe: Recipe) -> list[str]:
    from verl.experimental.agent_loop.agent_loop import _agent_loop_registry

    # One of the user's may register a loop. Ours would switch on patches.
    import_external_libs([name for name in recipe.model.external_lib or () if not name.startswith("taco_reward.")])
    return [name for name, loop in _agent_loop_registry.items() if "recipe" not in loop] + _declared_loops(recipe)


def _declared_loops(recipe: Recipe) -> list[str]:
    path = recipe.config.actor_rollout_ref.rollout.agent.agent_loop_config_path
    declared: Any = OmegaConf.load(resolve_config_path(path)) if path else []
    return [loop.name for loop in declared]


def raw_prompt(problem: Problem) -> list[dict[str, Any]]:
    """The row's messages as verl's own dataset gives them to a loop, with the media and without our template."""
    if isinstance(problem.video, bytes):
        raise DataError(f"verl's loops read a video from a file. Give row {problem.index} a path, or no agent_name")
    question = problem.marked(problem.raw_question or problem.question) + problem.options_text()
    mark, images = VIDEO_MARK if problem.video else IMAGE_MARK, map(load_image, problem.images)

    def part(piece: str) -> dict[str, Any]:
        if piece != mark:
            return {"type": "text", "text": piece}
        return (
            {"type": "video", "video": str(problem.video)}
            if problem.video
            else {"type": "image", "image": next(images)}
        )

    messages: list[dict[str, Any]] = [{"role": "system", "content": problem.system}] if problem.system else []
    for turn in (*problem.history, Turn("user", question)):
        parts = [part(piece) for piece in re.split(f"({mark})", turn.content) if piece]
        messages.append({"role": turn.role, "content": parts if mark in turn.content else turn.content})
    return messages
