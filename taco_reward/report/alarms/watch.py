# SPDX-License-Identifier: Apache-2.0
"""Follows a run step by step, and keeps when each alarm was on."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Episode
from taco_reward.errors import DataError
from taco_reward.report.alarms.rules import ALARMS, FALLING, SOME_SIGNAL, Alarm
from taco_reward.report.alarms.signals import Tally, fewest_prompts

WINDOW_STEPS, WINDOW_PROMPTS = 5, 256  # a window is the fewest latest steps that have both

logger = logging.getLogger(__name__)


@dataclass
class Trip:
    alarm: Alarm
    first: int  # the first and the last step at which it was on
    last: int
    evidence: str  # at the first

    def __str__(self) -> str:
        return f"Alarm at step {self.first}: {self.alarm.title}. {self.evidence} {self.alarm.advice}"


class Watch:
    def __init__(self, filtered: bool = False) -> None:
        """`filtered` says that it sees only the groups with mixed results, as under DAPO's filter."""
        # Those get harder as the model learns, while their accuracy stays put. So does a1 when it is wrong on purpose.
        self._alarms = [alarm for alarm in ALARMS if not (filtered and alarm.name == "a1_sandbagging")]
        self.trips: dict[str, Trip] = {}
        self.states: dict[str, bool] = {}  # at the latest step, for the alarms that apply to this run
        self.ready = False  # whether a window has filled
        self._window: deque[Tally] = deque()
        self._best: dict[str, Tally] = {}

    def observe(self, step: int, episodes: Sequence[Episode]) -> Tally:
        """Take in a training step, and return its own tally."""
        self._window.append(tally := Tally.of(episodes))
        prompts = sum(each.prompts for each in self._window)
        while len(self._window) > WINDOW_STEPS and prompts - self._window[0].prompts >= WINDOW_PROMPTS:
            prompts -= self._window.popleft().prompts
        self.ready = len(self._window) >= WINDOW_STEPS and prompts >= WINDOW_PROMPTS
        now = Tally.total(self._window)
        for name in FALLING & now.counts.keys() if self.ready else ():
            self._best[name] = max(self._best.get(name, now), now, key=lambda window: _floor(window, name))
        if now.over("signal_rate", SOME_SIGNAL):
            self._best["signal_rate"] = now
        latest = [*self._endings(), now]
        for alarm in self._alarms:
            if now.counts[alarm.signal] or alarm.name in self.states:
                windows = latest if alarm.level else [now] * self.ready
                evidence = next(filter(None, (alarm.check(window, self._best) for window in windows)), None)
                self.states[alarm.name] = bool(evidence)
                if evidence:
                    self.trips.setdefault(alarm.name, Trip(alarm, step, step, evidence)).last = step
        return tally

    def can_tell(self, alarm: Alarm) -> bool:
        """Whether the run is long enough for the alarm to have tripped."""
        prompts = sum(tally.prompts for tally in self._window)
        return prompts >= fewest_prompts(alarm.level) if alarm.level else self.ready

    def _endings(self) -> Iterator[Tally]:
        """The window's last 1, 2, 4, … steps, so that healthy ones do not dilute a sudden failure."""
        steps = list(self._window)
        return (Tally.total(steps[-(2**n) :]) for n in range((len(steps) - 1).bit_length()))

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
