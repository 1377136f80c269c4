# SPDX-License-Identifier: Apache-2.0
"""Finds each run's log, and reads it once, a step at a time."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.metrics import summarise
from taco_reward.episode.record import Episode
from taco_reward.errors import DataError
from taco_reward.report.alarms import Watch
from taco_reward.report.sampling import Sampler
from taco_reward.verifier.metrics import summarise_verdicts

SPLITS = ("train", "val")
Curve = list[tuple[float, float]]  # a step and a value


@dataclass
class Run:
    name: str
    log: EpisodeLog
    sampler: Sampler
    watch: Watch = field(default_factory=Watch)
    curves: dict[tuple[str, str], Curve] = field(default_factory=lambda: defaultdict(list))  # by metric and split
    episodes: int = 0
    last_step: int | None = None

    def read(self) -> None:
        for split in SPLITS:
            for step, episodes in self.log.steps(split):
                rates = _rates(episodes)
                if split == "train":
                    tally = self.watch.observe(step, episodes)
                    rates = {name: total / tally.counts[name] for name, total in tally.sums.items()} | rates
                for name, value in rates.items():
                    self.curves[name, split].append((step, value))
                self.sampler.offer(split, step, episodes)
                self.episodes += len(episodes)
                self.last_step = max(step, self.last_step or 0)


def _rates(episodes: Sequence[Episode]) -> dict[str, float]:
    rates = summarise(episodes)
    if not any(episode.score for episode in episodes):  # there is no tool, so no call rate
        rates = {name: value for name, value in rates.items() if name == "ill_formed_rate"}
    return summarise_verdicts([episode.verdict for episode in episodes if episode.verdict]) | rates


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """A run that is named twice counts once."""
    found: dict[Path, tuple[Path, EpisodeLog]] = {}
    for folder in folders:
        folder = Path(os.path.abspath(folder.expanduser()))
        folder = folder.parent if folder.name == "episodes" and not (folder / "episodes").is_dir() else folder
        logs = [log for log in (EpisodeLog(folder), EpisodeLog(folder / "rl")) if log.folder.is_dir()]
        if not logs:
            problem = "has no episodes/ or rl/episodes/ in it" if folder.is_dir() else "is not a folder"
            raise DataError(
                f"{folder} {problem}. Give a run's trainer.default_local_dir or a quickstart's --out, "
                "once its first RL step has ended."
            )
        found.setdefault(logs[0].folder.resolve(), (folder, logs[0]))
    names = _names([folder for folder, _ in found.values()])
    return [Run(name, log, Sampler(len(found))) for name, (_, log) in zip(names, found.values(), strict=True)]


def _names(folders: Sequence[Path]) -> list[str]:
    """The shortest ending of each path that no other has."""

    def name(folder: Path) -> str:
        others = [other.parts for other in folders if other != folder]
        endings = (folder.parts[-size:] for size in range(1, len(folder.parts) + 1))
        return str(Path(*next(end for end in endings if all(other[-len(end) :] != end for other in others))))

    return [name(folder) for folder in folders]
