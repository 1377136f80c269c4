# SPDX-License-Identifier: Apache-2.0
"""What the `dapr` and `argos` reward managers do with each finished rollout, in verl's reward workers."""

import asyncio
from functools import cached_property
from typing import Any

from taco_reward.answers import warm_up
from taco_reward.backend.recipe import Recipe, given
from taco_reward.backend.rl import rollouts
from taco_reward.backend.rl.dataset import Problems
from taco_reward.backend.rl.verifier_pool import VerifierPool
from taco_reward.episode.record import Episode
from taco_reward.errors import ConfigError
from taco_reward.rewards.overlong import overlong_buffer
from taco_reward.rewards.verified import with_verdict
from taco_reward.verifier.metrics import flat_terms


class Rewards:
    def __init__(self, recipe: Recipe, tokenizer: Any) -> None:
        self.recipe, self.tokenizer, config = recipe, tokenizer, recipe.config
        self.scorer, verifier = self.recipe.scorer(), self.recipe.verifier()
        self.pool = verifier and VerifierPool(verifier)
        self.problems = Problems(config.data)
        response_length = config.actor_rollout_ref.rollout.response_length
        self.overlong = overlong_buffer(given(config, "reward.reward_kwargs"), response_length)
        if self.scorer:
            warm_up()

    async def of(self, row: Any) -> dict[str, Any]:
        fields, drawings = row.non_tensor_batch, []
        played = fields.get("tool_extra_fields") or {}
        response = row.batch["responses"][: int(row.batch["attention_mask"][-len(row.batch["responses"]) :].sum())]
        terms = {"overlong": self.overlong(len(response))} if self.overlong else {}
        if "episode" not in played:
            verdict = await self.foreign.verify(fields, response.tolist())
            return {
                "reward_score": verdict.reward + sum(terms.values()),
                "reward_extra_info": flat_terms(verdict) | terms,
            }

        episode = Episode.model_validate(played["episode"] | {"terms": terms})
        if self.scorer:
            episode.score = await self.scorer.score(episode)
        if self.pool:
            sample = self.recipe.sample(episode, await asyncio.to_thread(self.problems.of, fields), played["extents"])
            episode.verdict = await self.pool.verify(sample)
            episode.score = episode.score and with_verdict(episode.score, episode.verdict)
            drawings = await self.pool.draw(sample, episode.verdict) if played["thumbnails"] else []
        return {
            "reward_score": episode.reward,
            "reward_extra_info": _flat(episode) | rollouts.scored(episode, drawings),
        }

    @cached_property
    def foreign(self) -> Any:
        """Scores the rollouts of loops that are not ours."""
        from taco_reward.backend.rl.foreign import ForeignScorer

        if self.scorer or not self.pool:
            raise ConfigError("`dapr` scores the probes of the `taco_agent` loop, but another loop played this row.")
        return ForeignScorer(self.recipe, self.pool, self.tokenizer)


def _flat(episode: Episode) -> dict[str, Any]:
    """For verl's own metrics and DAPO's filter. What was not measured is None, which verl leaves out of its means."""
    values: dict[str, Any] = (flat_terms(episode.verdict) if episode.verdict else {}) | episode.terms
    if score := episode.score:
        values |= {"acc": float(score.final == 1), "r_final": score.final, "r_a1": score.a1, "r_a2": score.a2}
        values |= {"delta": None if score.a1 is None else score.delta, "called": float(bool(episode.calls))}
    return values
