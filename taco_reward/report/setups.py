# SPDX-License-Identifier: Apache-2.0
"""Which model an evaluation played, and how: from the config.yaml of `taco-reward evaluate`, or of a recipe's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from taco_reward.errors import DataError
from taco_reward.report.trainer_files import declared_fields, differences, flattened, to_save
from taco_reward.utils.secrets import without_secrets

CONFIG = "config.yaml"
# These choose the items, which the plan has, or change no episode.
_IDLE = re.compile(
    r"evaluate\.(out|limit|presets)|endpoint_model|sandbox\.(workers|cache_mb)|image_episodes_per_step"
    r"|max_(concurrent_episodes|failure_rate|retries)|reward_timeout"
)


@dataclass(frozen=True)
class Setup:
    model: str  # a folder, or a name on the Hub
    fingerprint: str | None  # of the model's files. A recipe's evaluation records none
    settings: dict[str, str]  # by the names that `taco-reward evaluate` takes, with each value as JSON

    @property
    def checkpoint(self) -> str:
        """The model, less the folders that verl adds to every export."""
        return re.sub(r"(/actor)?/huggingface/?$", "", self.model)

    @property
    def has_tools_off(self) -> bool:
        return self.settings.get("evaluate.tools") == "false"

    def has_model_of(self, other: "Setup") -> bool:
        if self.fingerprint and other.fingerprint:  # a path stays when a run is trained again, and a model can move
            return self.fingerprint == other.fingerprint
        return self.model == other.model


def read_setup(folder: Path) -> Setup | None:
    path = folder / CONFIG
    if not path.is_file():
        return None
    try:
        record = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        if "actor_rollout_ref" in record:
            model, fingerprint = record["actor_rollout_ref"]["model"]["path"], None
            settings = _of_recipe(to_save(record), folder)
        else:
            model, fingerprint = record["model"], record["fingerprints"]["model"]
            function = record["fingerprints"].get("reward function")  # of its file, which may have been edited
            settings = _of_command(record["settings"]) | {"reward function's file": function and function[:12]}
        if not settings["temperature"]:  # then the seed changes nothing
            settings.pop("seed", None)
        fields = {name: value for name, value in flattened(settings) if not _IDLE.match(name)}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise DataError(f"{path} is not an evaluation's config ({error!r:.80}). Restore it, or delete it.") from None
    # One config holds a temperature of 0, and another of 0.0.
    return Setup(str(model), fingerprint, {name: value.removesuffix(".0") for name, value in fields.items()})


def _of_command(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An older folder may still hold secrets. The template stays as it is: every checkpoint holds it too."""
    trainer = declared_fields()
    declared = dict.fromkeys(settings) | trainer["taco"] | {name: trainer[name] for name in ("evaluate", "reward")}
    return without_secrets(settings, declared) | {"template": settings["template"]}


def _of_recipe(config: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Of verl's many fields, those that a validation's episodes depend on."""
    rollout, model = (config["actor_rollout_ref"][name] for name in ("rollout", "model"))
    settings = dict(config.get("taco") or config["argos"])
    if "taco" in config and (folder / "prompt.txt").is_file():  # the tool-free template, whose path is the folder's
        settings["prompt_template"] = (folder / "prompt.txt").read_text("utf-8").strip()
    return settings | {
        **{name: rollout["val_kwargs"][name] for name in ("temperature", "n", "top_p", "top_k")},
        **{name: rollout.get(name) for name in ("seed", "dtype", "quantization", "multi_turn")},
        **{name: model.get(name) for name in ("lora_adapter_path", "custom_chat_template", "override_config")},
        "max_tokens": config["data"]["max_response_length"],
        "evaluate": config["evaluate"],
        "reward": {"custom_reward_function": config["reward"]["custom_reward_function"]},
    }


def differing(setups: Sequence[Setup]) -> list[tuple[str, list[str | None]]]:
    """Only of the fields that all have recorded, since each release, and each way to evaluate, has its own."""
    sections = [{name.partition(".")[0] for name in setup.settings} for setup in setups]
    filled = [{name: it for name, it in setup.settings.items() if it not in ("null", "{}")} for setup in setups]
    rows = differences(filled)
    if len({setup.fingerprint is None for setup in setups}) > 1:  # a recipe spells out what the command leaves unset
        rows = [(name, values) for name, values in rows if None not in values or name.startswith("tools.")]
    shared = [row for row in rows if all(row[0].partition(".")[0] in each for each in sections)]
    return sorted(shared, key=lambda row: not row[0].startswith("evaluate."))  # evaluate.tools causes several others
