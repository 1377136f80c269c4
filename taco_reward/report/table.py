# SPDX-License-Identifier: Apache-2.0
"""Models × benchmarks. It finds which evaluations are seeds of one model, and never averages unlike things."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from taco_reward.errors import ConfigError
from taco_reward.evaluation.units import grouped
from taco_reward.report.evaluations import Evaluation, Scored
from taco_reward.report.runs import Run, distinct_endings
from taco_reward.report.setups import Setup, differing
from taco_reward.utils.intervals import mean_and_margin

AVERAGE = "average"
# Only with the word itself: an `s100` could as well be a step. Seed-7B and Seed-1.5 are models.
_SEED = re.compile(r"[-_., ]*(?<![a-z])seed[-_= ]?\d+(?![a-z\d]|\.\d)[-_., ]*", re.IGNORECASE)
_GENERATED = re.compile(r"\w+-(?:[0-9a-f]{12}|\d{8}-\d{6}-\d{6})")  # the name of a folder that nobody chose
Seed = list[Evaluation]  # the evaluations of one seed, which may each have other benchmarks


@dataclass(frozen=True)
class Cell:
    mean: float
    margin: float | None  # half of the 95% interval over the seeds. None with one seed
    seeds: int
    partial: bool  # some item has no result


@dataclass
class Row:
    name: str
    evaluations: list[Evaluation]
    cells: list[Cell | None] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def setup(self) -> Setup | None:
        return self.evaluations[0].setup

    @property
    def seeds(self) -> str:
        counts = [cell.seeds for cell in self.cells if cell] or [0]
        return str(max(counts)) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]

    def notes(self) -> Iterator[str]:
        cells = [cell for row in self.rows for cell in row.cells if cell]
        if any(cell.seeds > 1 for cell in cells):
            yield "Scores in %: the mean over seeds ± half of its 95% interval (Student's t). One seed has none."
        else:
            yield "Scores in %. Each is of one seed, so it has no interval over seeds."
        if any(cell.partial for cell in cells):
            yield "† Some items have no result, and the score is that of the others."
        yield from (f"{row.name}: {note}" for row in self.rows for note in row.notes)


def make_table(runs: Sequence[Run]) -> Table:
    rows = _rows([(run.label, run.evaluation) for run in runs if run.evaluation])
    benchmarks = {_key(it): it for row in rows for each in row.evaluations for it in each.benchmarks.values()}
    for row in rows:
        seeds, repeats = _seeds(row), set[str]()
        scores = [[_score(seed, key, repeats) for key in benchmarks] for seed in seeds]
        if len(benchmarks) > 1:  # of a seed that has them all, or models would be averaged over different benchmarks
            for seed in scores:
                known = [cell for cell in seed if cell]
                seed.append(_mean_of(known) if len(known) == len(seed) else None)
        row.cells = [_over_seeds([cell for cell in column if cell]) for column in zip(*scores, strict=True)]
        row.notes += [f"{name} repeats another evaluation, so it is no further seed." for name in sorted(repeats)]
    _note_settings(rows)
    return Table(_titles(list(benchmarks.values())) + ([AVERAGE] if len(benchmarks) > 1 else []), rows)


def _rows(labelled: Sequence[tuple[str | None, Evaluation]]) -> list[Row]:
    rows: list[Row] = []
    for label, evaluation in labelled:
        if label:
            joined = [row for row in rows if row.name == label]
            for row in joined:
                _check_alike(label, row.evaluations[0], evaluation)
        else:
            joined = [row for row in rows if not row.name and any(_akin(it, evaluation) for it in row.evaluations)]
        if not joined:
            rows.append(Row(label or "", [evaluation]))
            continue
        joined[0].evaluations += [*(it for row in joined[1:] for it in row.evaluations), evaluation]
        rows = [row for row in rows if not any(row is other for other in joined[1:])]
    _name(rows)
    return rows


def _unlike(first: Evaluation, second: Evaluation) -> list[tuple[str, list[str | None]]]:
    setups = [first.setup, second.setup] if first.setup and second.setup else []
    return [row for row in differing(setups) if row[0] != "seed"]


def _check_alike(label: str, first: Evaluation, second: Evaluation) -> None:
    if unlike := _unlike(first, second):
        raise ConfigError(
            f"{first.name} and {second.name} are both named {label}, but they differ in {unlike[0][0]}, so they are "
            "not seeds of one thing. Give each its own name."
        )


def _akin(first: Evaluation, second: Evaluation) -> bool:
    """The same settings, and either the same model or paths that differ only in the number of a seed."""
    if _unlike(first, second):
        return False
    paths = [[str(it.log.folder) for it in (first, second)]]
    if first.setup and second.setup:
        if first.setup.has_model_of(second.setup):
            return True
        paths.append([first.setup.model, second.setup.model])
    return any(one != other and _without_seed(one) == _without_seed(other) for one, other in paths)


def _without_seed(path: str) -> str:
    parts = [_SEED.sub("-", part).strip("-") if _SEED.search(part) else part for part in path.split("/")]
    return "/".join(part for n, part in enumerate(parts) if part or n == 0)


def _name(rows: Sequence[Row]) -> None:
    """By the folder if a user chose one name for all the row's evaluations, and otherwise by the model."""
    unnamed, paths = [row for row in rows if not row.name], []
    for row in unnamed:
        first = row.evaluations[0]
        folders = {_without_seed(str(it.log.folder.parent)) for it in row.evaluations}
        if first.setup and (len(folders) > 1 or _GENERATED.fullmatch(first.log.folder.parent.name)):
            paths.append(_without_seed(first.setup.checkpoint))
        else:
            paths.append(min(folders))
    for row, name in zip(unnamed, distinct_endings(paths), strict=True):
        row.name = name
    for namesakes in grouped(rows, lambda row: row.name).values():
        plain = min(namesakes, key=lambda row: bool(row.setup and row.setup.has_tools_off))
        others = [row for row in namesakes if row is not plain]
        details = [next(iter(_changes(plain, row)), "") for row in others]
        for row, detail in zip(others, details, strict=True):
            row.name += f" ({detail if detail and details.count(detail) == 1 else row.evaluations[0].name})"


def _changes(first: Row, second: Row) -> list[str]:
    unlike = _unlike(first.evaluations[0], second.evaluations[0])
    return [f"{name}={it or 'null'}" if len(it or "") <= 40 else f"another {name}" for name, (_, it) in unlike]


def _seeds(row: Row) -> list[Seed]:
    """Each checkpoint is one. Where there is only one checkpoint, the seeds are those of its samples."""
    seeds: list[Seed] = []
    for evaluation in row.evaluations:
        setup = evaluation.setup
        same = [seed for seed in seeds if setup and seed[0].setup and setup.has_model_of(seed[0].setup)]
        if same:
            same[0].append(evaluation)
        else:
            seeds.append([evaluation])
    if len(seeds) == 1:
        seeds = list(grouped(seeds[0], lambda evaluation: _sampling_seed(evaluation.setup)).values())
        if len(seeds) > 1:
            row.notes.append("its seeds are those of sampling from one checkpoint, and not of training.")
    return seeds


def _sampling_seed(setup: Setup | None) -> str | None:
    return setup.settings.get("seed") if setup else None


def _key(scored: Scored) -> tuple:
    """One name can stand for other items, as under evaluate.limit. Their order does not matter."""
    truths = Counter(str(item.truth) for item in scored.plan.items)
    return scored.plan.name, scored.plan.preset, frozenset(truths.items())


def _score(seed: Seed, key: tuple, repeats: set[str]) -> Cell | None:
    """The mean over a checkpoint's draws. Of evaluations that repeat one draw, the most complete counts."""
    found = [(it, it.benchmarks[key[0]]) for it in seed if key[0] in it.benchmarks]
    found = sorted((pair for pair in found if _key(pair[1]) == key), key=lambda pair: -pair[1].answered)
    cells = []
    for (_, scored), *others in grouped(found, lambda pair: _sampling_seed(pair[0].setup)).values():
        repeats.update(evaluation.name for evaluation, _ in others)
        if scored.result.score:
            cells.append(Cell(scored.result.score.accuracy, None, 1, scored.answered < len(scored.plan.items)))
    return _mean_of(cells) if cells else None


def _mean_of(cells: Sequence[Cell]) -> Cell:
    return Cell(fmean(cell.mean for cell in cells), None, 1, any(cell.partial for cell in cells))


def _over_seeds(cells: Sequence[Cell]) -> Cell | None:
    if len(cells) < 2:
        return cells[0] if cells else None
    return Cell(*mean_and_margin([cell.mean for cell in cells]), len(cells), any(cell.partial for cell in cells))


def _titles(benchmarks: Sequence[Scored]) -> list[str]:
    titles = []
    for plan in (scored.plan for scored in benchmarks):
        rivals = [scored.plan for scored in benchmarks if scored.plan.name == plan.name]
        details = []
        if len({rival.preset for rival in rivals}) > 1:
            details.append(f"scored as {plan.preset}")
        if len(plan.items) < plan.rows or len({len(rival.items) for rival in rivals}) > 1:
            details.append(f"{len(plan.items)} items")
        titles.append(f"{plan.name} ({', '.join(details)})" if details else plan.name)
    return [it if titles.count(it) == 1 else f"{it} (set {titles[: n + 1].count(it)})" for n, it in enumerate(titles)]


def _note_settings(rows: Sequence[Row]) -> None:
    """Or a model with its tools off would pass for a worse model."""
    known = [row for row in rows if row.setup]
    for row in known[1:]:
        said = _changes(known[0], row)
        if said:
            row.notes.append(f"unlike {known[0].name}, it was evaluated with {', '.join(said)}.")
