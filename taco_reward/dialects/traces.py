# SPDX-License-Identifier: Apache-2.0
"""Turns a written trace into the tokens that the episode loop would have given it. The cold start calls it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from PIL.Image import Image

from taco_reward.credit import Segment
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.dialects.thyme import Thyme
from taco_reward.episode.protocols import Result
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.tokens import grammar
from taco_reward.tokens.codec import Codec, Observation
from taco_reward.tokens.grammar import CODE, CODE_END, OUTPUT, OUTPUT_END

_OBSERVATION = re.compile(rf"(?<={CODE_END})\s*{OUTPUT}(.*?){OUTPUT_END}", re.DOTALL)
_SHAPE = f"<think>… {CODE}…{CODE_END}{OUTPUT}…{OUTPUT_END} …</think><answer>…</answer>"


@dataclass(frozen=True)
class Step:
    turn: str
    observation: str


def encode_trace(codec: Codec, problem: Problem) -> Trajectory:
    """Observations get segment 0. A token that a turn shares with an observation's tag belongs to the turn.

    Failed attempts get segment 0 too, so the model sees them and does not learn them.
    """
    steps, ending = split_trace(problem)
    trajectory = Trajectory(codec.prompt(problem))
    images, rest = iter(problem.response_images), ""
    turns = [*(step.turn for step in steps), grammar.as_ended(ending, codec.thought)]
    turns[0] = grammar.as_written(turns[0], codec.thought)
    for step, turn in zip(steps, turns, strict=False):
        if problem.last_call_only and step is steps[-1]:
            trajectory.segments = [Segment.OTHER] * len(trajectory.segments)
        token_ids = encode_turn(codec, rest + turn)
        code = codec.find(token_ids, CODE)
        assert code is not None
        trajectory.write(token_ids[: code.start], Segment.POST if trajectory.token_ids else Segment.PRE)
        trajectory.write(token_ids[code.start :], Segment.CODE)
        crops = [load_image(next(images)) for _ in range(step.observation.count(IMAGE_MARK))]
        observation = encode_output(codec, step.observation.replace(IMAGE_MARK, ""), crops, token_ids)
        trajectory.observe(observation)
        rest = observation.rest
    trajectory.write([*codec.text(rest + turns[-1]), codec.end_id], Segment.POST if steps else Segment.PRE)
    return trajectory


def encode_turn(codec: Codec, turn: str) -> list[int]:
    """A turn that ends in a call, as it is tokenised in front of the observation."""
    token_ids = codec.text(turn + OUTPUT)
    call = codec.find(token_ids, CODE_END)
    assert call is not None
    return token_ids[: call.stop]


def encode_output(codec: Codec, text: str, images: Sequence[Image] = (), turn: Sequence[int] = ()) -> Observation:
    """What code returned, after the `turn` that holds the call."""
    parts = Thyme(codec).observation([Result(text, images=list(images))])
    return codec.observation(parts, codec.decode(turn).partition(CODE_END)[2])


def split_trace(problem: Problem) -> tuple[list[Step], str]:
    if not problem.response:
        raise DataError(f"there is no `response`. A cold-start row needs a trace such as {_SHAPE}")
    *pieces, ending = _OBSERVATION.split(problem.response.strip())
    steps = [Step(turn, observation) for turn, observation in zip(pieces[::2], pieces[1::2], strict=True)]
    calls_run = all(grammar.requested_code(s.turn) is not None and s.turn.count(CODE_END) == 1 for s in steps)
    if not (calls_run and grammar.is_well_formed(" ".join([*(s.turn.partition(CODE)[0] for s in steps), ending]))):
        raise DataError(f"the `response` would be scored as ill-formed. Write it as {_SHAPE}")
    marks = sum(step.observation.count(IMAGE_MARK) for step in steps)
    if marks != len(problem.response_images):
        raise DataError(
            f"the `response` shows {marks} {IMAGE_MARK} inside {OUTPUT}, but `response_images` holds "
            f"{len(problem.response_images)}. Give one image for each mark"
        )
    return steps, ending
