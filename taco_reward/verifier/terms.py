# SPDX-License-Identifier: Apache-2.0
"""The paper's two terms behind the gate. The verifier builds them as it builds a user's own `RewardTerm`."""

from typing import TYPE_CHECKING

from taco_reward.episode.verdict import Sample
from taco_reward.verifier.claims import reasoning_of
from taco_reward.verifier.grounding import grounding_score
from taco_reward.verifier.reasoning import steps_of

if TYPE_CHECKING:
    from taco_reward.verifier.verifier import Verifier

# Past these the response is to blame, and no teacher's context is put to the test.
MAX_REASONING_CHARS, MAX_ANSWER_CHARS = 32_000, 1_000


async def grounding(sample: Sample) -> float | None:
    return None if sample.claims is None else grounding_score(sample.claims)


async def reasoning(sample: Sample, verifier: "Verifier") -> float:
    problem, answer, thought = sample.problem, sample.answer or "", reasoning_of(sample.response)
    if not 0 < len(answer) <= MAX_ANSWER_CHARS or len(thought) > MAX_REASONING_CHARS:
        return 0.0
    if not (steps := await steps_of(thought, problem, answer, verifier.teachers)):
        return 0.0  # the teacher sees the picture too, and would answer from that alone
    # Or a wordier spelling of a right answer would earn more.
    scored = problem.truth if sample.accuracy == 1 and not problem.unusable else answer
    visuals = await verifier.scenes.visuals(await verifier.scenes.open(problem))
    return await verifier.teachers.probability(visuals, problem.text(), steps, scored)
