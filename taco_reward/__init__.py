# SPDX-License-Identifier: Apache-2.0
"""Teach vision-language models to use tools only when they help."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from taco_reward.answers import check_answer
    from taco_reward.credit import ogar_advantages
    from taco_reward.sandbox import AsyncSandbox, Sandbox

__all__ = ["AsyncSandbox", "Sandbox", "check_answer", "ogar_advantages"]

_HOMES = {"AsyncSandbox": "sandbox", "Sandbox": "sandbox", "check_answer": "answers", "ogar_advantages": "credit"}


def __getattr__(name: str) -> Any:
    # Lazy, so that the sandbox's own processes and verl's plugin scan never pay for torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
