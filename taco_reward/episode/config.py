# SPDX-License-Identifier: Apache-2.0
"""The settings that shape an episode. A recipe or a command reads them, and hands them to `EpisodeRunner`."""

from typing import Any

from pydantic import Field

from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.codec import Views
from taco_reward.utils.settings import Settings


class EpisodeConfig(Views):
    dialect: dict[str, Any] = {"_target_": "taco_reward.dialects.thyme.Thyme"}
    tools: dict[str, dict[str, Any]] = {"python": {"_target_": "taco_reward.tools.python.PythonTool"}}
    max_calls: int = Field(default=3, ge=0)
    probes: bool = True
    credit_per_call: bool = False  # also probe between the calls
    probe_max_tokens: int = Field(default=16, ge=1)
    rel_tol: float = Field(default=0.0, ge=0, lt=1)
    max_retries: int = Field(default=2, ge=0)
    sandbox: SandboxConfig = SandboxConfig()

    @staticmethod
    def plain(max_retries: int = 2) -> "EpisodeConfig":
        """For Argos: one turn, and no tools."""
        dialect = {"_target_": "taco_reward.dialects.plain.Plain"}
        return EpisodeConfig(dialect=dialect, max_calls=0, max_retries=max_retries)


class CreditConfig(EpisodeConfig):
    """The weights of the paper's two advantages, and departures from its credit rules."""

    accuracy_weight: float = Field(default=1.0, ge=0)
    process_weight: float = Field(default=0.15, ge=0)
    redundant_call_cost: float = Field(default=0.0, ge=0, lt=1)  # from 1, it would rank with a misleading call
    blame_ending: bool = False
    use_ogar: bool = True
    use_dapr: bool = True


class RunConfig(Settings):
    """How a trainer handles its episodes."""

    max_failure_rate: float = Field(default=0.1, ge=0, lt=1)
    max_concurrent_episodes: int = Field(default=256, ge=1)
    image_episodes_per_step: int = Field(default=4, ge=0)
