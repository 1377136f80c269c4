# SPDX-License-Identifier: Apache-2.0
"""`Verifier`, which scores one response. Training, curation and `taco-reward verify` all call it."""

import asyncio
import re
from dataclasses import replace

from taco_reward.answers.checker import Checker
from taco_reward.data.problem import Problem
from taco_reward.episode.record import Route, ScoredClaim, Verdict
from taco_reward.episode.terms import Terms
from taco_reward.episode.verdict import Sample
from taco_reward.errors import Fault
from taco_reward.tokens.coordinates import extent
from taco_reward.tokens.grammar import final_answer, is_well_formed
from taco_reward.utils.settings import TermConfig
from taco_reward.verifier import terms
from taco_reward.verifier.claims import parse_claims, reasoning_of, rewrite_claims
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.grounding import Grounder
from taco_reward.verifier.notations import as_tags
from taco_reward.verifier.relevance import RelevanceWeigher
from taco_reward.verifier.roles import build_teachers
from taco_reward.verifier.routing import hint_for, route_by_rules, settle
from taco_reward.verifier.scenes import Scene, Scenes
from taco_reward.verifier.teacher_client import TeacherClient
from taco_reward.verifier.teachers.protocols import Teachers

_END_OF_TURN = re.compile(r"(?:<\|im_end\|>|<\|endoftext\|>|<end_of_utterance>)\Z")


class Verifier:
    """Use it from one event loop. Samples that are verified at the same time share batches and caches."""

    def __init__(self, config: VerifierConfig, teachers: Teachers | None = None) -> None:
        self.config, quarter = config, config.cache_mb << 18
        self.teachers = TeacherClient(build_teachers(config, teachers), quarter, config.max_retries)
        self.scenes = Scenes(3 * quarter, config.judge_frames)
        self._checker = Checker(config.max_retries)
        ours = {
            name: TermConfig.model_validate({"_target_": f"{terms.__name__}.{name}", "weight": weight})
            for name, weight in config.weights.model_dump(exclude={"accuracy"}).items()
        }
        self._terms = Terms(ours | config.terms, "terms", config.max_retries, verifier=self)

    async def verify(self, sample: Sample) -> Verdict:
        """No response can make this raise. A lasting failure raises `Fault`, and an unusable problem `DataError`."""
        problem, config = sample.problem, self.config
        scene = await self.scenes.open(problem)
        route = await self._route(problem, scene, is_marked=sample.accuracy is not None)
        answer = final_answer(sample.response) if sample.answer is None else sample.answer
        accuracy = float(await self._is_right(problem, route, answer)) if sample.accuracy is None else sample.accuracy
        well_formed, claims = self._is_well_formed(sample), None
        # Behind a shut gate each term counts as 0, so that a graded answer below it cannot outrank one above it.
        scores, counted = {}, self._terms.weights
        if accuracy * well_formed >= config.gate:
            if config.weights.grounding and route.visual != "none":
                claims = await self._claims(sample, scene, route)
            scores = await self._terms.score(replace(sample, answer=answer, accuracy=accuracy, claims=claims))
            counted = {name: counted[name] for name in scores}  # a term that does not apply leaves with its weight
        for name in (name for name, score in scores.items() if not 0 <= score <= 1):
            raise Fault(f"the reward term {name} gave {scores[name]}, but a term of the verifier must be from 0 to 1")
        total = sum([config.weights.accuracy * accuracy, *(counted[name] * scores[name] for name in scores)])
        return Verdict(
            # A wrong answer earns 0, so any more would rank an ill-formed response above a well-formed one.
            reward=total / sum([config.weights.accuracy, *counted.values()]) if well_formed else 0.0,
            accuracy=accuracy,
            grounding=scores.pop("grounding", None),
            reasoning=scores.pop("reasoning", None),
            terms=scores,
            route=route,
            claims=claims or [],
            ill_formed=not well_formed,
        )

    async def _claims(self, sample: Sample, scene: Scene, route: Route) -> list[ScoredClaim]:
        # A model router reads the bare pairs itself, and finds better labels for them than rules do.
        reasoning = as_tags(reasoning_of(sample.response), pairs=self.config.router == "rules")
        claims = parse_claims(reasoning)
        if self.config.router == "model" and (prose := rewrite_claims(reasoning, lambda _: "").strip()):
            claims += await self.teachers.claims(prose[: terms.MAX_REASONING_CHARS])
        grounder = self.grounder(sample, scene, route)
        scored = await grounder.score(claims, self.config.max_claims, seed=sample.problem.question + sample.response)
        if self.config.bearing == "none":
            return scored
        return await asyncio.gather(*map(RelevanceWeigher(grounder, sample.problem).weigh, scored))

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

    async def _route(self, problem: Problem, scene: Scene, is_marked: bool) -> Route:
        hint = hint_for(problem, self.config.hints)
        by_rules = route_by_rules(problem, scene, hint, is_marked)
        if self.config.router == "rules":
            return by_rules
        visuals = await self.scenes.visuals(scene)
        proposed = await self.teachers.route(scene.key, visuals, problem.text(), problem.truth, by_rules)
        return settle(proposed, by_rules, hint, problem.truth)

    async def _is_right(self, problem: Problem, route: Route, answer: str) -> bool:
        tolerance = 0.05 if route.scorer == "within_5_percent" else 0.0
        mark = await self._checker.mark(answer, problem.truth, problem.options, tolerance, problem.question)
        # Among options the rules have the last word: a judge could only be talked into a wrong one.
        if mark == -1 and route.scorer == "judge" and not problem.options and len(answer) <= terms.MAX_ANSWER_CHARS:
            return await self.teachers.equivalent(problem.text(), problem.truth, answer)
        return mark == 1
