# SPDX-License-Identifier: Apache-2.0
"""The paper's two terms behind the gate. The verifier builds them as it builds a user's own `RewardTerm`."""

from typing import Protocol

from taco_reward.answers.acting import Plan
from taco_reward.episode.verdict import Sample
from taco_reward.verifier import labels
from taco_reward.verifier.claims import reasoning_of, rewrite_claims
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.grounding import grounding_score
from taco_reward.verifier.notations import as_tags
from taco_reward.verifier.scenes import Scenes
from taco_reward.verifier.teacher_client import TeacherClient

# Past these the response is to blame, and no teacher's context is put to the test.
MAX_REASONING_CHARS, MAX_ANSWER_CHARS = 32_000, 1_000


class VerifierParts(Protocol):
    config: VerifierConfig
    scenes: Scenes
    teachers: TeacherClient


async def grounding(sample: Sample) -> float | None:
    return None if sample.claims is None else grounding_score(sample.claims)


async def reasoning(sample: Sample, verifier: VerifierParts) -> float:
    """1 or 0, so that sound reasoning is at the top and a leaked answer can only tie. Or the paper's probability."""
    problem, answer, thought = sample.problem, sample.answer or "", reasoning_of(sample.response)
    is_overlong = len(answer) > MAX_ANSWER_CHARS and sample.accuracy != 1  # a right plan is as long as its task
    if not answer or is_overlong or len(thought) > MAX_REASONING_CHARS:
        return 0.0
    # Another plan that works, or an action near the demonstration's, is right, and the reasoning leads to that one.
    acting = problem.acting
    is_its_own = acting and not (isinstance(acting, Plan) and acting.matches(answer))
    if sample.accuracy == 1 and not (problem.unusable or is_its_own):
        answer = problem.shown_truth  # or another spelling of a right answer could earn more
    answer = answer[:MAX_ANSWER_CHARS]
    if verifier.config.reasoning == "probability":
        visuals = await verifier.scenes.visuals(await verifier.scenes.open(problem))
        return await verifier.teachers.probability(visuals, problem.in_context(), thought, answer)
    # A point is no reasoning in any notation. Bare pairs that all miss earn nothing, and are more likely mathematics.
    thought = as_tags(thought, pairs=any(claim.score for claim in sample.claims or ()))
    prose = rewrite_claims(thought, lambda claim: claim.label if claim.kind == "event" else "")
    if not any(map(str.isalnum, prose)):
        return 0.0
    return float(
        await verifier.teachers.supports(problem.in_context(), thought, labels.in_full(answer, problem.options))
    )
