# SPDX-License-Identifier: Apache-2.0
"""Turns a written trace into the tokens that the episode loop would have given it. The cold start calls it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from PIL.Image import Image

from taco_reward.credit import Segment
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.dialects.thyme import Thyme
from taco_reward.episode.protocols import Dialect, Result
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.tokens import grammar
from taco_reward.tokens.codec import Codec, Observation, Prompt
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
    turns = [*(step.turn for step in steps), grammar.as_ended(ending, codec.thought)]
    turns[0] = grammar.as_written(turns[0], codec.thought)
    return encode_turns(codec, Thyme(codec), codec.prompt(problem), turns, [[step.observation] for step in steps])


def encode_turns(
    codec: Codec, dialect: Dialect, prompt: Prompt, turns: Sequence[str], outputs: Sequence[Sequence[str]]
) -> Trajectory:
    """`turns` are in `dialect`. `outputs` has a text for each call of each turn but the last, with its image marks."""
    trajectory, images, rest = Trajectory(prompt), map(load_image, prompt.problem.response_images), ""
    for number, (turn, texts) in enumerate(zip(turns, outputs, strict=False), 1):
        if prompt.problem.last_call_only and number == len(outputs):
            trajectory.segments = [Segment.OTHER] * len(trajectory.segments)
        results = [Result(t.replace(IMAGE_MARK, ""), images=[*islice(images, t.count(IMAGE_MARK))]) for t in texts]
        parts, overshoot = dialect.observation(results), ""
        if turn.endswith(dialect.stop):
            token_ids = encode_turn(codec, rest + turn, parts[0] if isinstance(parts[0], str) else "")
            overshoot = codec.decode(token_ids).removeprefix(codec.decode(codec.text(rest + turn)))
        else:
            token_ids = [*codec.text(rest + turn), codec.end_id]
        code = codec.token_at(token_ids, len(codec.decode(codec.text(rest + turn[: dialect.calls(turn)[0].start]))))
        trajectory.write(token_ids[:code], Segment.POST if trajectory.token_ids else Segment.PRE)
        trajectory.write(token_ids[code:], Segment.CODE)
        trajectory.observe(observation := codec.observation(parts, overshoot))
        rest = observation.rest
    trajectory.write([*codec.text(rest + turns[-1]), codec.end_id], Segment.POST if outputs else Segment.PRE)
    return trajectory


def encode_turn(codec: Codec, turn: str, following: str = OUTPUT) -> list[int]:
    """A turn that ends in a stop string, as it is tokenised in front of the text that follows it."""
    token_ids, length = codec.text(turn + following), len(codec.decode(codec.text(turn)))  # a tokenizer may normalise
    return token_ids[: codec.token_at(token_ids, length - 1) + 1]


def encode_output(codec: Codec, text: str, images: Sequence[Image] = ()) -> Observation:
    """What code returned, in Thyme's format."""
    return codec.observation(Thyme(codec).observation([Result(text, images=list(images))]))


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
