# SPDX-License-Identifier: Apache-2.0
"""Connects a checkpoint's saved settings with a Hydra config, in RL, evaluation and the cold start.

In our YAML, each such field is `${oc.select:saved.NAME,DEFAULT}`, and `follow_checkpoint` fills in `saved`. An
override replaces that whole expression, so it wins wherever it comes from, even when it equals the default.
"""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from taco_reward.errors import ConfigError
from taco_reward.tokens import checkpoint
from taco_reward.tokens.coordinates import native_coordinates
from taco_reward.tokens.processor import lift_pixel_limit
from taco_reward.tokens.prompt import load_template, saved_template

_VIEWS = ("max_pixels", "max_crop_pixels", "video_frames", "max_frame_pixels", "coordinates")
_KEYS = {
    **{name: f"{{recipe}}.{name}" for name in (*_VIEWS, "max_calls", "probe_max_tokens")},
    **{name: f"{{recipe}}.sandbox.{name}" for name in ("preload", *checkpoint.SANDBOX_LIMITS)},
    "max_prompt_length": "actor_rollout_ref.rollout.prompt_length",  # these two follow data.*, and the loop reads them
    "max_response_length": "actor_rollout_ref.rollout.response_length",
}


def follow_checkpoint(config: DictConfig, recipe: str) -> None:
    """Point the config at the exported model, and take the settings of the checkpoint that the run starts from."""
    key = _model_key(config)
    if "saved" in config or not (path := OmegaConf.select(config, key)):
        return
    OmegaConf.update(config, key, model := checkpoint.find_model(str(path)))
    source = _resumed_export(config) or model
    try:
        saved = checkpoint.saved_settings(source, recipe)
    except OSError as error:
        raise ConfigError(f"{key}={model}: name a model folder or a Hub model. {error}") from None
    if "preload" in saved:
        saved["preload"] = _inert(saved["preload"])
    before = _in_use(config, recipe)
    with open_dict(config):
        config.saved = {name: value for name, value in saved.items() if name not in checkpoint.SANDBOX_LIMITS}
    length, default = (values.get("max_prompt_length") for values in (_in_use(config, recipe), before))
    if "evaluate" in config and length and default and length < default:
        # It changes no prompt. It would only refuse the benchmarks whose prompts are longer than the training's.
        config.saved.max_prompt_length = default
        del saved["max_prompt_length"]

    used, section = _in_use(config, recipe), config[recipe]
    if used.get("preload") != before.get("preload"):
        checkpoint.require_isolation(source, used["preload"], OmegaConf.select(section, "sandbox.isolation"))
    if "coordinates" in saved and not used["coordinates"]:
        used["coordinates"] = native_coordinates(model)
    if used.get("preload"):
        used["preload"] = _inert(str(used["preload"]))
    if os.environ.get("RANK", "0") == "0":
        for line in checkpoint.compare(source, recipe, saved, used, section.prompt_template):
            print(line, flush=True)
    resumed_template = source != model and not section.prompt_template and saved_template(source, recipe)
    if resumed_template and load_template(source, None, recipe) != load_template(model, None, recipe):
        section.prompt_template = resumed_template


def lift_engine_limit(config: DictConfig, processor: Any) -> None:
    """vLLM loads a processor of its own, which must size each view as the trainer's `processor` does."""
    rollout, model = config.actor_rollout_ref.rollout, config.actor_rollout_ref.model
    if rollout.name == "vllm" and (lift_pixel_limit(processor) or model.tokenizer_path):
        size = processor.image_processor.size
        limits = {"min_pixels": int(size["shortest_edge"]), "max_pixels": int(size["longest_edge"])}  # never text
        OmegaConf.update(rollout, "engine_kwargs.vllm.mm_processor_kwargs", limits, force_add=True)


def saving_settings(config: DictConfig, recipe: str, template: str, step: int) -> AbstractContextManager[None]:
    """Wraps verl's save of the checkpoint of `step`. A cold start has no calls or lengths, so it saves none."""
    values, is_rl = _in_use(config, recipe), "actor_rollout_ref" in config
    if "coordinates" in values and not values["coordinates"]:
        values["coordinates"] = native_coordinates(OmegaConf.select(config, _model_key(config)))
    if not is_rl and not values.get("preload"):
        values.pop("preload", None)
    export = Path(config.trainer.default_local_dir, f"global_step_{step}", "actor" * is_rl, "huggingface")
    saved = checkpoint.Saved.model_validate({"recipe": recipe, **values}, strict=False)
    return checkpoint.saving(export, saved, template)


def _model_key(config: DictConfig) -> str:
    return "actor_rollout_ref.model.path" if "actor_rollout_ref" in config else "model.path"


def _in_use(config: DictConfig, recipe: str) -> dict[str, Any]:
    """The value of each setting that this config has."""
    absent = object()
    values = {name: OmegaConf.select(config, key.format(recipe=recipe), default=absent) for name, key in _KEYS.items()}
    return {name: value for name, value in values.items() if value is not absent}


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
