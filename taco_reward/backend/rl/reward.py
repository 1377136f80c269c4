# SPDX-License-Identifier: Apache-2.0
"""What the `dapr` and `argos` reward managers do with each finished rollout, in verl's reward workers."""

import asyncio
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
from taco_reward.rewards.scoring import Function
from taco_reward.tokens.grammar import final_answer
from taco_reward.verifier.metrics import flat_terms


class Rewards:
    """`compute_score` is the custom reward function, or else verl's scorers for each `data_source`."""

    def __init__(self, recipe: Recipe, tokenizer: Any, compute_score: Function) -> None:
        self.recipe, self.tokenizer, self.problems = recipe, tokenizer, Problems(recipe.config.data)
        own = compute_score if recipe.config.reward.custom_reward_function.path else None
        self.scorer = recipe.scorer(function=own, verls=compute_score, open_verifier=VerifierPool)
        self._as_in_verl = self.scorer.grader(compute_score)
        if not (self.scorer.function or recipe.verifies_other_loops):  # or else no answer is checked in this process
            warm_up()

    async def of(self, row: Any) -> dict[str, Any]:
        fields, responses = row.non_tensor_batch, row.batch["responses"]
        ids = responses[: int(row.batch["attention_mask"][-len(responses) :].sum())].tolist()
        played = fields.get("tool_extra_fields") or {}
        score = self._of_episode if "episode" in played else self._of_another_loop
        reward, values = await score(fields, ids)
        return {"reward_score": reward, "reward_extra_info": values}

    async def _of_episode(self, fields: dict[str, Any], ids: list[int]) -> tuple[float, dict[str, Any]]:
        played, scorer = fields["tool_extra_fields"], self.scorer
        episode, extents = Episode.model_validate(played["episode"]), played["extents"]
        problem = Problem(episode.question, episode.truth)
        if scorer.needs_row:
            problem = await asyncio.to_thread(self.problems.of, fields)
        extras = await scorer.score_episode(episode, problem, extents, self._text(ids) if scorer.function else None)
        drawings = []
        if episode.verdict and played["thumbnails"]:
            drawings = await scorer.verifier.draw(scorer.sample(episode, problem, extents), episode.verdict)
        return episode.reward, extras | _flat(episode) | rollouts.scored(episode, drawings)

    async def _of_another_loop(self, fields: dict[str, Any], ids: list[int]) -> tuple[float, dict[str, Any]]:
        """Its prompt is the row's own, so a reward function gets the response as verl would give it."""
        is_graded = self.scorer.function or not self.recipe.verifies_other_loops
        reward, values, terms = 0.0, {}, {}
        if is_graded or self.scorer.terms.weights:
            problem, text = await asyncio.to_thread(self.problems.of, fields), self._text(ids)
            terms = await self.scorer.terms.weighted(Sample(problem, text, answer=final_answer(text), tokens=len(ids)))
        if is_graded:
            grade = await self._as_in_verl.grade(problem, text, "", num_turns=int(fields.get("__num_turns__", 2)))
            reward, values = grade.score, {"acc": float(grade.is_right)} | grade.extras
        if self.recipe.verifies_other_loops:
            verdict = await self._foreign.verify(fields, ids, max(reward, 0) if is_graded else None)
            reward, values = verdict.reward, values | flat_terms(verdict)
        return reward + sum(terms.values()), values | {f"terms/{name}": value for name, value in terms.items()}

    def _text(self, ids: list[int]) -> str:
        """As verl's own managers give it to a reward function: with the observations, and without special tokens."""
        return self.tokenizer.decode(ids, skip_special_tokens=True)

    @cached_property
    def _foreign(self) -> Any:
        from taco_reward.backend.rl.foreign import ForeignScorer

        return ForeignScorer(self.recipe, self.scorer.verifier, self.tokenizer)


def _flat(episode: Episode) -> dict[str, Any]:
    """For verl's own metrics and DAPO's filter. What was not measured is None, which verl leaves out of its means."""
    values: dict[str, Any] = flat_terms(episode.verdict) if episode.verdict else {}
    values |= {f"terms/{name}": value for name, value in episode.terms.items()}
    score = episode.score
    if score:
        values |= {"acc": float(score.final == 1), "r_final": score.final, "r_a1": score.a1, "r_a2": score.a2}
        values |= {"delta": None if score.a1 is None else score.delta, "called": float(bool(episode.calls))}
        if score.graded:
            values["score"] = score.graded.final
    return values
