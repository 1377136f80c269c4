# SPDX-License-Identifier: Apache-2.0
"""The verifier's vocabulary: what it is given, and what it says. An episode's record holds the verdict."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field

from taco_reward.data.problem import Problem, Scorer, Visual
from taco_reward.tokens.coordinates import Extent

if TYPE_CHECKING:
    from taco_reward.episode.record import Episode


@dataclass(frozen=True)
class Sample:
    problem: Problem
    response: str
    extents: list[Extent] | None = None  # one for each image, or for the video. None follows `coordinates`
    answer: str | None = None  # None reads it from the response
    well_formed: bool | None = None  # None judges the response's text. An episode knows better, from its tokens
    accuracy: float | None = None  # None lets the verifier mark the answer
    claims: "list[ScoredClaim] | None" = None  # the verifier fills these in for its terms, where it checks grounding
    tokens: int = 0  # in training: the response's length, observations included
    episode: "Episode | None" = None  # in training, if our loop played it


class Route(BaseModel):
    scorer: Scorer | Literal["function"]
    visual: Visual
    by: Literal["rules", "model"] = "rules"


class Claim(BaseModel):
    """A point or an event, as the response gave it."""

    kind: Literal["point", "event"]
    label: str
    x: float | None = None
    y: float | None = None
    image: int = 1
    t: float | None = None
    start: float | None = None
    end: float | None = None
    malformed: bool = False


Finding = Literal["hit", "repeat", "miss", "absent", "false", "malformed", "vague", "outside", "past_cap"]


class ScoredClaim(Claim):
    score: float
    finding: Finding  # a repeat is a further hit on one object or event. It scores 1, and is left out of the mean
    bearing: float | None = Field(default=None, exclude_if=lambda bearing: bearing is None)  # of a weighed hit


class Verdict(BaseModel):
    """A term that was not computed is None: the gate was shut, its weight is 0, or there is nothing to point at."""

    reward: float
    accuracy: float
    grounding: float | None
    reasoning: float | None
    terms: dict[str, float] = Field(default={}, exclude_if=lambda terms: not terms)  # the user's own
    route: Route
    claims: list[ScoredClaim]
    ill_formed: bool = Field(default=False, exclude_if=lambda forfeited: not forfeited)  # so the reward is 0
