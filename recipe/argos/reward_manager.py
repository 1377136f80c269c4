# SPDX-License-Identifier: Apache-2.0
"""The `argos` reward manager. verl imports this module in runs that never use it, so our imports wait."""

from typing import Any

from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase
from verl.experimental.reward_loop.reward_manager.registry import register

from taco_reward.backend.handover import FOR_REWARD


@register("argos")
class ArgosRewardManager(RewardManagerBase):
    def __init__(self, config: Any, tokenizer: Any, compute_score: Any = None, **_: Any) -> None:
        from recipe.argos.settings import argos_config
        from recipe.argos.stock import StockScorer
        from taco_reward.backend.rl.verifier_pool import VerifierPool

        super().__init__(config, tokenizer, compute_score)
        self.stock = None if "trainer_class" in config.trainer else StockScorer(config, tokenizer)
        if self.stock is None:
            self.pool = VerifierPool(argos_config(config))

    async def run_single(self, data: Any) -> dict[str, Any]:
        from taco_reward.verifier.metrics import flat_terms

        row = data[-1]
        if self.stock:
            verdict, record = await self.stock.verify(row), {}
        else:
            fields = row.non_tensor_batch["tool_extra_fields"]
            verdict = await self.pool.verify(fields[FOR_REWARD])
            record = await self.pool.record(fields[FOR_REWARD], verdict, bool(fields["thumbnails"]))
        extra = flat_terms(verdict) | {"ill_formed": float(verdict.ill_formed)} | record
        return {"reward_score": verdict.reward, "reward_extra_info": extra}
