# SPDX-License-Identifier: Apache-2.0
"""Builds every row's prompt before any model loads, and tells our dataset which rows to leave out."""

import asyncio
import logging
from collections import defaultdict
from typing import Any

from omegaconf import OmegaConf

from taco_reward.backend.checked_rows import CheckedRows, Facts
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl import dataset
from taco_reward.backend.rl.agent_names import names_for_own_loop
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.data.screening import describe
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.record import Route
from taco_reward.errors import DataError
from taco_reward.rewards.functions import require_verls_scorer
from taco_reward.rewards.scoring import route_of

logger = logging.getLogger(__name__)


class RowChecks:
    def __init__(self, recipe: Recipe, processor: Any, runner: EpisodeRunner) -> None:
        self._recipe, self._runner, self._data = recipe, runner, recipe.config.data
        self._verifier, self._has_function = recipe.verifier(), recipe.has_function
        self._uses_verls = self._has_function and not recipe.config.reward.custom_reward_function.path
        self._limit = recipe.config.actor_rollout_ref.rollout.prompt_length
        routing = self._verifier and [self._verifier.hints, self._has_function]
        self._checked = CheckedRows(recipe, processor, lambda problem: runner.prompt(problem).token_ids, routing)
        self.routes: defaultdict[str, list[Route]] = defaultdict(list)  # by data_source, of all the rows so far
        self._own_names = names_for_own_loop(recipe)

    def check(self, split: str, files: ProblemFiles, usable: list[int]) -> tuple[int, dict[str, list[int]]]:
        """The number of rows that stay, and the positions of those that name each other loop."""
        rows = dataset.sample_rows(usable, self._data[f"{split}_max_samples"], self._data)
        overlong, loops = self.screen(split, files, rows)
        left_out = {"unusable": sorted(set(range(len(files))) - set(usable)), "overlong": overlong}
        OmegaConf.update(self._data, f"left_out.{split}_files", left_out, force_add=True)
        self._data.custom_cls.path, self._data.custom_cls.name = f"pkg://{dataset.__name__}", "ProblemDataset"
        return len(rows) - len(overlong), loops

    def screen(self, split: str, files: ProblemFiles, rows: list[int]) -> tuple[list[int], dict[str, list[int]]]:
        """Of `rows`, those that are too long, and those that name each other loop."""
        overlong: list[int] = []
        unprobed: list[int] = []
        loops: defaultdict[str, list[int]] = defaultdict(list)
        scored_by_verl: set[str] = set()

        def judge(problem: Problem, facts: Facts) -> None:
            if self._is_overlong(problem, facts["length"]):
                return overlong.append(problem.index)
            if problem.agent_name and problem.agent_name not in self._own_names:
                loops[problem.agent_name].append(problem.index)
            if self._uses_verls:
                require_verls_scorer(problem, scored_by_verl)
            if self._verifier:
                self.routes[problem.data_source].append(Route(**facts["route"]))
            if self._outgrows_probes(problem):
                unprobed.append(problem.index)

        self._checked.check(files, rows, self._find, judge)
        if overlong:
            logger.warning("Left out by data.filter_overlong_prompts: %s", describe(files, sorted(overlong)))
        if unprobed:
            limit = f"taco.probe_max_tokens={self._runner.config.probe_max_tokens}"
            where = describe(files, sorted(unprobed))
            logger.warning("Calls earn no credit where the ground truth fills %s; raise it: %s", limit, where)
        if split == "train":
            asyncio.run(self._try_tools(files[rows[0]]))
        return sorted(overlong), loops

    def _find(self, problem: Problem) -> Facts:
        """All that needs the row's media decoded."""
        facts: Facts = {"length": len(self._runner.prompt(problem).token_ids)}
        if self._verifier and facts["length"] <= self._limit:
            facts["route"] = route_of(problem, self._verifier, self._has_function).model_dump()
        return facts

    def _is_overlong(self, problem: Problem, length: int) -> bool:
        if length > self._limit and not self._data.filter_overlong_prompts:
            raise DataError(
                f"the prompt takes {length} tokens, and data.max_prompt_length is {self._limit}. "
                f"Raise that, or lower {self._recipe.name}.{'video_frames' if problem.video else 'max_pixels'}"
            )
        return length > self._limit

    def _outgrows_probes(self, problem: Problem) -> bool:
        config = self._runner.config
        if not config.can_probe:
            return False
        if config.likelihood_probes:
            problem.answer()  # which raises if there is no text to score
            return False
        return not problem.options and len(self._runner.codec.text(problem.shown_truth)) >= config.probe_max_tokens

    async def _try_tools(self, problem: Problem) -> None:
        """A preload that fails, or a machine that cannot isolate, shows here and not as lost groups."""
        async with self._runner:
            await self._runner.check(self._runner.prompt(problem))
