# SPDX-License-Identifier: Apache-2.0
"""Checks an RL run before any model loads, and fills in the fields that follow from others.

Our entry points call it before Ray starts. Under verl's own `main_ppo`, our sampler calls it as it is built.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from PIL import Image

from taco_reward.backend import checks, patches
from taco_reward.backend.checked_rows import CheckedRows, Facts
from taco_reward.backend.checkpoints import follow_checkpoint, lift_engine_limit
from taco_reward.backend.multi_turn import has_own_loop
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl import dataset
from taco_reward.backend.rl.agent_names import report_other_loops
from taco_reward.backend.rl.checks import (
    LOOP_MANAGER,
    MODEL,
    config_problems,
    machine_problems,
    verls_problems,
)
from taco_reward.backend.rl.reward_function import function_problems, require_verls_scorer
from taco_reward.backend.rl.teacher_needs import TeacherNeeds
from taco_reward.data.problem import Problem
from taco_reward.data.screening import describe, matchable_rows, report_sentences
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.errors import ConfigError, DataError
from taco_reward.tokens.prompt import POINTS
from taco_reward.verifier.routing import hint_for, route_by_rules
from taco_reward.verifier.scenes import open_scene

logger = logging.getLogger(__name__)

SHARED_PREFIX = f"{patches.__name__}.shared_prefix"  # by name, since importing it switches it on
VALIDATED_AT_ONCE = 256  # rollouts
_DOT = Image.new("RGB", (1, 1))


def preflight(recipe: Recipe, evaluation: Path | None = None) -> None:
    config = recipe.config
    checks.anchor_paths(config, "data.train_files", "data.val_files", "trainer.default_local_dir")
    checks.anchor_paths(config, "trainer.resume_from_path")
    if OmegaConf.select(config, template := f"{recipe.name}.prompt_template") != POINTS:
        checks.anchor_paths(config, template)
    check_config(recipe, partial(follow_checkpoint, recipe), partial(machine_problems, config))
    _name_seams(config)

    verifier = recipe.verifier()
    needs = TeacherNeeds(verifier, recipe.verifier_key, recipe.has_function) if verifier else None
    if has_own_loop(recipe):
        processor = checks.load_processor(recipe.model, MODEL, config.trainer.device == "cpu")
        lift_engine_limit(config, processor)
        recipe.prepare(evaluation)
        runner = recipe.runner(processor)
        fit_context(config, runner.probe_room * recipe.takes_probes)
        if not config.data.custom_cls.path:  # a dataset of the user's own is theirs to check
            _check_data(recipe, processor, runner, needs)
    if not config.data.val_files:  # verl builds a validation loader whether or not it validates
        config.data.val_files, config.trainer.val_before_train = config.data.train_files, False
    findings = {"checked": True, "teacher_roles": needs.roles() if needs else []}
    OmegaConf.update(config, "trainer.v1.sampler.sampler_kwargs", findings, force_add=True)


def check_config(recipe: Recipe, *first: Callable[[], Iterable[str] | None]) -> None:
    """Raise every problem that needs neither the model nor the data to be seen, and those of the `first` checks."""

    def own_fields() -> None:
        recipe.verifier()  # which parses them all

    ours, verls = partial(config_problems, recipe), partial(verls_problems, recipe.config)
    checks.refuse(*first, own_fields, recipe.refusals, ours, partial(function_problems, recipe.config), verls)


def _name_seams(config: DictConfig) -> None:
    """So that a run on verl's own config need name only our sampler."""
    checks.fill(config, "actor_rollout_ref.rollout.agent.agent_loop_manager_class", LOOP_MANAGER)
    theirs = config.actor_rollout_ref.model.external_lib or []
    shared = {None: [f"{SHARED_PREFIX}.by_default"], True: [SHARED_PREFIX], False: []}
    ours = [patches.__name__, *shared[config.trainer.get("shared_prefix")]]
    config.actor_rollout_ref.model.external_lib = [*ours, *([theirs] if isinstance(theirs, str) else theirs)]
    # verl would play the whole validation set at once.
    checks.fill(
        config, "data.val_batch_size", max(1, VALIDATED_AT_ONCE // config.actor_rollout_ref.rollout.val_kwargs.n)
    )
    # For seq-mean-token-sum-norm, which would otherwise divide each micro-batch by its own longest response.
    checks.fill(config, "actor_rollout_ref.actor.loss_scale_factor", config.actor_rollout_ref.rollout.response_length)


def fit_context(config: DictConfig, reserved: int = 0) -> None:
    """`reserved` tokens are for probes, after a full prompt and response."""
    rollout = config.actor_rollout_ref.rollout
    needed = rollout.prompt_length + rollout.response_length + reserved
    checks.fill(rollout, "max_model_len", needed)
    if rollout.max_model_len < needed:
        raise ConfigError(
            f"actor_rollout_ref.rollout.max_model_len={rollout.max_model_len}: set it to null, or to {needed} or more. "
            f"It must hold a full prompt and response{', and a probe' * bool(reserved)}."
        )


def _check_data(recipe: Recipe, processor: Any, runner: EpisodeRunner, needs: TeacherNeeds | None) -> None:
    """Build every prompt, and tell our dataset which rows to leave out."""
    config, data, codec = recipe.config, recipe.config.data, runner.codec
    limit, evaluating = config.actor_rollout_ref.rollout.prompt_length, "evaluate" in config
    probe_limit = runner.config.probe_max_tokens if recipe.takes_probes and runner.config.probes else None
    by_rules = recipe.takes_probes and not recipe.has_function and recipe.settings.outcome != "judge"
    sources: set[str] = set()  # that verl has a scorer for
    verifier = recipe.verifier()
    hints = verifier.hints if verifier else None
    checked = CheckedRows(recipe, processor, lambda problem: runner.prompt(problem).token_ids, hints)

    def find(problem: Problem) -> Facts:
        """All that needs the row's media decoded."""
        facts: Facts = {"length": len(runner.prompt(problem).token_ids)}
        if hints is not None:
            facts["visual"] = route_by_rules(problem, open_scene(problem), hint_for(problem, hints), True).visual
        return facts

    # An evaluation's benchmarks stand as its training files too.
    for split in ("train", "val") if data.val_files and not evaluating else ("train",):
        found: defaultdict[str, list[int]] = defaultdict(list)
        loops: defaultdict[str, list[int]] = defaultdict(list)

        def check_row(problem: Problem, facts: Facts, found: defaultdict = found, loops: defaultdict = loops) -> None:
            if facts["length"] > limit:
                if data.filter_overlong_prompts and not evaluating:
                    return found["overlong"].append(problem.index)
                raise DataError(
                    f"the prompt takes {facts['length']} tokens, and data.max_prompt_length is {limit}. "
                    f"Raise that, or lower {recipe.name}.{'video_frames' if problem.video else 'max_pixels'}"
                )
            if problem.agent_name:
                loops[problem.agent_name].append(problem.index)
            is_foreign = recipe.takes_probes and problem.agent_name not in (None, f"{recipe.name}_agent")
            if (recipe.has_function or is_foreign) and not config.reward.custom_reward_function.path:
                require_verls_scorer(problem, sources)
            if needs:  # told the kind of picture, it needs to decode none
                needs.add(replace(problem, visual=facts["visual"], images=[_DOT for _ in problem.images]))
            if probe_limit and runner.config.likelihood_probes:
                problem.answer()  # which raises if there is no text to score
            elif probe_limit and not problem.options and len(codec.text(problem.truth)) >= probe_limit:
                found["unprobed"].append(problem.index)

        files = dataset.open_files(data[f"{split}_files"], data)
        usable = dataset.usable_rows(files)
        if by_rules and not evaluating:  # a plan has left these out already
            report_sentences(files, usable := matchable_rows(files))
        rows = dataset.sample_rows(usable, data[f"{split}_max_samples"], data)
        checked.check(files, rows, find, check_row)
        report_other_loops(recipe, files, loops)
        if rows_left := sorted(found["overlong"]):
            logger.warning("Left out by data.filter_overlong_prompts: %s", describe(files, rows_left))
        if too_long := sorted(found["unprobed"]):
            advice = f"Calls earn no credit where the ground truth fills taco.probe_max_tokens={probe_limit}"
            logger.warning("%s; raise it: %s", advice, describe(files, too_long))
        left_out = {"unusable": sorted(set(range(len(files))) - set(usable)), "overlong": rows_left}
        OmegaConf.update(data, f"left_out.{split}_files", left_out, force_add=True)
        if split == "train":
            if not evaluating:
                checks.fit_epochs(config, len(rows) - len(found["overlong"]))
            asyncio.run(_try_tools(runner, files[rows[0]]))
    data.custom_cls.path, data.custom_cls.name = f"pkg://{dataset.__name__}", dataset.ProblemDataset.__name__


async def _try_tools(runner: EpisodeRunner, problem: Problem) -> None:
    """A preload that fails, or a machine that cannot isolate, shows here and not as lost groups."""
    async with runner:
        await runner.check(runner.prompt(problem))
