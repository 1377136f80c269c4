# SPDX-License-Identifier: Apache-2.0
"""Finds each run's log, and reads it once, a step at a time."""

import glob
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from statistics import fmean

from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.metrics import summarise, summarise_terms
from taco_reward.episode.record import Episode
from taco_reward.errors import DataError
from taco_reward.evaluation.records import PLAN
from taco_reward.evaluation.units import grouped
from taco_reward.report.alarms import Watch
from taco_reward.report.cards import Marked
from taco_reward.report.curves import Curve
from taco_reward.report.evaluations import Evaluation
from taco_reward.report.groups import groups_of, is_right, reward_of
from taco_reward.report.sampling import Sampler
from taco_reward.report.trainer_files import CONFIG, METRICS, read_metrics, read_settings
from taco_reward.verifier.metrics import summarise_verdicts

SPLITS = ("train", "val")
MAX_METRICS, MAX_SOURCES = 150, 40  # that have curves. The data names its sources, and a model can make up tools
BY_SOURCE = ("accuracy", "reward", "call_rate", "verifier/grounding")
_WATCHED = ("no_signal_rate", "unaided_accuracy", "needed_call_rate", "leak_rate")


@dataclass
class Run:
    """A training run, or an evaluation."""

    name: str
    log: EpisodeLog
    label: str | None = None  # the name that the user gave it, which its seeds share
    watch: Watch = field(default_factory=Watch)
    curves: dict[tuple[str, str, str | None], Curve] = field(default_factory=dict)  # by metric, split and data source
    sources: Counter[str] = field(default_factory=Counter)  # the episodes of each that has curves
    settings: dict[str, str] | None = None
    evaluation: Evaluation | None = None
    notes: list[str] = field(default_factory=list)  # what the page lacks
    episodes: int = 0
    groups: int = 0
    last_step: int | None = None
    written: datetime | None = None  # when the log last changed
    _metrics: set[str] = field(default_factory=set)

    @property
    def is_evaluation(self) -> bool:
        return (self.log.folder.parent / PLAN).is_file()

    def read(self, sampler: Sampler, number: int) -> None:
        """It offers its groups to the `sampler`, as the page's run of that `number`."""
        folder = self.log.folder
        growing = folder.glob("val-000000.jsonl")  # an evaluation appends to it
        changed = max(path.stat().st_mtime for path in (folder, *growing))
        self.written = datetime.fromtimestamp(changed, timezone.utc)
        if (folder / CONFIG).is_file():
            self.settings = read_settings(folder / CONFIG)
            if self.settings.get("algorithm.filter_groups.enable") == "true":
                self.watch = Watch(filtered=True)
                self._note("Its training curves count only the groups that the filter kept. Judge it by validation.")
        if self.is_evaluation:
            episodes = [episode for _, step in self.log.steps("val") for episode in step]
            self.evaluation = Evaluation.of(self.name, self.log, episodes)
            sampler.offer(number, "val", None, self._groups(episodes, self.evaluation.marks))
            return
        for split in SPLITS:
            for step, episodes in self.log.steps(split):
                self._read_step(split, step, episodes)
                sampler.offer(number, split, step, self._groups(episodes, {}))
                self.last_step = max(step, self.last_step or 0)
        self._read_verl_metrics()

    def _groups(self, episodes: Sequence[Episode], marks: Mapping[int, Sequence[float]]) -> list[list[Marked]]:
        """An evaluation's `marks` follow each benchmark's rule, which may differ from the logged score."""
        rows = {index: iter(row) for index, row in marks.items()}
        right = {id(it): is_right(it, next(rows[it.index]) if it.index in rows else None) for it in episodes}
        groups = groups_of(episodes)
        self.episodes, self.groups = self.episodes + len(episodes), self.groups + len(groups)
        return [[(episode, right[id(episode)]) for episode in group] for group in groups]

    def _read_step(self, split: str, step: int, episodes: Sequence[Episode]) -> None:
        rates = _rates(episodes)
        if split == "train":
            tally = self.watch.observe(step, episodes)
            rates |= {name: rate.value for name in _WATCHED if (rate := tally.rate(name))}
        for name, value in rates.items():
            if name in self._metrics or len(self._metrics) < MAX_METRICS:
                self._metrics.add(name)
                self._add(name, split, step, value)
            else:
                self._note(f"Only its first {MAX_METRICS} metrics have curves.")
        sources = grouped(episodes, lambda episode: episode.data_source)
        for source, members in sorted(sources.items(), key=lambda entry: -len(entry[1])):
            if source in self.sources or len(self.sources) < MAX_SOURCES:
                self.sources[source] += len(members)
                its_rates = rates if len(sources) == 1 else _rates(members)
                for name in its_rates.keys() & BY_SOURCE:
                    self._add(name, split, step, its_rates[name], source)
            else:
                self._note(f"Only its first {MAX_SOURCES} data sources have curves of their own.")

    def _read_verl_metrics(self) -> None:
        # An older run has them only if its own file logger wrote them there, as the quickstart's does.
        paths = [path for path in (self.log.folder / METRICS, self.log.folder.parent / METRICS) if path.is_file()]
        if not paths and self.last_step is not None:
            self._note(f"It has no episodes/{METRICS}, so no curves of response length, entropy, KL or gradient norm.")
        for name, values in read_metrics(paths[0]).items() if paths else ():
            # Steps past the log's end were taken back by a resumed run, or have ended since the log was read.
            for step in sorted(step for step in values if step <= (self.last_step or 0)):
                self._add(name, "train", step, values[step])

    def _add(self, metric: str, split: str, step: int, value: float, source: str | None = None) -> None:
        self.curves.setdefault((metric, split, source), Curve()).add(step, value)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _rates(episodes: Sequence[Episode]) -> dict[str, float]:
    rates = summarise(episodes) | summarise_terms(episodes)
    if not any(episode.score for episode in episodes):  # there is no tool, so no call rate
        rates = {name: value for name, value in rates.items() if name not in ("call_rate", "calls_per_episode")}
    verdicts = summarise_verdicts([episode.verdict for episode in episodes if episode.verdict])
    if "accuracy" in verdicts:
        rates.setdefault("accuracy", verdicts.pop("accuracy"))
    rates |= {f"verifier/{name}": value for name, value in verdicts.items()}
    if rewards := [reward for episode in episodes if (reward := reward_of(episode)) is not None]:
        rates["reward"] = fmean(rewards)
    return rates


def find_runs(arguments: Sequence[Path | str]) -> list[Run]:
    """A run that is named twice counts once."""
    found: dict[Path, tuple[Path, EpisodeLog, str | None]] = {}
    for label, path in (pair for argument in arguments for pair in _labelled(str(argument))):
        folder = Path(os.path.abspath(path))
        folder = folder.parent if folder.name == "episodes" and not (folder / "episodes").is_dir() else folder
        logs = [log for log in (EpisodeLog(folder), EpisodeLog(folder / "rl")) if log.folder.is_dir()]
        if not logs:
            problem = "has no episodes/ or rl/episodes/ in it" if folder.is_dir() else "is not a folder"
            raise DataError(
                f"{folder} {problem}. Give a run's trainer.default_local_dir, or the --out of a quickstart or an "
                "evaluation, once it has logged some episodes."
            )
        earlier = found.setdefault(logs[0].folder.resolve(), (folder, logs[0], label))
        if earlier[2] != label:
            raise DataError(f"{folder} is given both as {earlier[2] or 'itself'} and as {label or 'itself'}. Keep one.")
    endings = distinct_endings([str(folder) for folder, _, _ in found.values()])
    labels = [label for _, _, label in found.values()]
    runs = []
    for ending, (_, log, label) in zip(endings, found.values(), strict=True):
        is_shared = labels.count(label) > 1 or label in endings
        name = ending if label in (None, ending) else f"{label} ({ending})" if is_shared else label
        runs.append(Run(name or ending, log, label))
    return runs


def _labelled(argument: str) -> list[tuple[str | None, str]]:
    """`RUN` or `NAME=RUN`, where both may hold an `=`. It expands patterns, as no shell does after `NAME=`."""
    splits = [(argument[:at], argument[at + 1 :]) for at, character in enumerate(argument) if character == "="]
    for label, path in [("", argument), *splits]:
        path = os.path.expanduser(path)
        folders = [path] if os.path.isdir(path) else sorted(filter(os.path.isdir, glob.glob(path)))
        if folders:
            return [(label.strip() or None, folder) for folder in folders]
    is_named = splits and "/" not in splits[0][0]
    return [(None, os.path.expanduser(splits[0][1] if is_named else argument))]  # for the message


def distinct_endings(paths: Sequence[str]) -> list[str]:
    """The shortest ending of each path that no other has. A checkpoint's keeps the name of its run."""
    split = [Path(path).parts or (path,) for path in paths]

    def ending(parts: tuple[str, ...]) -> str:
        others = [other for other in split if other != parts]
        least = 2 if parts[-1].startswith("global_step_") else 1
        endings = (parts[-size:] for size in range(least, len(parts) + 1))
        return str(Path(*next((end for end in endings if all(it[-len(end) :] != end for it in others)), parts)))

    return [ending(parts) for parts in split]
