# SPDX-License-Identifier: Apache-2.0
"""The `evaluate.*` fields."""

from pydantic import Field

from taco_reward.utils.settings import Settings


class EvaluateConfig(Settings):
    out: str
    presets: str | dict[str, str] | None = None  # one for all, or by data_source or file name; None goes by the names
    limit: int | None = Field(default=None, ge=1)  # items of each benchmark
    tools: bool = False
    judge: bool = False
