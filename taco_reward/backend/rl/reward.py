# SPDX-License-Identifier: Apache-2.0
"""What the `dapr` and `argos` reward managers do with each finished rollout, in verl's reward workers."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from taco_reward.answers import warm_up
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl import rollouts
from taco_reward.backend.rl.dataset import Problems
from taco_reward.backend.rl.verifier_pool import VerifierPool
from taco_reward.data.problem import Problem
from taco_reward.episode.record import Episode
from taco_reward.episode.verdict import Sample
from taco_reward.rewards.dapr import Scorer, score_by_function
from taco_reward.rewards.functions import RewardFunction
from taco_reward.rewards.verified import with_verdict
from taco_reward.tokens.grammar import final_answer
from taco_reward.utils.time_limit import TimeLimit
from taco_reward.verifier.metrics import flat_terms


class Rewards:
    """`compute_score` is the custom reward function, or else verl's scorers for each `data_source`."""

    def __init__(self, recipe: Recipe, tokenizer: Any, compute_score: Callable[..., Any]) -> None:
        self.recipe, self.tokenizer, settings = recipe, tokenizer, recipe.settings
        self.problems, self.terms = Problems(recipe.config.data), recipe.terms()
        self.pool = (verifier := recipe.verifier()) and VerifierPool(verifier)
        self.verifies, self.has_function = recipe.wants_verdicts, recipe.has_function
        is_verls = not recipe.config.reward.custom_reward_function.path
        threshold = settings.outcome_threshold if recipe.takes_probes else settings.gate
        limit = TimeLimit("the reward function", settings.reward_timeout, f"{recipe.name}.reward_timeout")
        self.function = RewardFunction(compute_score, threshold, settings.max_retries, is_verls, limit)
        if recipe.takes_probes and not self.has_function:
            self.scorer = Scorer(settings, self.pool.equivalent if self.pool and not self.verifies else None)
            warm_up()

    async def of(self, row: Any) -> dict[str, Any]:
        fields, responses = row.non_tensor_batch, row.batch["responses"]
        ids = responses[: int(row.batch["attention_mask"][-len(responses) :].sum())].tolist()
        played = fields.get("tool_extra_fields") or {}
        if "episode" not in played:
            reward, values = await self._of_another_loop(fields, ids)
            return {"reward_score": reward, "reward_extra_info": values}

        episode, values, drawings = Episode.model_validate(played["episode"]), {}, []
        if self.recipe.takes_probes and not self.has_function:
            episode.score = await self.scorer.score(episode)
        if self.has_function or self.verifies or self.terms.weights:  # the rules need no more than the episode
            problem = await asyncio.to_thread(self.problems.of, fields)
            sample = replace(self.recipe.sample(episode, problem, played["extents"]), tokens=len(ids), episode=episode)
            if self.has_function and self.recipe.takes_probes:
                text, turns = self._text(ids), _turns(fields)
                episode.score, values = await score_by_function(self.function, episode, problem, text, **turns)
            elif self.has_function:
                grade = await self.function.grade(problem, self._text(ids), episode.answer, **_turns(fields))
                sample, values = replace(sample, accuracy=max(grade.score, 0)), grade.extras
            if self.verifies and self.pool:
                episode.verdict = await self.pool.verify(sample)
                episode.score = episode.score and with_verdict(episode.score, episode.verdict)
                drawings = await self.pool.draw(sample, episode.verdict) if played["thumbnails"] else []
            episode.terms = await self.terms.weighted(
                replace(sample, answer=episode.answer, well_formed=episode.well_formed)
            )
        values = values | _flat(episode) | rollouts.scored(episode, drawings)
        return {"reward_score": episode.reward, "reward_extra_info": values}

    async def _of_another_loop(self, fields: dict[str, Any], ids: list[int]) -> tuple[float, dict[str, Any]]:
        """Its prompt is the row's own. Argos verifies it. TACO has no probes of it, and scores it as verl would."""
        reward, values, terms = None, {}, {}
        if self.recipe.takes_probes or self.has_function or self.terms.weights:
            problem: Problem = await asyncio.to_thread(self.problems.of, fields)
            text = self._text(ids)
            terms = await self.terms.weighted(Sample(problem, text, answer=final_answer(text), tokens=len(ids)))
            if self.recipe.takes_probes or self.has_function:
                grade = await replace(self.function, is_verls=False).grade(problem, text, "", **_turns(fields))
                reward, values = grade.score, {"acc": float(grade.is_right)} | grade.extras
        if reward is None or not self.recipe.takes_probes:
            verdict = await self.foreign.verify(fields, ids, None if reward is None else max(reward, 0))
            reward, values = verdict.reward, values | flat_terms(verdict)
        return reward + sum(terms.values()), values | {f"terms/{name}": value for name, value in terms.items()}

    def _text(self, ids: list[int]) -> str:
        """As verl's own managers give it to a reward function: with the observations, and without special tokens."""
        return self.tokenizer.decode(ids, skip_special_tokens=True)

    @cached_property
    def foreign(self) -> Any:
        from taco_reward.backend.rl.foreign import ForeignScorer

        assert self.pool
        return ForeignScorer(self.recipe, self.pool, self.tokenizer)


def _turns(fields: dict[str, Any]) -> dict[str, int]:
    return {"num_turns": int(fields.get("__num_turns__", 2))}


def _flat(episode: Episode) -> dict[str, Any]:
    """For verl's own metrics and DAPO's filter. What was not measured is None, which verl leaves out of its means."""
    values: dict[str, Any] = flat_terms(episode.verdict) if episode.verdict else {}
    values |= {f"terms/{name}": value for name, value in episode.terms.items()}
    if score := episode.score:
        values |= {"acc": float(score.final == 1), "r_final": score.final, "r_a1": score.a1, "r_a2": score.a2}
        values |= {"delta": None if score.a1 is None else score.delta, "called": float(bool(episode.calls))}
        values |= {"score": score.graded.final} if score.graded else {}
    return values
