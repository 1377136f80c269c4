# SPDX-License-Identifier: Apache-2.0
"""Argos's pipeline: propose, draw, write, and keep the trace that the verifier likes best."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from taco_reward.curation.cache import CallCache
from taco_reward.curation.config import ArgosConfig
from taco_reward.curation.models import CachedChat, cached_teachers
from taco_reward.curation.overlay import can_draw_on, giveaway, overlaid
from taco_reward.curation.proposals import Proposer
from taco_reward.curation.row_state import Drop, RowState
from taco_reward.curation.writing import Writer
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.episode.record import Claim
from taco_reward.episode.verdict import Sample
from taco_reward.tokens.grammar import is_well_formed
from taco_reward.verifier.claims import lies_inside, parse_claims, reasoning_of, rewrite_claims
from taco_reward.verifier.roles import build_teachers
from taco_reward.verifier.routing import hint_for, route_by_rules
from taco_reward.verifier.scenes import Scene
from taco_reward.verifier.verifier import Verifier


class Argos:
    def __init__(self, config: ArgosConfig, cache: CallCache) -> None:
        self._config, teacher = config, CachedChat(config.teacher, config, cache)
        teachers = cached_teachers(build_teachers(config.verifier), config.verifier.teachers, cache, config.max_retries)
        # The cached teachers retry. What is left for the verifier to retry would multiply their waiting.
        self._verifier = Verifier(config.verifier.model_copy(update={"max_retries": 1}), teachers)
        self._proposer, self._writer = Proposer(teacher, self._verifier, config), Writer(teacher, config)

    async def curate(self, problem: Problem, state: RowState) -> Problem:
        scenes, question = self._verifier.scenes, problem.in_context()
        scene = await scenes.open(problem)
        visual = route_by_rules(problem, scene, hint_for(problem, self._config.verifier.hints)).visual
        visuals = await scenes.visuals(scene)

        proposals: list[Claim] = []
        if state.enters("propose") and visual != "none":
            if not (proposals := await self._proposer.propose(question, scene, visual)):
                raise Drop("nothing that the teacher named was found")
        subject = "\n".join([question, problem.truth, *(claim.label for claim in proposals)])
        drawn = state.enters("overlay") and bool(proposals) and can_draw_on(subject)
        if drawn:
            frames = await scenes.segment(scene) if scene.video else []
            visuals = await asyncio.to_thread(overlaid, scene, frames, proposals)
        if state.enters("write"):
            traces = await self._writer.write(problem, scene, visuals, proposals)
        else:
            traces, drawn = [problem.response or ""], can_draw_on(subject)  # its writer may have seen an overlay

        state.enters("screen")
        flaws = {trace: _flaw(trace, scene, visual != "none", subject, drawn) for trace in traces}
        if not (traces := [trace for trace, flaw in flaws.items() if not flaw]):
            reason = Counter(flaw.reason for flaw in flaws.values() if flaw).most_common(1)[0][0]
            raise next(flaw for flaw in flaws.values() if flaw and flaw.reason == reason)
        best = await self._best(problem, traces, state) if state.enters("verify") else traces[0]
        return replace(problem, response=best, response_images=[])

    async def _best(self, problem: Problem, traces: Sequence[str], state: RowState) -> str:
        verdicts = await asyncio.gather(*(self._verifier.verify(Sample(problem, trace)) for trace in traces))
        best, verdict = max(zip(traces, verdicts, strict=True), key=lambda pair: (pair[1].accuracy, pair[1].reward))
        state.scores |= verdict.model_dump(include={"reward", "accuracy", "grounding", "reasoning"})
        if not verdict.accuracy:
            raise Drop("no trace has the right answer", best)
        if verdict.reward < self._config.threshold:
            raise Drop("the best trace is below the threshold", best)
        return best


def _flaw(trace: str, scene: Scene, must_cite: bool, subject: str, drawn: bool) -> Drop | None:
    claims = parse_claims(trace)
    if not (is_well_formed(trace) and reasoning_of(trace)) or IMAGE_MARK in trace or any(c.malformed for c in claims):
        return Drop("the trace is missing or ill-formed", trace)
    if not all(lies_inside(claim, scene.sizes) for claim in claims):
        return Drop("a point lies outside its image", trace)
    if words := giveaway(rewrite_claims(trace, lambda claim: claim.label), subject, drawn):
        return Drop("the trace mentions the overlay", f"{words!r} in: {trace}")
    if must_cite and not parse_claims(reasoning_of(trace)):
        return Drop("the trace cites nothing", trace)
    return None
