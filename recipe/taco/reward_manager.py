# SPDX-License-Identifier: Apache-2.0
"""The `dapr` reward manager. verl imports this module in runs that never use it, so our imports wait."""

from typing import Any

from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase
from verl.experimental.reward_loop.reward_manager.registry import register

from taco_reward.backend.handover import FOR_EPISODE, FOR_REWARD
from taco_reward.errors import ConfigError


@register("dapr")
class DaprRewardManager(RewardManagerBase):
    """Scores the final answer, the format and the probes. With `taco.outcome=verifier`, that scores the answer."""

    def __init__(self, config: Any, tokenizer: Any, compute_score: Any = None, **_: Any) -> None:
        from recipe.taco.settings import taco_config
        from taco_reward.answers import warm_up
        from taco_reward.rewards.dapr import Scorer

        super().__init__(config, tokenizer, compute_score)
        taco = taco_config(config)
        self.scorer, self.pool = Scorer(taco), None
        if taco.outcome == "verifier":
            from taco_reward.backend.rl.verifier_pool import VerifierPool

            if "trainer_class" not in config.trainer:  # a failing teacher would cost exactly the right answers
                raise ConfigError("taco.outcome=verifier needs our trainer. Run `python -m recipe.taco.main`.")
            self.pool = VerifierPool(taco.verifier)
        warm_up()

    async def run_single(self, data: Any) -> dict[str, Any]:
        from taco_reward.episode.record import Episode
        from taco_reward.rewards.verified import with_verdict
        from taco_reward.verifier.metrics import flat_terms

        fields = data.non_tensor_batch.get("tool_extra_fields", [{}])[-1]
        if "episode" not in fields:
            raise ConfigError("`dapr` scores the probes of the `taco_agent` loop. Run `python -m recipe.taco.main`.")
        episode = Episode.model_validate(fields["episode"])
        score = await self.scorer.score(episode)
        terms: dict[str, float] = {}
        record: dict[str, Any] = {FOR_EPISODE: {}}
        if self.pool:
            verdict = await self.pool.verify(fields[FOR_REWARD])
            score, terms = with_verdict(score, verdict), flat_terms(verdict)
            record = await self.pool.record(fields[FOR_REWARD], verdict, bool(fields["thumbnails"]))
        record[FOR_EPISODE]["score"] = score.model_dump(mode="json")
        # verl needs the same numeric keys in every row, so a probe that was not taken reads 0 here.
        extra: dict[str, Any] = {
            "acc": float(score.final == 1),
            "r_final": score.final,
            "r_a1": score.a1 or 0,
            "r_a2": score.a2 or 0,
            "delta": score.delta,
            "called": float(bool(episode.calls)),
        }
        extra |= terms | (record if "trainer_class" in self.config.trainer else {})
        return {"reward_score": score.reward, "reward_extra_info": extra}
