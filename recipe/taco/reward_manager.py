# SPDX-License-Identifier: Apache-2.0
"""The `dapr` reward manager. verl imports this module in runs that never use it, so our imports wait."""

from typing import Any

from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase
from verl.experimental.reward_loop.reward_manager.registry import register

from taco_reward.backend.handover import FOR_EPISODE
from taco_reward.errors import ConfigError


@register("dapr")
class DaprRewardManager(RewardManagerBase):
    """Scores the final answer, the format and both probes."""

    def __init__(self, config: Any, tokenizer: Any, compute_score: Any = None, **_: Any) -> None:
        from recipe.taco.settings import taco_config
        from taco_reward.answers import warm_up
        from taco_reward.episode.scoring import Scorer

        super().__init__(config, tokenizer, compute_score)
        self.scorer = Scorer(taco_config(config))
        warm_up()

    async def run_single(self, data: Any) -> dict[str, Any]:
        from taco_reward.episode.record import Episode

        fields = data.non_tensor_batch.get("tool_extra_fields", [{}])[-1]
        if "episode" not in fields:
            raise ConfigError("`dapr` scores the probes of the `taco_agent` loop. Run `python -m recipe.taco.main`.")
        episode = Episode.model_validate(fields["episode"])
        score = await self.scorer.score(episode)
        # verl needs the same numeric keys in every row, so a probe that was not taken reads 0 here.
        extra = {
            "acc": float(score.final == 1),
            "r_final": score.final,
            "r_a1": score.a1 or 0,
            "r_a2": score.a2 or 0,
            "delta": score.delta,
            "called": float(bool(episode.calls)),
        }
        record = (
            {FOR_EPISODE: {"score": score.model_dump(mode="json")}} if "trainer_class" in self.config.trainer else {}
        )
        return {"reward_score": score.reward, "reward_extra_info": extra | record}
