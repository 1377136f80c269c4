# SPDX-License-Identifier: Apache-2.0
"""From benchmark files to the items to ask. All that a preset needs is checked here, before any model loads."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from taco_reward.answers import choices_for, unmatchable
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.errors import ConfigError, DataError
from taco_reward.evaluation.columns import Row
from taco_reward.evaluation.config import EvaluateConfig
from taco_reward.evaluation.presets import FUNCTION, PLAIN, PRESETS, Preset, named_preset, preset_for
from taco_reward.evaluation.records import Benchmark, Item, Plan
from taco_reward.evaluation.units import grouped
from taco_reward.prepare.sources import REJECTED
from taco_reward.tokens.checkpoint import saved_settings

Origin = tuple[Path, str]  # a file, and a data_source in it


class PlannedFiles(ProblemFiles):
    """Each row as the plan asks it."""

    def __init__(self, paths: Sequence[str | Path], plan: Plan, encoding: str | None = None) -> None:
        super().__init__(paths, encoding)
        self.asked = plan.asked()

    def __getitem__(self, position: int) -> Problem:
        problem = super().__getitem__(position)
        if position not in self.asked:
            return problem
        benchmark, item = self.asked[position]
        category = ", ".join(item.categories) or None
        if benchmark.preset == FUNCTION:  # which gets the row as training would give it
            return problem
        return replace(problem, data_source=benchmark.name, category=category, truth=item.truth, scorer=item.scorer)


def plays_tools(model: str, wanted: bool, max_calls: int) -> bool:
    """If not, the evaluation is tool-free. A model that was trained without calls keeps its prompt all the same."""
    return wanted and bool(max_calls or saved_settings(model, "taco").get("max_calls") == 0)


def make_plan(
    paths: Sequence[str | Path], config: EvaluateConfig, encoding: str | None = None, has_function: bool = False
) -> Plan:
    if has_function and (config.presets not in (None, PLAIN) or config.judge):
        raise ConfigError("A reward function marks every answer. Take it out, or evaluate.presets and the judge.")
    files = ProblemFiles(paths, encoding)
    for path, copies in grouped(paths, lambda path: Path(path).expanduser().resolve()).items():
        if len(copies) > 1:
            raise ConfigError(f"The benchmarks name {path} twice. Keep one.")
    origins = grouped(range(len(files)), lambda position: (files.file(position), files[position].data_source))
    presets = dict.fromkeys(origins, FUNCTION) if has_function else _choose_presets(list(origins), config.presets)

    benchmarks = []
    for name, parts in _name_benchmarks(presets).items():
        key = presets[parts[0]]
        preset, sources = PRESETS[key], [str(file) for file, _ in parts]
        with _advice(key):
            items = [_item(files, position, preset, config.judge) for part in parts for position in origins[part]]
            try:
                for metric in preset.metrics.values():
                    metric(items)
            except DataError as error:
                raise DataError(f"{sources[0]}: {error}.") from None
        chosen = _sample(items, config.limit)
        if all(item.left_out for item in chosen):
            raise DataError(
                f"{sources[0]}: no rule can match any truth of {name}, such as {chosen[0].truth!r:.60}. "
                "Give short answers, set evaluate.judge=true, or name a reward.custom_reward_function.path."
            )
        benchmarks.append(Benchmark(name=name, preset=key, files=sources, rows=len(items), items=chosen))
    return Plan(benchmarks=benchmarks, notes=list(_notes(benchmarks)))


def _choose_presets(origins: list[Origin], given: str | dict[str, str] | None) -> dict[Origin, str]:
    if isinstance(given, str):
        return dict.fromkeys(origins, named_preset(given))
    given = given or {}
    names = {name for file, source in origins for name in (source, file.stem)}
    if unknown := sorted(given.keys() - names):
        raise ConfigError(f"evaluate.presets: no data_source or file is named {unknown[0]!r}. Use {sorted(names)}.")
    by_file = grouped(origins, lambda origin: origin[0])

    def choose(file: Path, source: str) -> str:
        if name := given.get(source) or given.get(file.stem):
            return named_preset(name)
        return preset_for(source) or (preset_for(file.stem) if len(by_file[file]) == 1 else None) or PLAIN

    return {origin: choose(*origin) for origin in origins}


def _name_benchmarks(presets: dict[Origin, str]) -> dict[str, list[Origin]]:
    """By data_source. Two files that were both prepared from a test.tsv are still two benchmarks."""

    def name(origin: Origin) -> str:
        (file, source), key = origin, presets[origin]
        if (joined := PRESETS[key].joined_as) and list(presets.values()).count(key) > 1:
            return joined
        rivals = [other.stem for other, its_source in presets if its_source == source]
        if len(rivals) == 1:
            return source
        return f"{file.stem if rivals.count(file.stem) == 1 else file}: {source}"

    return grouped(presets, name)


@contextmanager
def _advice(key: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if key in (PLAIN, FUNCTION):
            raise
        raise DataError(
            f"{error} The preset {key} reads {PRESETS[key].source}, through `taco-reward prepare`. "
            f"To score this file without it, set evaluate.presets={PLAIN}."
        ) from None


def _item(files: ProblemFiles, position: int, preset: Preset, judge: bool) -> Item:
    problem = files[position]
    if preset is PRESETS[FUNCTION]:
        return preset.read(Row(problem, files.labels(position)))
    with files.blame(position):
        if problem.unusable:
            raise DataError(f"{problem.unusable}. Or score it with your own reward.custom_reward_function")
        item = preset.read(Row(problem, files.labels(position)))
        choices = choices_for(problem.question, item.truth, problem.choices)
        is_sentence = unmatchable(item.truth, choices) is not None and not preset.literal
    item.left_out = is_sentence and not judge
    if is_sentence and judge:
        item.scorer = "judge"
    elif preset is not PRESETS[PLAIN]:
        item.scorer = "within_5_percent" if preset.literal else "exact"
    else:
        item.scorer = "exact" if problem.scorer == "judge" and not judge else problem.scorer
    return item


def _sample(items: list[Item], limit: int | None) -> list[Item]:
    """The same for every model. Whole clusters, since a part of a group is easier to get all right."""
    clusters = list(grouped(items, lambda item: item.cluster).values())
    random.Random(0).shuffle(clusters)
    chosen: list[Item] = []
    while clusters and len(chosen) < (limit or len(items)):
        chosen += clusters.pop()
    return sorted(chosen, key=lambda item: item.index)


def _notes(benchmarks: list[Benchmark]) -> Iterator[str]:
    for benchmark in benchmarks:
        if len(benchmark.items) < benchmark.rows:
            yield f"{benchmark.name}: a sample of {len(benchmark.items)} of its {benchmark.rows} items."
    for file in dict.fromkeys(file for benchmark in benchmarks for file in benchmark.files):
        if (rejected := Path(file).with_suffix(REJECTED)).is_file():
            with rejected.open("rb") as lines:
                count = sum(1 for _ in lines)
            yield f"Rows that `prepare` set aside are in no figure here: {count}, in {rejected}."
