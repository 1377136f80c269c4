# SPDX-License-Identifier: Apache-2.0
"""Connects a checkpoint's saved settings with a Hydra config, in RL, evaluation and the cold start.

In our YAML each such field is null, which `follow_checkpoint` fills in. So an override wins wherever it comes from,
even when it equals the default.
"""

import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from taco_reward.backend.checks import fill
from taco_reward.backend.multi_turn import adopt_verls_fields
from taco_reward.backend.recipe import Recipe
from taco_reward.tokens import checkpoint
from taco_reward.tokens.processor import lift_pixel_limit
from taco_reward.tokens.prompt import load_template, saved_template

LENGTHS = {"prompt_length": 8192, "response_length": 4096}  # where neither the user nor a checkpoint gives one
_VIEWS = ("max_pixels", "max_crop_pixels", "video_frames", "max_frame_pixels", "coordinates")


def follow_checkpoint(recipe: Recipe) -> None:
    """Point the config at the exported model, and take the settings of the checkpoint that the run starts from."""
    config, name = recipe.config, recipe.name
    adopt_verls_fields(recipe)
    recipe.model.path = model = checkpoint.find_model(str(recipe.model.path))
    source = _resumed_export(config) or model
    saved = recipe.saved(source)
    if "evaluate" in config and saved.get("max_prompt_length", math.inf) < LENGTHS["prompt_length"]:
        del saved["max_prompt_length"]  # it changes no prompt, and would only refuse a benchmark's long ones
    if "preload" in saved:
        saved["preload"] = _inert(saved["preload"])
        if OmegaConf.select(config, f"{name}.sandbox.preload") is None:
            checkpoint.require_isolation(
                source, saved["preload"], OmegaConf.select(config, f"{name}.sandbox.isolation")
            )

    for length, default in LENGTHS.items() if recipe.is_rl else ():
        fill(config, f"data.max_{length}", saved.get(f"max_{length}", default))
        fill(config, f"actor_rollout_ref.rollout.{length}", config.data[f"max_{length}"])
    for tool, spec in saved.get("tools", {}).items():  # the user names only those that the checkpoint cannot
        fill(config, f"{name}.tools.{tool}", spec)
    for setting, value in in_use(recipe).items():
        if setting not in ("tools", *checkpoint.SANDBOX_LIMITS) and not setting.endswith("_length"):
            fill(config, f"{name}.{'sandbox.' * (setting == 'preload')}{setting}", saved.get(setting, value))

    used, template = in_use(recipe), recipe.settings.prompt_template
    if used.get("preload"):
        used["preload"] = config[name].sandbox.preload = _inert(used["preload"])  # the code, if it was a file
    if os.environ.get("RANK", "0") == "0":
        for line in checkpoint.compare(source, name, saved, used, template):
            print(line, flush=True)
    resumed_template = source != model and not template and saved_template(source, name)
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
    """The value of each setting that a checkpoint saves. A cold start has no calls, limits or lengths."""
    fields = vars(recipe.settings) | vars(getattr(recipe.settings, "sandbox", recipe.settings))
    limits = ("max_calls", "max_parallel_calls", "probe_max_tokens", *checkpoint.SANDBOX_LIMITS)
    names = [*_VIEWS, "chat_template_kwargs", "preload", *limits * recipe.is_rl]
    values = {name: fields[name] for name in names if name in fields} | getattr(recipe.settings, "to_save", dict)()
    for length in LENGTHS if recipe.is_rl else ():
        values[f"max_{length}"] = recipe.config.actor_rollout_ref.rollout[length]
    return values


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
