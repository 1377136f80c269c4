# SPDX-License-Identifier: Apache-2.0
"""Checks an RL run before any model loads, and fills in the fields that follow from others.

Our entry points call it before Ray starts. Under verl's own `main_ppo`, our sampler calls it as it is built.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from omegaconf import DictConfig, OmegaConf

from taco_reward.backend import checks, patches
from taco_reward.backend.checkpoints import follow_checkpoint, lift_engine_limit
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.agent_names import names_for_own_loop, report_other_loops
from taco_reward.backend.rl.checks import LOOP_MANAGER, MODEL, config_problems, machine_problems, verls_problems
from taco_reward.backend.rl.reward_function import function_problems
from taco_reward.backend.rl.row_checks import RowChecks
from taco_reward.data.files import ProblemFiles
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.record import Route
from taco_reward.errors import ConfigError
from taco_reward.tokens.prompt import POINTS
from taco_reward.verifier.roles import roles_for
from taco_reward.verifier.verifier import Verifier

logger = logging.getLogger(__name__)

SHARED_PREFIX = f"{patches.__name__}.shared_prefix"  # by name, since importing it switches it on
VALIDATED_AT_ONCE = 256  # rollouts
_JUDGE_ROLES = {"event_judge", "reasoning", "likelihood", "equivalence", "router", "bearing"}


def preflight(recipe: Recipe) -> None:
    config, data = recipe.config, recipe.config.data
    settle(recipe)
    routes: Mapping[str, list[Route]] = {}
    if recipe.has_own_loop:
        processor, runner = load_runner(recipe)
        OmegaConf.update(data, "own_agent_names", names_for_own_loop(recipe), force_add=True)
        if not data.custom_cls.path:  # or else `own_dataset` checks the rows, once verl has built it
            rows = RowChecks(recipe, processor, runner)
            for split in ("train", "val") if data.val_files else ("train",):
                files = ProblemFiles(data[f"{split}_files"])
                count, loops = rows.check(split, files, recipe.usable_rows(files))
                report_other_loops(recipe, files, loops)
                if split == "train":
                    checks.fit_epochs(config, count)
            routes = rows.routes
    if not data.val_files:  # verl builds a validation loader whether or not it validates
        data.val_files, config.trainer.val_before_train = data.train_files, False
    clear_to_start(recipe, routes)


def settle(recipe: Recipe, least_prompt_length: int = 0) -> None:
    """Complete the config, from the checkpoint and from its other fields, and check it."""
    config, template = recipe.config, f"{recipe.name}.prompt_template"
    checks.anchor_paths(config, "trainer.default_local_dir", "trainer.resume_from_path")
    if not config.data.custom_cls.path:  # to which these may be anything, such as names on the Hub
        checks.anchor_paths(config, "data.train_files", "data.val_files")
    if OmegaConf.select(config, template) != POINTS:
        checks.anchor_paths(config, template)
    check_config(recipe, partial(follow_checkpoint, recipe, least_prompt_length), partial(machine_problems, config))
    _name_seams(config)
    recipe.prepare()


def load_runner(recipe: Recipe) -> tuple[Any, EpisodeRunner]:
    """The workers' processor and episode loop. The rollout engine's limits are fitted to them."""
    processor = checks.load_processor(recipe.model, MODEL, recipe.config.trainer.device == "cpu")
    lift_engine_limit(recipe.config, processor)
    runner = recipe.runner(processor)
    fit_context(recipe.config, runner.probe_room)
    return processor, runner


def clear_to_start(recipe: Recipe, routes: Mapping[str, list[Route]]) -> None:
    """Tell the sampler that all is checked, and which teachers to wait for. `routes` are by `data_source`."""
    findings = {"checked": True, "teacher_roles": _teacher_roles(recipe, routes)}
    OmegaConf.update(recipe.config, "trainer.v1.sampler.sampler_kwargs", findings, force_add=True)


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


def _teacher_roles(recipe: Recipe, by_source: Mapping[str, list[Route]]) -> list[str]:
    """Raises if a teacher's server does not answer."""
    verifier = recipe.verifier()
    if not verifier:
        return []
    unknown = sorted(verifier.hints.keys() - by_source.keys())
    if by_source and unknown:
        raise ConfigError(
            f"{recipe.verifier_key}.hints.{unknown[0]}: no row has that data_source. They have {sorted(by_source)}."
        )
    routes = [route for each in by_source.values() for route in each]
    counts = Counter(f"{route.visual}/{route.scorer}" for route in routes)
    logger.info("Points are in `%s` coordinates. Rows by route: %s", verifier.coordinates, dict(counts.most_common()))

    roles, teachers = roles_for(verifier, routes), verifier.teachers
    served = set(_JUDGE_ROLES if teachers.judge.url else ())  # these can be checked without loading anything
    if teachers.pointer and teachers.pointer.url:
        served.add("pointer")
    # The text models may load, in place of an unable judge. They must not take memory on the trainer's GPU.
    on_cpu = verifier.model_copy(update={"teachers": teachers.model_copy(update={"device": "cpu"})})
    asyncio.run(Verifier(on_cpu).teachers.ready(roles & served))
    return sorted(roles)
