# SPDX-License-Identifier: Apache-2.0
"""Asks for the answer right after each observation, and again after a control in its place.

The control has the observation's shape and none of its content. A model that answers alike after both has not read it.
"""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from random import Random
from string import ascii_lowercase, ascii_uppercase, digits

from PIL.Image import Image

from taco_reward.credit import Segment
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Policy, Request
from taco_reward.episode.probes import ask_for_answer, take_probe
from taco_reward.episode.protocols import Result
from taco_reward.episode.record import Call, Episode, Probe
from taco_reward.episode.trajectory import Trajectory
from taco_reward.tokens.codec import Codec, Encoded, Observation
from taco_reward.utils.retry import retry


@dataclass(frozen=True)
class _Turn:
    """Of the model's, with calls."""

    context: Encoded  # up to its observation
    texts: list[str]  # of the turns so far
    calls: list[Call]
    observation: Observation


async def answers_after(
    runner: EpisodeRunner, policy: Policy, episode: Episode, trajectory: Trajectory, rng: Random
) -> list[tuple[Probe, Probe]]:
    """For each turn whose calls showed something: the answer after that, and after its control."""
    pairs = []
    for turn in _turns(runner, episode, trajectory):
        if all(call.is_idle for call in turn.calls):
            continue
        views = iter(turn.observation.views)
        real = [Result(call.stdout, call.error, [next(views) for _ in range(call.images)]) for call in turn.calls]
        controls = [control_for(runner.codec, result, trajectory.prompt.originals, rng) for result in real]
        pairs.append((await _answer(runner, policy, turn, real), await _answer(runner, policy, turn, controls)))
    return pairs


def control_for(codec: Codec, result: Result, originals: Sequence[Image], rng: Random) -> Result:
    """Random patches for its pictures. If it has none, other digits and letters for its text."""
    if result.images:
        # A text-only question has no picture to take a patch of, so a plot gives way to a patch of itself.
        return replace(result, images=[_patch(rng.choice(originals or [it]), it.size, rng) for it in result.images])
    scrambled = codec.text("".join(_other(character, rng) for character in result.stdout))
    return replace(result, stdout=codec.decode(scrambled[: len(codec.text(result.stdout))]))  # so that it fits too


def _patch(original: Image, size: tuple[int, int], rng: Random) -> Image:
    """At most half as wide and high as the original, or an enlarged crop's control would show everything."""
    scale = min(1, original.width / 2 / size[0], original.height / 2 / size[1])
    width, height = size[0] * scale, size[1] * scale
    left, top = rng.uniform(0, original.width - width), rng.uniform(0, original.height - height)
    return original.resize(size, box=(left, top, left + width, top + height))


def _other(character: str, rng: Random) -> str:
    if not character.isalnum():
        return character
    kind = digits if character.isdigit() else ascii_uppercase if character.isupper() else ascii_lowercase
    return rng.choice(kind.replace(character, ""))


def _turns(runner: EpisodeRunner, episode: Episode, trajectory: Trajectory) -> Iterator[_Turn]:
    codec, prompt = runner.codec, trajectory.prompt
    runs = groupby(range(len(trajectory.segments)), key=lambda n: trajectory.segments[n] != Segment.OTHER)
    written = [list(positions) for is_written, positions in runs if is_written]
    texts: list[str] = []
    views = list(prompt.views)
    for positions, calls, observation in zip(written, episode.rounds(), trajectory.observations, strict=False):
        start, end = positions[0], positions[-1] + 1
        texts.append(codec.decode(codec.without_end(trajectory.token_ids[start:end])))
        yield _Turn(Encoded(prompt.token_ids + trajectory.token_ids[:end], [*views]), [*texts], calls, observation)
        views += observation.views


async def _answer(runner: EpisodeRunner, policy: Policy, turn: _Turn, results: Sequence[Result]) -> Probe:
    codec, dialect, config = runner.codec, runner.dialect, runner.config
    shown = await asyncio.to_thread(codec.observation, dialect.observation(results), turn.observation.begun)
    _, cue = dialect.probe([*turn.texts, ""], None)
    forced, rest = ask_for_answer(codec, codec.text(shown.rest), len(shown.rest), cue)
    token_ids, views = turn.context.token_ids + shown.token_ids + forced, turn.context.views + shown.views
    request = Request(token_ids, views, config.probe_max_tokens, (dialect.answer_end,), GREEDY)
    return await retry(lambda: take_probe(policy.generate, codec, request, rest), config.max_retries)
