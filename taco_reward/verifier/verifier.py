# SPDX-License-Identifier: Apache-2.0
"""`Verifier`, which scores one response. Training, curation and `taco-reward verify` all call it."""

import asyncio
import re

from taco_reward.answers.checker import Checker
from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Route, Sample, ScoredClaim, Verdict
from taco_reward.tokens.coordinates import extent
from taco_reward.tokens.grammar import final_answer, is_well_formed
from taco_reward.verifier.claims import parse_claims, reasoning_of, rewrite_claims
from taco_reward.verifier.config import VerifierConfig, Weights
from taco_reward.verifier.grounding import Grounder, grounding_score
from taco_reward.verifier.reasoning import steps_of
from taco_reward.verifier.relevance import RelevanceWeigher
from taco_reward.verifier.roles import build_teachers
from taco_reward.verifier.routing import hint_for, route_by_rules, settle
from taco_reward.verifier.scenes import Scene, Scenes
from taco_reward.verifier.teacher_client import TeacherClient
from taco_reward.verifier.teachers.protocols import Teachers

# Past these the response is to blame, and no teacher's context is put to the test.
MAX_REASONING_CHARS, MAX_ANSWER_CHARS = 32_000, 1_000
_END_OF_TURN = re.compile(r"(?:<\|im_end\|>|<\|endoftext\|>|<end_of_utterance>)\Z")


def aggregate(weights: Weights, accuracy: float, grounding: float | None, reasoning: float | None) -> float:
    """A term that was not computed leaves with its weight. Behind a shut gate, that leaves the accuracy."""
    terms = [(weights.accuracy, accuracy), (weights.grounding, grounding), (weights.reasoning, reasoning)]
    present = [(weight, score) for weight, score in terms if score is not None]
    return sum(weight * score for weight, score in present) / sum(weight for weight, _ in present)


class Verifier:
    """Use it from one event loop. Samples that are verified at the same time share batches and caches."""

    def __init__(self, config: VerifierConfig, teachers: Teachers | None = None) -> None:
        self.config, half = config, config.cache_mb << 19
        self.teachers = TeacherClient(build_teachers(config, teachers), half, config.max_retries)
        self.scenes = Scenes(half, config.judge_frames)
        self._checker = Checker(config.max_retries)

    async def verify(self, sample: Sample) -> Verdict:
        """No response can make this raise. A lasting failure raises `Fault`, and an unusable problem `DataError`."""
        problem, weights = sample.problem, self.config.weights
        scene = await self.scenes.open(problem)
        route = await self._route(problem, scene)
        answer = final_answer(sample.response) if sample.answer is None else sample.answer
        reasoning = reasoning_of(sample.response)
        accuracy = float(await self._is_right(problem, route, answer))
        well_formed = self._is_well_formed(sample)
        is_open = accuracy * well_formed >= self.config.gate

        async def ground() -> list[ScoredClaim] | None:
            if not (is_open and weights.grounding) or route.visual == "none":
                return None
            claims = parse_claims(reasoning)
            if self.config.router == "model" and (prose := rewrite_claims(reasoning, lambda _: "").strip()):
                claims += await self.teachers.claims(prose[:MAX_REASONING_CHARS])
            grounder = self.grounder(sample, scene, route)
            scored = await grounder.score(claims, self.config.max_claims)
            if self.config.bearing == "none":
                return scored
            return await asyncio.gather(*map(RelevanceWeigher(grounder, problem).weigh, scored))

        async def weigh() -> float | None:
            if not (is_open and weights.reasoning):
                return None
            if not 0 < len(answer) <= MAX_ANSWER_CHARS or len(reasoning) > MAX_REASONING_CHARS:
                return 0.0
            if not (steps := await steps_of(reasoning, problem, answer, self.teachers)):
                return 0.0  # the teacher sees the picture too, and would answer from that alone
            scored = problem.truth if accuracy else answer  # or a wordier spelling of a right answer would earn more
            return await self.teachers.probability(await self.scenes.visuals(scene), problem.text(), steps, scored)

        claims, probability = await asyncio.gather(ground(), weigh())
        grounding = None if claims is None else grounding_score(claims)
        return Verdict(
            # A wrong answer earns 0, so any more would rank an ill-formed response above a well-formed one.
            reward=aggregate(weights, accuracy, grounding, probability) if well_formed else 0.0,
            accuracy=accuracy,
            grounding=grounding,
            reasoning=probability,
            route=route,
            claims=claims or [],
            ill_formed=not well_formed,
        )

    def grounder(self, sample: Sample, scene: Scene, route: Route) -> Grounder:
        config = self.config
        extents = sample.extents or [extent(size, config.coordinates, config.shown_max_pixels) for size in scene.sizes]
        return Grounder(self.teachers, self.scenes, scene, route.visual, extents)

    def _is_well_formed(self, sample: Sample) -> bool:
        """Decoded text may keep the token that ended it, and lacks a `<think>` that its chat template wrote."""
        if sample.well_formed is not None:
            return sample.well_formed
        text = _END_OF_TURN.sub("", sample.response.rstrip())
        if self.config.think_tags == "optional":
            return is_well_formed(text, "optional")
        return is_well_formed(text) or is_well_formed(text, "opened")

    async def _route(self, problem: Problem, scene: Scene) -> Route:
        hint = hint_for(problem, self.config.hints)
        by_rules = route_by_rules(problem, scene, hint)
        if self.config.router == "rules":
            return by_rules
        visuals = await self.scenes.visuals(scene)
        proposed = await self.teachers.route(scene.key, visuals, problem.text(), problem.truth, by_rules)
        return settle(proposed, by_rules, hint, problem.truth)

    async def _is_right(self, problem: Problem, route: Route, answer: str) -> bool:
        tolerance = 0.05 if route.scorer == "within_5_percent" else 0.0
        mark = await self._checker.mark(answer, problem.truth, problem.options, tolerance, problem.question)
        # Among options the rules have the last word: a judge could only be talked into a wrong one.
        if mark == -1 and route.scorer == "judge" and not problem.options and len(answer) <= MAX_ANSWER_CHARS:
            return await self.teachers.equivalent(problem.text(), problem.truth, answer)
        return mark == 1
