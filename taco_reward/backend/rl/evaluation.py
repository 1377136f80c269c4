# SPDX-License-Identifier: Apache-2.0
"""Sets up an evaluation through verl's validation, for `recipe.*.evaluate`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from omegaconf import OmegaConf, open_dict

from taco_reward.backend import checks
from taco_reward.backend.checkpoints import LENGTHS
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.preflight import clear_to_start, load_runner, settle
from taco_reward.backend.rl.row_checks import RowChecks
from taco_reward.data.screening import describe
from taco_reward.errors import ConfigError
from taco_reward.evaluation.config import EvaluateConfig
from taco_reward.evaluation.plan import PlannedFiles, make_plan
from taco_reward.evaluation.records import PLAN, Plan
from taco_reward.report.trainer_files import to_save
from taco_reward.utils.settings import parse_settings

logger = logging.getLogger(__name__)

_NEVER_TRAINS = "An evaluation never trains."
_RULES: dict[str, checks.Rule] = {
    "trainer.val_only": ((True,), _NEVER_TRAINS),
    "trainer.val_before_train": ((True,), _NEVER_TRAINS),
    "trainer.resume_mode": (("disable",), "Name the checkpoint in actor_rollout_ref.model.path."),
    "trainer.resume_from_path": ((None,), "Name the checkpoint in actor_rollout_ref.model.path."),
    "trainer.validation_data_dir": ((None,), "The episode log holds every response."),
    "data.train_files": ((None,), "An evaluation reads data.val_files."),
    "data.custom_cls.path": ((None,), "An evaluation reads the rows of its plan."),
    "data.val_max_samples": ((-1,), "Use evaluate.limit, which keeps a benchmark's groups whole."),
}


def set_up(recipe: Recipe) -> Path:
    """Check everything, write the plan into a new folder, and fill in what verl wants of a training run."""
    config = recipe.config
    checks.refuse(lambda: _problems(recipe))
    settings = parse_settings(EvaluateConfig, checks.given(config, "evaluate"), "evaluate")
    checks.anchor_paths(config, "data.val_files", "trainer.default_local_dir")
    data, trainer, folder = config.data, config.trainer, Path(config.trainer.default_local_dir)
    with _new_folder(folder):
        # verl checks a training batch and builds its loader, though it never draws from it.
        data.train_files, data.train_batch_size = data.val_files, trainer.n_gpus_per_node * trainer.nnodes
        with open_dict(config):
            data.evaluation, config.evaluate.out = str(folder), str(folder)
        # A checkpoint's lower limit changes no prompt, and would only refuse a benchmark's long ones.
        settle(recipe, least_prompt_length=LENGTHS["prompt_length"])
        _check(recipe, _write_plan(recipe, settings, folder), folder)
        if not trainer.v1.sampler.sampler_kwargs.teacher_roles and recipe.verifier():
            OmegaConf.update(config, f"{recipe.verifier_key}.teachers.device", "cpu")  # none will load, or need a GPU
        saved = to_save(OmegaConf.to_container(config, resolve=True))
        (folder / "config.yaml").write_text(yaml.safe_dump(saved, sort_keys=False), encoding="utf-8")
    return folder


def _write_plan(recipe: Recipe, settings: EvaluateConfig, folder: Path) -> Plan:
    if recipe.settings.outcome == "judge":
        settings = settings.model_copy(update={"judge": True})
    paths = recipe.config.data.val_files
    plan = make_plan([paths] if isinstance(paths, str) else list(paths), settings, has_function=recipe.has_function)
    (folder / PLAN).write_text(plan.model_dump_json(ensure_ascii=True), encoding="utf-8")
    return plan


def _check(recipe: Recipe, plan: Plan, folder: Path) -> None:
    """In place of training's preflight. No item may be left out, or played by another loop."""
    data = recipe.config.data
    recipe.prepare_evaluation(folder)
    data.filter_overlong_prompts = False
    rows, files = RowChecks(recipe, *load_runner(recipe)), PlannedFiles(data.val_files, plan)
    _, loops = rows.check("train", files, sorted(files.asked))  # its benchmarks stand as its training files too
    for name, positions in sorted(loops.items()):
        where = describe(files, sorted(positions))
        logger.warning(
            "An evaluation plays all its rows by %s_agent, also those that name %s: %s", recipe.name, name, where
        )
    clear_to_start(recipe, rows.routes)


def _problems(recipe: Recipe) -> Iterator[str]:
    config = recipe.config
    own_loop = ((f"{recipe.name}_agent",), "No other loop logs its episodes.")
    yield from checks.broken(config, _RULES | {"actor_rollout_ref.rollout.agent.default_agent_loop": own_loop})
    model, sampling = config.actor_rollout_ref.model, config.actor_rollout_ref.rollout.val_kwargs
    if not config.data.val_files:
        yield "data.val_files is not set. Name a file from `taco-reward prepare`, or a list of them."
    if not model.path:
        yield "actor_rollout_ref.model.path is not set. Name the checkpoint to score, or a Hub model."
    if not sampling.temperature and (sampling.n != 1 or sampling.do_sample):
        yield (
            "actor_rollout_ref.rollout.val_kwargs.temperature is 0, so every sample would be the greedy one. "
            "Raise it, or leave n and do_sample alone."
        )


@contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    """It stays only if the block ends well, so that the corrected command can use its name."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError("it is not empty")
        (folder / PLAN).touch(exist_ok=False)  # of two evaluations that start together, one fails here
    except OSError as error:
        raise ConfigError(f"evaluate.out={folder}: {error}. Name a new folder: an evaluation shares none.") from None
    try:
        yield
    except BaseException:
        for name in (PLAN, "prompt.txt"):
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
        raise
