# SPDX-License-Identifier: Apache-2.0
"""A `verl.plugins` entry point. It runs inside every `import verl`, so it only sets hooks on the registries."""

from importlib import import_module
from types import ModuleType

from wrapt import when_imported


@when_imported("verl.experimental.agent_loop.agent_loop")
def _name_agent_loop(module: ModuleType) -> None:
    module._agent_loop_registry["argos_agent"] = {"_target_": "recipe.argos.agent_loop.ArgosAgentLoop"}


@when_imported("verl.experimental.reward_loop.reward_manager")
def _register_reward_manager(_: ModuleType) -> None:
    import_module("recipe.argos.reward_manager")
