# SPDX-License-Identifier: Apache-2.0
"""DAPO's penalty on a response that nears its length limit, read from the fields that verl's `dapo` manager reads."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from taco_reward.utils.settings import Settings, parse_settings


class _Buffer(Settings):
    enable: bool
    len: int = Field(gt=0)
    penalty_factor: float = Field(ge=0)
    log: bool = False  # we always log it


def overlong_buffer(reward_kwargs: Mapping[str, Any], response_length: int) -> Callable[[int], float] | None:
    """From a response's tokens, observations included as in verl, to its penalty. None if the buffer is off."""
    if not (values := reward_kwargs.get("overlong_buffer_cfg", {})).get("enable"):
        return None
    buffer = parse_settings(_Buffer, values, "reward.reward_kwargs.overlong_buffer_cfg")
    start = reward_kwargs.get("max_resp_len", response_length) - buffer.len
    return lambda tokens: min(0.0, (start - tokens) / buffer.len * buffer.penalty_factor)
