# SPDX-License-Identifier: Apache-2.0
"""Runs model-written Python on an episode's images, contained and fast. See docs/sandbox.md."""

from taco_reward.sandbox.api import AsyncSandbox, AsyncSession, Sandbox
from taco_reward.sandbox.config import SandboxConfig
from taco_reward.sandbox.isolation import available_isolation
from taco_reward.sandbox.paths import image_paths
from taco_reward.sandbox.session import Result, Session

__all__ = [
    "AsyncSandbox",
    "AsyncSession",
    "Result",
    "Sandbox",
    "SandboxConfig",
    "Session",
    "available_isolation",
    "image_paths",
]
