# SPDX-License-Identifier: Apache-2.0
"""What a verdict is given on: the `Sample` that the verifier and each reward term are shown."""

from dataclasses import dataclass

from taco_reward.data.problem import Problem
from taco_reward.episode.record import Episode, ScoredClaim
from taco_reward.tokens.coordinates import Extent


@dataclass(frozen=True)
class Sample:
    problem: Problem
    response: str
    extents: list[Extent] | None = None  # one for each image, or for the video. None follows `coordinates`
    answer: str | None = None  # None reads it from the response
    well_formed: bool | None = None  # None judges the response's text. An episode knows better, from its tokens
    accuracy: float | None = None  # None lets the verifier mark the answer
    claims: list[ScoredClaim] | None = None  # the verifier fills these in for its terms, where it checks grounding
    tokens: int = 0  # of a played response: its length, observations included
    episode: Episode | None = None  # if our loop played it
