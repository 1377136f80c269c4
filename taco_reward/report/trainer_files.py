# SPDX-License-Identifier: Apache-2.0
"""Reads verl's metrics and the run's config, which the trainer writes beside the episode log."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from taco_reward.errors import DataError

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


def read_settings(path: Path) -> dict[str, str]:
    """Each field by its dotted name, with its value as JSON."""
    try:
        return dict(_fields("", dict(json.loads(path.read_bytes()))))
    except (ValueError, TypeError) as error:
        raise DataError(f"{path} is not a config: {error}. Restore the file, or delete it.") from None


def _fields(prefix: str, config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from _fields(f"{prefix}{name}.", value)
        else:
            yield prefix + name, json.dumps(value, ensure_ascii=False)


def differences(settings: Sequence[Mapping[str, str]]) -> list[tuple[str, list[str | None]]]:
    """The fields in which some runs differ. Those that a run lacks, such as the other recipe's, come last."""
    rows = [(name, [run.get(name) for run in settings]) for name in sorted(set[str]().union(*settings))]
    return sorted((row for row in rows if len(set(row[1])) > 1), key=lambda row: None in row[1])
