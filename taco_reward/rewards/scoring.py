# SPDX-License-Identifier: Apache-2.0
"""`score_episode`, the one way from a played episode to its reward. Training, evaluation and `ask` share it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from taco_reward.data.problem import Problem
from taco_reward.episode.record import Episode, Route, Verdict
from taco_reward.episode.terms import Terms
from taco_reward.episode.verdict import Sample
from taco_reward.rewards.config import ArgosScoring, TacoScoring
from taco_reward.rewards.dapr import Scorer, score_by_function
from taco_reward.rewards.functions import RewardFunction, require_verls_scorer, verls_scorers
from taco_reward.rewards.verified import prose_sample, with_verdict
from taco_reward.tokens.coordinates import Extent
from taco_reward.tokens.grammar import final_answer
from taco_reward.utils.settings import TermConfig
from taco_reward.utils.time_limit import TimeLimit
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.layout import RewardConfig
from taco_reward.verifier.routing import hint_for, route_by_rules
from taco_reward.verifier.scenes import open_scene
from taco_reward.verifier.verifier import Verifier

Config = TypeVar("Config", TacoScoring, ArgosScoring)
Function = Callable[..., Any]  # a reward function in verl's form
Extras = dict[str, Any]  # all that it returned, if that was a dict


def route_of(problem: Problem, config: VerifierConfig, has_function: bool) -> Route:
    """Before a run, to learn which teachers it needs. This decodes the problem's media."""
    return route_by_rules(problem, open_scene(problem), hint_for(problem, config.hints), has_function)


class EpisodeScorer(ABC, Generic[Config]):
    """`function` is the user's own. `verls` stands for verl's scorers, as a trainer may have set them up.

    `terms` are added to the reward beside the config's own. `open_verifier` gives a `Verifier`, or its like elsewhere.
    """

    section: ClassVar[str]  # of the config, for messages

    def __init__(
        self,
        config: Config,
        function: Function | None = None,
        verls: Function | None = None,
        terms: Mapping[str, TermConfig] | None = None,
        open_verifier: Callable[[RewardConfig], Any] = Verifier,
    ) -> None:
        self.config: Config = config
        self._limit = TimeLimit("the reward function", config.reward_timeout, f"{self.section}.reward_timeout")
        self.function: RewardFunction | None = None
        if function:
            self.function = self.grader(function)
        elif config.outcome == "verl":
            self.function = replace(self.grader(verls or verls_scorers()), is_verls=True)
        self._scored_by_verl: set[str] = set()
        verifier = config.verifier_in_use()
        self.verifier: Any = open_verifier(verifier) if verifier else None
        added = {**(terms or {}), **self._added_terms()}
        self.terms = Terms(added, f"{self.section}.terms", config.max_retries, self._limit)

    def grader(self, function: Function) -> RewardFunction:
        return RewardFunction(function, self.config.outcome_threshold, self.config.max_retries, limit=self._limit)

    def check(self, problem: Problem) -> None:
        """Raise `DataError` if verl's scorers are to mark it, and have none for it."""
        if self.function and self.function.is_verls:
            require_verls_scorer(problem, self._scored_by_verl)

    @property
    def needs_row(self) -> bool:
        """If not, it reads no more of a problem than the episode holds."""
        return bool(self.function or self.terms.weights or (self.verifier and self.config.outcome != "judge"))

    async def score_episode(
        self, episode: Episode, problem: Problem, extents: list[Extent] | None = None, text: str | None = None
    ) -> Extras:
        """Fill in all that `episode.reward` is made of. `extents` are the prompt's.

        `text` is what a reward function is shown: as in verl, the response and its observations.
        """
        if text is None:
            text = "".join(span.text for span in episode.spans)
        sample = replace(self.sample(episode, problem, extents), tokens=len(episode.segments()), episode=episode)
        sample, extras = await self._mark(episode, sample, text, num_turns=episode.num_turns)
        sample = replace(sample, answer=episode.answer, well_formed=episode.well_formed)
        episode.terms = await self.terms.weighted(sample)
        return extras

    @abstractmethod
    def sample(self, episode: Episode, problem: Problem, extents: list[Extent] | None) -> Sample:
        """What the verifier and the terms are shown of an episode."""

    @abstractmethod
    async def _mark(self, episode: Episode, sample: Sample, text: str, **added: Any) -> tuple[Sample, Extras]:
        """Give the episode its score or its verdict. The terms get the sample that comes back."""

    def _added_terms(self) -> Mapping[str, TermConfig]:
        return {}


class TacoScorer(EpisodeScorer[TacoScoring]):
    """DAPR's score, from the marks of the final answer and both probes."""

    section = "taco"

    @cached_property
    def _rules(self) -> Scorer:
        return Scorer(self.config, self.verifier.teachers.equivalent if self.config.outcome == "judge" else None)

    def sample(self, episode: Episode, problem: Problem, extents: list[Extent] | None) -> Sample:
        return prose_sample(episode, problem)

    async def _mark(self, episode: Episode, sample: Sample, text: str, **added: Any) -> tuple[Sample, Extras]:
        if self.function:
            episode.score, extras = await score_by_function(self.function, episode, sample.problem, text, **added)
            return sample, extras
        episode.score = await self._rules.score(episode)
        if self.config.outcome == "verifier":
            episode.verdict = await self.verifier.verify(sample)
            episode.score = with_verdict(episode.score, episode.verdict)
        return sample, {}

    def _added_terms(self) -> Mapping[str, TermConfig]:
        return self.config.terms


class ArgosScorer(EpisodeScorer[ArgosScoring]):
    """The verifier's verdict. A reward function gives it the accuracy term."""

    section = "argos"

    def sample(self, episode: Episode, problem: Problem, extents: list[Extent] | None) -> Sample:
        return Sample(problem, episode.response(), extents, well_formed=episode.well_formed)

    async def verify(self, sample: Sample) -> Verdict:
        """For a response that comes as text alone."""
        self.check(sample.problem)
        sample, _ = await self._graded(sample, sample.response, final_answer(sample.response), num_turns=2)
        return await self.verifier.verify(sample)

    async def _mark(self, episode: Episode, sample: Sample, text: str, **added: Any) -> tuple[Sample, Extras]:
        sample, extras = await self._graded(sample, text, episode.answer, **added)
        episode.verdict = await self.verifier.verify(sample)
        return sample, extras

    async def _graded(self, sample: Sample, text: str, answer: str, **added: Any) -> tuple[Sample, Extras]:
        if not self.function:
            return sample, {}
        grade = await self.function.grade(sample.problem, text, answer, **added)
        return replace(sample, accuracy=max(grade.score, 0)), grade.extras
