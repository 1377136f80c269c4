# SPDX-License-Identifier: Apache-2.0
"""Follows a run step by step, and keeps when each alarm was on."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Episode
from taco_reward.errors import DataError
from taco_reward.report.alarms.rules import ALARMS, FALLING, SOME_SIGNAL, Alarm
from taco_reward.report.alarms.signals import Tally, fewest_prompts

WINDOW_STEPS, WINDOW_PROMPTS = 5, 256  # a window is the fewest latest steps that have both
MAX_SPELLS = 6  # that a message lists

logger = logging.getLogger(__name__)


def _steps(first: int, last: int) -> str:
    return f"step {first}" if first == last else f"steps {first}–{last}"


@dataclass
class Trip:
    alarm: Alarm
    spells: list[tuple[int, int]] = field(default_factory=list)  # the first and the last step of each time it was on
    evidence: str = ""  # when it was last on, with the steps that the figures are of
    is_on: bool = True

    @property
    def first(self) -> int:
        return self.spells[0][0]

    @property
    def when(self) -> str:
        ended = [_steps(*spell) for spell in (self.spells[:-1] if self.is_on else self.spells)]
        if len(ended) > MAX_SPELLS:
            ended = [*ended[:2], f"{len(ended) - 5} further times", *ended[-3:]]
        if not self.is_on:
            return f"off now; it was on at {', '.join(ended)}"
        return f"on since step {self.spells[-1][0]}" + (f"; earlier at {', '.join(ended)}" if ended else "")

    def __str__(self) -> str:
        return f"Alarm: {self.alarm.title}, {self.when}. {self.evidence} {self.alarm.advice}"


@dataclass(frozen=True)
class Reading:
    """The rate that an early alarm watches, while that alarm is off."""

    name: str
    rate: float
    level: float
    excuse: str | None  # why a rate above the level raises no alarm


class Watch:
    def __init__(self, filtered: bool = False) -> None:
        """`filtered` says that it sees only the groups with mixed results, as under DAPO's filter."""
        # Those get harder as the model learns, while their accuracy stays put. So does a1 when it is wrong on purpose.
        self._alarms = [alarm for alarm in ALARMS if not (filtered and alarm.name == "a1_sandbagging")]
        self.trips: dict[str, Trip] = {}
        self.states: dict[str, bool] = {}  # at the latest step, for the alarms that apply to this run
        self.ready = False  # whether a window has filled
        self._window: deque[Tally] = deque()
        self._steps: deque[int] = deque()  # the window's
        self._best: dict[str, Tally] = {}

    def observe(self, step: int, episodes: Sequence[Episode]) -> Tally:
        """Take in a training step, and return its own tally."""
        self._window.append(tally := Tally.of(episodes))
        self._steps.append(step)
        prompts = sum(each.prompts for each in self._window)
        while len(self._window) > WINDOW_STEPS and prompts - self._window[0].prompts >= WINDOW_PROMPTS:
            prompts -= self._window.popleft().prompts
            self._steps.popleft()
        self.ready = len(self._window) >= WINDOW_STEPS and prompts >= WINDOW_PROMPTS
        now = Tally.total(self._window)
        for name in FALLING & now.counts.keys() if self.ready else ():
            self._best[name] = max(self._best.get(name, now), now, key=lambda window: _floor(window, name))
        if now.over("signal_rate", SOME_SIGNAL):
            self._best["signal_rate"] = now
        whole = (self._steps[0], now)
        latest = [*self._endings(), whole]
        for alarm in self._alarms:
            if now.counts[alarm.signal] or alarm.name in self.states:
                windows = latest if alarm.level else [whole] * self.ready
                self._record(alarm, step, self._evidence(alarm, windows))
        return tally

    def _evidence(self, alarm: Alarm, windows: Sequence[tuple[int, Tally]]) -> str | None:
        for first, window in windows:
            if seen := alarm.check(window, self._best):
                return f"At {_steps(first, self._steps[-1])}: {seen}"
        return None

    def _record(self, alarm: Alarm, step: int, evidence: str | None) -> None:
        if evidence:
            trip = self.trips.setdefault(alarm.name, Trip(alarm))
            first = trip.spells.pop()[0] if self.states.get(alarm.name) else step
            trip.spells.append((first, step))
            trip.evidence = evidence
        self.states[alarm.name] = bool(evidence)
        if alarm.name in self.trips:
            self.trips[alarm.name].is_on = bool(evidence)

    @property
    def latest_steps(self) -> str:
        return _steps(self._steps[0], self._steps[-1])

    def readings(self) -> list[Reading]:
        """Over `latest_steps`. A quiet alarm does not mean that its rate is low, so the report gives the rate."""
        now, readings = Tally.total(self._window), []
        for alarm in self._alarms:
            rate = now.rate(alarm.gauge[0]) if alarm.gauge else None
            if not (rate and alarm.gauge and alarm.level) or self.states.get(alarm.name):
                continue
            excuse = None
            if alarm.name == "no_signal" and now.over(alarm.gauge[0], alarm.level):
                excuse = "at least half of them are right: the run has converged, and only harder data teaches it more"
            elif rate.value > alarm.level:
                excuse = "with so few prompts, chance could have put it there"
            readings.append(Reading(alarm.gauge[1], rate.value, alarm.level, excuse))
        return readings

    def quiet(self, can_tell: bool) -> list[Alarm]:
        """Those that have never tripped, and have no reading."""
        silent = [alarm for alarm in self._alarms if alarm.name in self.states and alarm.name not in self.trips]
        return [alarm for alarm in silent if not alarm.gauge and self.can_tell(alarm) == can_tell]

    def can_tell(self, alarm: Alarm) -> bool:
        """Whether the run is long enough for the alarm to have tripped."""
        prompts = sum(tally.prompts for tally in self._window)
        return prompts >= fewest_prompts(alarm.level) if alarm.level else self.ready

    def _endings(self) -> Iterator[tuple[int, Tally]]:
        """The window's last 1, 2, 4, … steps and the first of each, so that healthy ones hide no sudden failure."""
        steps = list(self._window)
        return ((self._steps[-(2**n)], Tally.total(steps[-(2**n) :])) for n in range((len(steps) - 1).bit_length()))

    def metrics(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        """`observe`, for a trainer: 1 for each alarm that is on and 0 for the rest, and a warning for a new one."""
        known = set(self.trips)
        self.observe(step, episodes)
        for name in self.trips.keys() - known:
            logger.warning("%s", self.trips[name])
        return {f"alarm/{name}": float(on) for name, on in self.states.items()}

    def recall(self, log: EpisodeLog) -> None:
        """Take in the steps that a resumed run has already played."""
        try:
            for step, episodes in log.steps("train"):
                self.observe(step, episodes)
        except (DataError, OSError) as error:  # no reason to stop training
            logger.warning("The alarms know only a part of this run's history: %s", error)


def _floor(window: Tally, name: str) -> float:
    """By its lower bound, or a lucky handful of episodes would hide every later fall."""
    rate = window.rate(name)
    return rate.bounds(2)[0] if rate else 0
