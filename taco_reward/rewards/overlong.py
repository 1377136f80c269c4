# SPDX-License-Identifier: Apache-2.0
"""DAPO's penalty on a response that nears its length limit, read from the fields that verl's `dapo` manager reads."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from taco_reward.episode.verdict import Sample
from taco_reward.utils.settings import Settings, TermConfig, parse_settings

OVERLONG_FIELDS = {"overlong_buffer_cfg", "max_resp_len"}  # in reward.reward_kwargs


class _Buffer(Settings):
    enable: bool
    len: int = Field(gt=0)
    penalty_factor: float = Field(ge=0)
    log: bool = False  # we always log it


async def overlong(sample: Sample, limit: int, buffer: int) -> float:
    """A `RewardTerm`: it falls from 0 to -1 over the last `buffer` tokens before `limit`."""
    return min(0.0, (limit - buffer - sample.tokens) / buffer)


def overlong_terms(reward_kwargs: Mapping[str, Any], response_length: int) -> dict[str, TermConfig]:
    """The term that `reward.reward_kwargs` asks for, if it does."""
    values = reward_kwargs.get("overlong_buffer_cfg", {})
    if not values.get("enable"):
        return {}
    buffer = parse_settings(_Buffer, values, "reward.reward_kwargs.overlong_buffer_cfg")
    sizes = {"limit": reward_kwargs.get("max_resp_len", response_length), "buffer": buffer.len}
    spec = {"_target_": f"{__name__}.overlong", "weight": buffer.penalty_factor, **sizes}
    return {"overlong": TermConfig.model_validate(spec)}
