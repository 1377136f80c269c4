# SPDX-License-Identifier: Apache-2.0
"""Connects a checkpoint's saved settings with a Hydra config, in RL, evaluation and the cold start.

In our YAML each such field is null, which `follow_checkpoint` fills in. So an override wins wherever it comes from,
even when it equals the default.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from taco_reward.backend.checks import fill
from taco_reward.backend.recipe import Recipe
from taco_reward.tokens import checkpoint
from taco_reward.tokens.processor import lift_pixel_limit
from taco_reward.tokens.prompt import load_template, saved_template

LENGTHS = {"prompt_length": 8192, "response_length": 4096}  # where neither the user nor a checkpoint gives one
_ONLY_IN_RL = ("max_calls", "max_parallel_calls", "probe_max_tokens", *checkpoint.SANDBOX_LIMITS)


def follow_checkpoint(recipe: Recipe, least_prompt_length: int = 0) -> None:
    """Point the config at the exported model, and take the settings of the checkpoint that the run starts from."""
    config, name = recipe.config, recipe.name
    recipe.adopt_verls_fields()  # first, so that what the user sets there wins over a checkpoint
    recipe.model.path = model = checkpoint.find_model(str(recipe.model.path))
    source = _resumed_export(config) or model
    saved = _applicable(recipe, recipe.saved(source))
    if saved.get("max_prompt_length", least_prompt_length) < least_prompt_length:
        del saved["max_prompt_length"]
    if recipe.is_rl:
        for length, default in LENGTHS.items():
            fill(config, f"data.max_{length}", saved.get(f"max_{length}", default))
            fill(config, f"actor_rollout_ref.rollout.{length}", config.data[f"max_{length}"])
    if "preload" in saved:
        saved["preload"] = _inert(saved["preload"])
    if OmegaConf.select(config, f"{name}.sandbox.preload"):  # the code itself, if it is a file
        config[name].sandbox.preload = _inert(recipe.settings.sandbox.preload)

    settings = checkpoint.with_saved(recipe.settings, source, name, saved, _lengths(recipe))
    for setting, value in _applicable(recipe, checkpoint.in_use(settings)).items():
        if setting == "preload":
            fill(config, f"{name}.sandbox.preload", value)
        elif setting == "tools":
            for tool, spec in settings.tools.items():
                fill(config, f"{name}.tools.{tool}", spec)
        elif setting not in checkpoint.SANDBOX_LIMITS:
            fill(config, f"{name}.{setting}", value)

    resumed_template = saved_template(source, name) if source != model else None
    if resumed_template and load_template(source, None, name) != load_template(model, None, name):
        fill(config, f"{name}.prompt_template", resumed_template)


def lift_engine_limit(config: DictConfig, processor: Any) -> None:
    """vLLM loads a processor of its own, which must size each view as the trainer's `processor` does."""
    rollout, model = config.actor_rollout_ref.rollout, config.actor_rollout_ref.model
    if not hasattr(processor, "image_processor"):
        return
    if rollout.name == "vllm" and (lift_pixel_limit(processor) or model.tokenizer_path):
        size = processor.image_processor.size
        limits = {"min_pixels": int(size["shortest_edge"]), "max_pixels": int(size["longest_edge"])}  # never text
        OmegaConf.update(rollout, "engine_kwargs.vllm.mm_processor_kwargs", limits, force_add=True)


class SaveSettings:
    """A checkpoint callback for verl's RL trainer. `then` is the user's own, which sees our files too."""

    def __init__(self, recipe: Recipe, then: Any) -> None:
        self._save, self._then = settings_saver(recipe), then

    def on_save(self, checkpoint_dir: str, **arguments: Any) -> None:
        with self._save(Path(checkpoint_dir, "actor/huggingface")):
            pass
        self._then.on_save(checkpoint_dir=checkpoint_dir, **arguments)


def settings_saver(recipe: Recipe) -> Callable[[Path], AbstractContextManager[None]]:
    """From an export's folder to what wraps its saving. It reads the template now, before anyone can edit the file."""
    values = in_use(recipe)
    if not recipe.is_rl and not values.get("preload"):
        values.pop("preload", None)
    saved = checkpoint.Saved.model_validate({"recipe": recipe.name, **values}, strict=False)
    return partial(checkpoint.saving, saved=saved, template=recipe.template)


def in_use(recipe: Recipe) -> dict[str, Any]:
    """The value of each setting that this run's checkpoints save."""
    return _applicable(recipe, checkpoint.in_use(recipe.settings)) | _lengths(recipe)


def _applicable(recipe: Recipe, values: dict[str, Any]) -> dict[str, Any]:
    """A cold start has no calls and no limits."""
    return {name: value for name, value in values.items() if recipe.is_rl or name not in _ONLY_IN_RL}


def _lengths(recipe: Recipe) -> dict[str, int]:
    if not recipe.is_rl:
        return {}
    return {f"max_{length}": recipe.config.actor_rollout_ref.rollout[length] for length in LENGTHS}


def _resumed_export(config: DictConfig) -> str | None:
    """Of the checkpoint that verl will resume from. Under `auto`, only its SFT trainer reads `resume_from_path`."""
    trainer, step = config.trainer, None
    named = trainer.resume_mode == "resume_path" or (trainer.resume_mode == "auto" and "model" in config)
    if named and trainer.resume_from_path:
        step = Path(trainer.resume_from_path).expanduser()
    elif trainer.resume_mode == "auto":
        step = checkpoint.latest_step(Path(trainer.default_local_dir).expanduser())
    export = step and checkpoint.export_of(step)
    return str(export.absolute()) if export else None


def _inert(preload: str) -> str:
    """The same program, in a spelling in which OmegaConf finds nothing to evaluate.

    `${oc.env:…}` would read our environment, and `${oc.decode:…}` could spell any other resolver. An escape is not
    enough, since verl resolves the config more than once.
    """
    if "${" not in preload and preload != "???":
        return preload
    return "exec(" + repr(preload).replace("$", r"\x24") + ")"
