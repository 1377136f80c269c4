# SPDX-License-Identifier: Apache-2.0
"""Rows whose `agent_name` is not the recipe's loop: the preflight reports them, and our dataset hands them over."""

import logging
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf
from verl.utils.import_utils import resolve_config_path

from taco_reward.backend.recipe import Recipe
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem
from taco_reward.data.screening import describe
from taco_reward.errors import DataError
from taco_reward.images import load_image

logger = logging.getLogger(__name__)


def report_other_loops(recipe: Recipe, files: ProblemFiles, rows: Mapping[str, list[int]]) -> None:
    """`rows` maps each `agent_name` to its positions in `files`."""
    config, own = recipe.config, f"{recipe.name}_agent"
    for name in sorted(rows.keys() - {own}):
        count, where = len(rows[name]), describe(files, sorted(rows[name]))
        if "evaluate" in config:
            logger.warning(
                "An evaluation plays all its rows by %s, and so %d that name %s: %s", own, count, name, where
            )
            continue
        if name not in (known := _other_loops(recipe)):
            raise DataError(f"agent_name={name!r:.60} must be empty, or one of {', '.join([own, *known])}: {where}")
        advice = f"They get no probes and no credit for calls, unless you empty that column or set it to {own}"
        logger.warning("%d row(s) will be played by %s, as their agent_name asks. %s: %s", count, name, advice, where)
        OmegaConf.update(config.data, "default_agent_loop", own, force_add=True)


def _other_loops(recipe: Recipe) -> list[str]:
    from verl.experimental.agent_loop.agent_loop import _agent_loop_registry

    path = recipe.config.actor_rollout_ref.rollout.agent.agent_loop_config_path
    declared: Any = OmegaConf.load(resolve_config_path(path)) if path else []
    return [name for name, loop in _agent_loop_registry.items() if "recipe" not in loop] + [
        loop.name for loop in declared
    ]


def raw_prompt(problem: Problem) -> list[dict[str, Any]]:
    """The row's messages as verl's own dataset gives them to a loop, with the media and without our template."""
    content: Any = (problem.raw_question or problem.question) + problem.options_text()
    if problem.video:
        if isinstance(problem.video, bytes):
            raise DataError(f"verl's loops read a video from a file. Give row {problem.index} a path, or no agent_name")
        text = {"type": "text", "text": content.replace(VIDEO_MARK, "", 1)}
        content = [{"type": "video", "video": str(problem.video)}, text]
    elif problem.images:
        first, *texts = (content if IMAGE_MARK in content else IMAGE_MARK * len(problem.images) + content).split(
            IMAGE_MARK
        )
        content = [{"type": "text", "text": first}] * bool(first)
        for image, after in zip(problem.images, texts, strict=True):
            content += [{"type": "image", "image": load_image(image)}, *[{"type": "text", "text": after}] * bool(after)]
    return [
        *[{"role": "system", "content": problem.system}] * bool(problem.system),
        {"role": "user", "content": content},
    ]
