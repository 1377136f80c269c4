# SPDX-License-Identifier: Apache-2.0
"""Puts a recipe's names in verl's registries. It runs inside every `import verl`, so it only sets hooks."""

from functools import partial
from types import ModuleType
from typing import Any

from wrapt import when_imported


def register(recipe: str, loop: str, manager: str) -> None:
    """`recipe` is the dotted name of a `Recipe`, which is imported only in a run that names one of these."""

    @when_imported("verl.experimental.agent_loop.agent_loop")
    def name_loop(module: ModuleType) -> None:
        module._agent_loop_registry[loop] = {"_target_": f"{__package__}.agent_loop.EpisodeAgentLoop", "recipe": recipe}

    @when_imported("verl.experimental.reward_loop.reward_manager")
    def name_manager(module: ModuleType) -> None:
        @module.register(manager)
        class RewardManager(module.base.RewardManagerBase):  # type: ignore[name-defined]
            def __init__(self, config: Any, tokenizer: Any, compute_score: Any, **router: Any) -> None:
                from hydra.utils import get_class

                from taco_reward.backend.rl.reward import Rewards

                super().__init__(config, tokenizer, compute_score)
                if router.get("reward_router_address"):  # as in verl, a function is told of a reward model only then
                    compute_score = partial(compute_score, **router)
                self.rewards = Rewards(get_class(recipe)(config), tokenizer, compute_score)

            async def run_single(self, data: Any) -> dict[str, Any]:
                return await self.rewards.of(data[-1])
