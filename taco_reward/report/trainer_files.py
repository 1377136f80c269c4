# SPDX-License-Identifier: Apache-2.0
"""verl's metrics and the run's config, which the trainer writes beside the episode log."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from taco_reward.errors import DataError
from taco_reward.utils.secrets import without_secrets

METRICS, CONFIG = "metrics.jsonl", "config.json"
VERL_METRICS = {
    "response_length/mean": "response length, in tokens",
    "actor/entropy": "entropy",
    "actor/entropy_loss": "entropy, during the update",
    "actor/kl_loss": "KL to the reference, in the loss",
    "actor/reward_kl_penalty": "KL to the reference, in the reward",
    "actor/ppo_kl": "KL to the policy before the update",
    "actor/grad_norm": "gradient norm",
}
_SET_IN_CODE = {
    "model_engine": None,
    "data": {"evaluation": None},
    "trainer": {"v1": {"sampler": {"sampler_kwargs": {"teacher_roles": None}}}},
}


def read_metrics(path: Path) -> dict[str, dict[int, float]]:
    """By name and step. A step may stand on several lines, and the later value wins."""
    values: dict[str, dict[int, float]] = defaultdict(dict)
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line) if line.strip() else {"data": {}}
                for name in VERL_METRICS.keys() & record["data"].keys():
                    value = record["data"][name]  # verl writes a NaN as null
                    values[name][int(record["step"])] = math.nan if value is None else float(value)
            except (ValueError, TypeError, KeyError, AttributeError):
                if line.endswith(b"\n"):  # or else a trainer is still writing it
                    raise DataError(
                        f"{path}, line {number}: this is not a step's metrics. Restore the line, or delete it."
                    ) from None
    return values


def to_save(config: Any) -> dict[str, Any]:
    """A trainer's resolved config, without its secrets."""
    return without_secrets(config, declared_fields())


@cache
def declared_fields() -> dict[str, Any]:
    """The fields of verl's configs and ours. They are read as files, since importing verl takes seconds."""

    def read(path: Any) -> dict[str, Any]:
        return yaml.load(path.read_bytes(), yaml.CSafeLoader)

    verl: Any = find_spec("verl")
    ours = files("taco_reward") / "backend/config/rl"
    theirs = Path(verl.origin).parent / "trainer/config"
    configs: list[Any] = [*map(read, theirs.glob("_generated_ppo*.yaml"))]  # one for each training engine
    # Some of its sections are references to others.
    configs.append(OmegaConf.to_container(OmegaConf.create(read(theirs / "_generated_ppo_trainer.yaml")), resolve=True))
    configs.append(_SET_IN_CODE)
    configs += [read(ours / name) for name in ("episodes.yaml", "benchmarks.yaml", "backend/cpu.yaml")]
    verifier = read(ours / "verifier/fields.yaml") | {"profile": None}
    configs.append({"taco": {"verifier": verifier}, "argos": verifier})
    for name in ("taco", "argos"):
        folder = files(f"recipe.{name}") / "config"
        configs += [read(folder / f"{name}_trainer.yaml"), {name: read(folder / f"{name}/prompt.yaml")}]
    return _union(configs)


def _union(values: list[Any]) -> dict[str, Any]:
    sections = [value for value in values if isinstance(value, dict)]
    return {name: _union([each.get(name) for each in sections]) for name in set[str]().union(*sections)}


def read_settings(path: Path) -> dict[str, str]:
    """Each field by its dotted name, with its value as JSON. An older run's file may still hold secrets."""
    try:
        return dict(flattened(to_save(dict(json.loads(path.read_bytes())))))
    except (ValueError, TypeError) as error:
        raise DataError(f"{path} is not a config: {error}. Restore the file, or delete it.") from None


def flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", json.dumps(value, ensure_ascii=False, default=str)


def differences(settings: Sequence[Mapping[str, str]]) -> list[tuple[str, list[str | None]]]:
    """The fields in which some runs differ. Those that a run lacks, such as the other recipe's, come last."""
    rows = [(name, [run.get(name) for run in settings]) for name in sorted(set[str]().union(*settings))]
    return sorted((row for row in rows if len(set(row[1])) > 1), key=lambda row: None in row[1])
