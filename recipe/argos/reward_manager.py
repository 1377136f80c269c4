# SPDX-License-Identifier: Apache-2.0
"""The `argos` reward manager. verl imports this module in runs that never use it, so our imports wait."""

from typing import Any

from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase
from verl.experimental.reward_loop.reward_manager.registry import register

from taco_reward.backend.handover import FOR_EPISODE, FOR_LOG, FOR_REWARD


@register("argos")
class ArgosRewardManager(RewardManagerBase):
    def __init__(self, config: Any, tokenizer: Any, compute_score: Any = None, **_: Any) -> None:
        from recipe.argos.settings import argos_config
        from recipe.argos.stock import StockScorer
        from taco_reward.backend.verifier_pool import VerifierPool

        super().__init__(config, tokenizer, compute_score)
        self.stock = None if "trainer_class" in config.trainer else StockScorer(config, tokenizer)
        if self.stock is None:
            argos = argos_config(config)
            self.pool = VerifierPool(argos, argos.layout)

    async def run_single(self, data: Any) -> dict[str, Any]:
        row = data[-1]
        if self.stock:
            verdict, record = await self.stock.verify(row), {}
        else:
            fields = row.non_tensor_batch["tool_extra_fields"]
            verdict = await self.pool.verify(fields[FOR_REWARD])
            drawn = await self.pool.draw(fields[FOR_REWARD], verdict) if fields["thumbnails"] else []
            record = {FOR_EPISODE: {"verdict": verdict.model_dump(mode="json"), "drawings": len(drawn)}, FOR_LOG: drawn}
        # verl needs the same numeric keys in every row, so a term that was not computed reads 0, beside a flag.
        extra = {
            "acc": verdict.accuracy,
            "grounding": verdict.grounding or 0.0,
            "grounding_scored": float(verdict.grounding is not None),
            "reasoning": verdict.reasoning or 0.0,
            "reasoning_scored": float(verdict.reasoning is not None),
            "claims": float(len(verdict.claims)),
        }
        return {"reward_score": verdict.reward, "reward_extra_info": extra | record}
