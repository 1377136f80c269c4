# SPDX-License-Identifier: Apache-2.0
"""The one record of an episode: the reward, the metrics and the log all read it."""

from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, Field

from taco_reward.credit import Outcome, Segment
from taco_reward.data.problem import Scorer, Turn, Visual
from taco_reward.tokens.grammar import Thought

PYTHON, UNKNOWN = "python", "unknown"  # names of tools. The second stands for any that does not exist


class Credit(BaseModel):
    """The mean advantage that the trainer gave to a span's tokens, times its channel's weight in the loss."""

    accuracy: float
    process: float | None = None  # None in a run with one channel, such as GRPO


class Span(BaseModel):
    """A run of response tokens in one segment."""

    segment: Segment
    tokens: int
    text: str
    credit: Credit | None = Field(default=None, exclude_if=lambda credit: credit is None)  # only in training


class Call(BaseModel):
    """A call that the loop took up, whether it worked or not."""

    code: str  # the Python, or else the call as the model wrote it
    stdout: str
    error: str | None
    images: int
    shown: bool  # False if the observation did not fit the token budget
    tool: str = Field(default=PYTHON, exclude_if=lambda tool: tool == PYTHON)
    arguments: dict[str, Any] | None = Field(default=None, exclude_if=lambda arguments: arguments is None)
    same_turn: bool = Field(default=False, exclude_if=lambda same: not same)  # as the call before it
    # Of a turn's later call: the number of that turn's code tokens before it. None if it counts with the one before.
    offset: int | None = Field(default=None, exclude_if=lambda offset: offset is None)

    @property
    def is_idle(self) -> bool:
        """It raised, or the model saw nothing come back."""
        return self.error is not None or not (self.shown and (self.images or self.stdout.strip()))


class Probe(BaseModel):
    text: str
    truncated: bool
    closing: bool = Field(default=False, exclude_if=lambda closing: not closing)  # the limit cut only its closing tag
    # Only in a likelihood probe, whose `text` is the ground truth: its probability, by the token.
    likelihood: float | None = Field(default=None, exclude_if=lambda likelihood: likelihood is None)
    # Its prompt's length, and how much of that the engine's prefix cache covered. None if the engine does not say.
    context_tokens: int | None = Field(default=None, exclude_if=lambda count: count is None)
    cached_tokens: int | None = Field(default=None, exclude_if=lambda count: count is None)

    @property
    def is_cut_off(self) -> bool:
        """The model was still writing its answer, so nobody knows whether that was right."""
        return self.truncated and not self.closing and self.likelihood is None


class Graded(BaseModel):
    """What a reward function gave, where 0 is wrong and 1 is right."""

    final: float
    probes: list[float | None]  # in order. None for one that gave no answer


class Score(BaseModel):
    """`final`, `a1` and `a2` are 1 for right, -1 for wrong and 0 for no answer; None if the probe was not taken."""

    final: int
    a1: int | None
    a2: int | None
    delta: int | float  # what the calls were worth
    # A gain across calls that were all idle. It is no part of `delta`, but opens the gates as that would.
    reasoning_gain: int | float = Field(default=0, exclude_if=lambda gain: not gain)
    outcome: Outcome
    reward: float
    between: list[int] = Field(default=[], exclude_if=lambda marks: not marks)
    graded: Graded | None = Field(default=None, exclude_if=lambda graded: graded is None)
    likelihoods: list[float] = Field(default=[], exclude_if=lambda likelihoods: not likelihoods)  # of the probes

    def probe_marks(self) -> list[int]:
        return [mark for mark in (self.a1, *self.between, self.a2) if mark is not None]

    def probe_scores(self) -> list[float | None]:
        """Of the probes that were taken, in order, as `credit.change` takes them."""
        if self.likelihoods:
            return [*self.likelihoods]
        return self.graded.probes if self.graded else [max(mark, 0) if mark else None for mark in self.probe_marks()]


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


class Reading(BaseModel):
    """The answers right after one observation, and after a control in its place."""

    real: str
    control: str
    gain: float  # the first one's score less the second's


class Audited(BaseModel):
    """What `taco-reward audit` adds to an episode."""

    score: float  # of the final answer alone
    prompt_tokens: int
    readings: list[Reading]


class Episode(BaseModel):
    format_version: Literal[1] = 1
    question: str
    history: list[Turn] = Field(default=[], exclude_if=lambda turns: not turns)  # the turns before the question
    truth: str
    choices: list[str] | None
    data_source: str
    category: str | None
    index: int
    spans: list[Span]
    calls: list[Call]
    answer: str
    well_formed: bool
    thought: Thought = Field(default="written", exclude_if=lambda thought: thought == "written")
    dialect: str | None = Field(default=None, exclude_if=lambda name: name is None)  # if not Thyme's or the plain one
    a1: Probe | None
    a2: Probe | None
    between: list[Probe] = Field(default=[], exclude_if=lambda probes: not probes)  # only in stored logs
    score: Score | None = None  # TACO's
    verdict: Verdict | None = Field(default=None, exclude_if=lambda verdict: verdict is None)  # Argos's
    terms: dict[str, float] = Field(default={}, exclude_if=lambda terms: not terms)  # added to the reward, weighted
    seconds: float | None = Field(default=None, exclude_if=lambda seconds: seconds is None)  # to play it, under verl
    audit: Audited | None = Field(default=None, exclude_if=lambda audit: audit is None)
    step: int | None = None
    group: str | None = None
    image_files: list[str] = []  # the prompt's images, then the crops; relative to the log's folder
    drawings: int = Field(default=0, exclude_if=lambda count: not count)  # the last files show Argos's points

    @property
    def reward(self) -> float:
        """What the trainer is given."""
        outcome = self.score or self.verdict
        return (outcome.reward if outcome else 0) + sum(self.terms.values())

    @property
    def is_right(self) -> bool:
        """A reward function can grade the verifier's accuracy, which then counts from the default gate."""
        return self.score.final == 1 if self.score else bool(self.verdict and self.verdict.accuracy >= 0.5)

    @property
    def num_turns(self) -> int:
        """As verl counts them: the prompt, the response, and two more for each turn with calls."""
        return 2 + 2 * len(self.rounds())

    def segments(self) -> list[int]:
        """The segment id of every response token."""
        return [int(span.segment) for span in self.spans for _ in range(span.tokens)]

    def rounds(self) -> list[list[Call]]:
        """The calls of each turn. Each such list has one span of code."""
        starts = [n for n, call in enumerate(self.calls) if not call.same_turn]
        return [self.calls[start:stop] for start, stop in pairwise([*starts, len(self.calls)])]

    def probes(self) -> list[Probe]:
        """Those that were taken, in order."""
        return [probe for probe in (self.a1, *self.between, self.a2) if probe]

    def probe_answers(self) -> set[str]:
        """What the probes have decoded, for a scorer to mark."""
        return {probe.text for probe in self.probes() if probe.likelihood is None}

    def response(self) -> str:
        """All that the model wrote."""
        return "".join(span.text for span in self.spans if span.segment != Segment.OTHER)
