# SPDX-License-Identifier: Apache-2.0
"""Finds a checkpoint's exported model, and saves and reads the settings that it was trained with.

Format 1 has only the prompt template beside the model. Format 2 adds `taco_reward.json`. A checkpoint may come from
anyone, so that file holds numbers and fixed words. Its one text is the preload, which runs only inside the sandbox.
A dialect or tool that is not ours is saved as `custom`, and the user has to name it again.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from transformers.utils import cached_file

from taco_reward.errors import ConfigError
from taco_reward.sandbox.config import as_code
from taco_reward.tokens.codec import TemplateOptions
from taco_reward.tokens.coordinates import Coordinates
from taco_reward.tokens.processor import limit_pixels
from taco_reward.tokens.prompt import load_template, save_template, saved_template
from taco_reward.utils.settings import Word

SETTINGS_FILE = "taco_reward.json"
LATEST_FILE = "latest_checkpointed_iteration.txt"  # verl writes it once a checkpoint is whole
SANDBOX_LIMITS = ("max_output_chars", "max_images", "max_image_pixels")  # those that cut what the model is shown

Config = TypeVar("Config", bound=BaseModel)
Count = Annotated[int, Field(ge=1)]
Pixels = Annotated[int, Field(ge=56 * 56)]
SavedTool = bool | Literal["custom"] | dict[Literal["coordinates"], Coordinates | None]


def _unless(default: Any) -> Any:
    return Field(default=None, exclude_if=lambda value: value == default)


class Saved(BaseModel):
    """The content of `taco_reward.json`. A setting is None where the training had no value for it."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    format: Literal[2] = 2
    recipe: Literal["taco", "argos"]
    max_pixels: Pixels | None = None
    max_crop_pixels: Pixels | None = None
    video_frames: Count | None = None
    max_frame_pixels: Pixels | None = None
    coordinates: Coordinates | None = None
    max_calls: Annotated[int, Field(ge=0)] | None = None
    probe_max_tokens: Count | None = None
    max_prompt_length: Count | None = None
    max_response_length: Count | None = None
    preload: Annotated[str, AfterValidator(as_code)] | None = None
    # These four are saved only where they are not the default.
    dialect: Literal["thyme", "hermes", "plain", "custom"] | None = _unless("thyme")
    tools: dict[Word, SavedTool] | None = _unless({"python": True})
    max_parallel_calls: Count | None = _unless(1)
    chat_template_kwargs: TemplateOptions | None = _unless({})
    # Never applied. They are saved so that a user can be told when theirs differ.
    max_output_chars: Count | None = None
    max_images: Count | None = None
    max_image_pixels: Count | None = None


def find_model(path: str) -> str:
    """The exported model of a `global_step_N` folder, or of a run's last checkpoint. Any other path stays as it is."""
    folder = Path(path).expanduser()
    if not folder.is_dir() or (folder / "config.json").exists():
        return str(folder) if folder.exists() else path
    for run in (folder, folder / "rl", folder / "sft"):  # a quickstart keeps its two runs in these
        if step := latest_step(run):
            folder = step
            break
    if not (export := export_of(folder)):
        if folder.name.startswith("global_step_") or any(folder.glob("global_step_*")):
            raise ConfigError(f"{folder} holds no finished checkpoint. Name a global_step_N folder that has a model.")
        return str(folder)
    if not any(export.glob("*.safetensors")):
        raise ConfigError(
            f"{export} holds no weights. Train with hf_model in checkpoint.save_contents, "
            "or export them into that folder with `python -m verl.model_merger merge`."
        )
    return str(export)


def latest_step(run: Path) -> Path | None:
    """The run's last finished checkpoint. A later folder may be one that was being written when the run was killed."""
    try:
        return run / f"global_step_{int((run / LATEST_FILE).read_bytes())}"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        raise ConfigError(f"{run / LATEST_FILE} holds no step. Write the last finished checkpoint's there.") from None


def export_of(step: Path) -> Path | None:
    """RL exports into the first of these, and a cold start into the second."""
    return next((export for export in (step / "actor/huggingface", step / "huggingface") if export.is_dir()), None)


@contextmanager
def saving(export: Path, saved: Saved, template: str) -> Iterator[None]:
    """Wraps the trainer's own save. Our files go first, so that no finished checkpoint lacks them."""
    save_template(template, export, saved.recipe)
    (export / SETTINGS_FILE).write_text(saved.model_dump_json(exclude_none=True, indent=2) + "\n", encoding="utf-8")
    yield
    if saved.max_pixels:
        limit_pixels(export, saved.max_pixels, saved.video_frames, saved.max_frame_pixels)


def read_saved(model: str) -> Saved | None:
    """What the exported `model`, a folder or a Hub name, was trained with. None if it does not say."""
    if not (file := cached_file(model, SETTINGS_FILE, _raise_exceptions_for_missing_entries=False)):
        return None
    try:
        return Saved.model_validate_json(Path(file).read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        raise ConfigError(
            f"{file}: {json.dumps(problem['loc'])[1:-1] or 'its content'}: {problem['msg']}. "
            "Restore the file, or upgrade taco-reward if a later release wrote it."
        ) from None


def saved_settings(model: str, recipe: str) -> dict[str, Any]:
    """The values that `model` has for `recipe`. Of the other recipe's, only the images' budget means the same."""
    if not (saved := read_saved(model)):
        return {}
    names = None if saved.recipe == recipe else {"max_pixels"}
    return saved.model_dump(include=names, exclude={"format", "recipe"}, exclude_none=True)


def with_saved(
    config: Config,
    model: str,
    recipe: str,
    saved: Mapping[str, Any] | None = None,
    elsewhere: Mapping[str, Any] | None = None,
) -> Config:
    """`config`, where each field that the user has not set follows the exported `model`. The outcome is printed.

    `saved` replaces the model's `saved_settings`. `elsewhere` has the values in use of those that `config` lacks.
    """
    saved = saved_settings(model, recipe) if saved is None else saved
    given: Any = config
    unset = type(config).model_fields.keys() - config.model_fields_set
    taken = {name: value for name, value in saved.items() if name in unset}
    if "tools" in saved and hasattr(config, "tools"):  # the user names only those that the checkpoint cannot
        taken["tools"] = saved["tools"] | given.tools
    if "preload" in saved and hasattr(config, "sandbox") and "preload" not in given.sandbox.model_fields_set:
        if saved["preload"] and given.sandbox.isolation == "none":
            raise ConfigError(
                f"{model} has a preload, and sandbox.isolation=none would run that code with all your rights. Leave "
                f"the isolation on, or read the code in its {SETTINGS_FILE} and set sandbox.preload yourself."
            )
        taken["sandbox"] = given.sandbox.model_copy(update={"preload": saved["preload"]})
    config = config.model_copy(update=taken)
    if os.environ.get("RANK", "0") == "0":
        used = in_use(config) | dict(elsewhere or {})
        for line in _compare(model, recipe, saved, used, getattr(config, "prompt_template", None)):
            print(line, flush=True)
    return config


def in_use(config: Any) -> dict[str, Any]:
    """The values in `config` of the settings that a checkpoint saves."""
    fields = vars(config) | vars(getattr(config, "sandbox", config))
    if hasattr(config, "to_save"):
        fields |= config.to_save()
    return {name: fields[name] for name in Saved.model_fields if name in fields}


def _compare(
    model: str, recipe: str, saved: Mapping[str, Any], used: Mapping[str, Any], template_file: str | None
) -> list[str]:
    """Lines for the user: the settings that are as in training, and then each one that differs."""
    same = [name for name in saved if name not in SANDBOX_LIMITS and used.get(name) == saved[name]]
    lines = [f"As {model} was trained: {', '.join(_show(name, saved[name]) for name in same)}."] if same else []
    if not saved and saved_template(model, recipe):
        lines.append(f"{model} has a prompt template but no {SETTINGS_FILE}. Give the settings of its training.")
    for name in saved:
        if name in used and used[name] != saved[name]:
            trained, now = _show(name, saved[name]), _show(name, used[name])
            if name in SANDBOX_LIMITS:
                lines.append(f"Using sandbox.{now}, but it was trained with {trained}. A checkpoint sets no limits.")
            else:
                lines.append(f"Override: {now}, but the checkpoint was trained with {trained}.")
    trained_template = template_file and saved_template(model, recipe) and load_template(model, None, recipe)
    if trained_template and trained_template != load_template(model, template_file, recipe):
        lines.append(f"Override: prompt_template={template_file}, but the checkpoint was trained with another.")
    return lines


def _show(name: str, value: Any) -> str:
    # The code itself is long, and could steer the terminal.
    return f"preload=({len(value)} characters)" if name == "preload" and value else f"{name}={value!r}"
