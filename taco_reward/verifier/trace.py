# SPDX-License-Identifier: Apache-2.0
"""Encodes a written Argos trace as the tokens that the policy should learn. The cold start calls it."""

from taco_reward.credit import Segment
from taco_reward.data.problem import Problem
from taco_reward.episode.record import Claim
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import DataError
from taco_reward.tokens import grammar
from taco_reward.tokens.grounded import GroundedCodec, GroundedPrompt
from taco_reward.verifier.claims import lies_inside, parse_claims, rewrite_claims, spell

_SHAPE = '<think>… <point x="120" y="80">cup</point> …</think><answer>…</answer>'


def encode_grounded_trace(codec: GroundedCodec, problem: Problem) -> Trajectory:
    """A stored trace points in the original's pixels, so it serves any model. Here it moves to this model's frame."""
    response = (problem.response or "").strip()
    if not grammar.is_well_formed(response) or any(claim.malformed for claim in parse_claims(response)):
        raise DataError(f"the `response` is missing, ill-formed or holds a malformed claim. Write it as {_SHAPE}")
    prompt = codec.prompt(problem)
    trajectory = Trajectory(prompt)
    text = rewrite_claims(response, lambda claim: spell(_moved(claim, prompt)))
    text = grammar.as_ended(grammar.as_written(text, codec.thought), codec.thought)
    trajectory.write([*codec.text(text), codec.end_id], Segment.PRE)
    return trajectory


def _moved(claim: Claim, prompt: GroundedPrompt) -> Claim:
    if claim.x is None or claim.y is None:
        return claim
    if not lies_inside(claim, prompt.sizes):
        raise DataError(f"{spell(claim)} lies outside its image. Give a trace's points in the original's pixels")
    width, height = prompt.sizes[claim.image - 1]
    right, bottom = prompt.extents[claim.image - 1]
    x, y = min(round(claim.x * right / width), int(right)), min(round(claim.y * bottom / height), int(bottom))
    return claim.model_copy(update={"x": float(x), "y": float(y)})
