# SPDX-License-Identifier: Apache-2.0
"""Reads the runs once, and writes the page and the tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from taco_reward.data.writing import replacing
from taco_reward.errors import ConfigError, DataError
from taco_reward.report.filling import encode
from taco_reward.report.page import render
from taco_reward.report.paired import Comparison, compare
from taco_reward.report.runs import Run, find_runs
from taco_reward.report.sampling import Choice, Sampler
from taco_reward.report.table import Table, make_table
from taco_reward.report.table_formats import FORMATS, as_lines

MAX_BYTES = 19_000_000  # of which Plotly's script takes about 5 million
MAX_RUNS = 50  # their curves alone could otherwise fill the page
PAGES = (".html", ".htm")
EVERYTHING = Choice()


@dataclass(frozen=True)
class Report:
    runs: list[Run]
    comparisons: list[Comparison]  # each evaluation against the first. Only a page has them
    table: Table

    def lines(self) -> Iterator[str]:
        """For a terminal."""
        for run in self.runs:
            setup = run.evaluation and run.evaluation.setup
            yield f"{run.name}: {run.episodes:,} episodes" + (f" of {setup.checkpoint}" if setup else "")
            yield from (f"  {trip}" for trip in run.watch.trips.values())
        for comparison in self.comparisons:
            yield f"{comparison.after.name} against {comparison.before.name}:"
            yield from (f"  {row}" for row in (*comparison.caveats(), *comparison.rows(), *comparison.notes))
        if self.table.rows:
            yield from ("", *as_lines(self.table), "")


def write_report(
    folders: Sequence[Path | str], *outs: Path, choice: Choice = EVERYTHING, max_bytes: int = MAX_BYTES
) -> Report:
    """Each folder is a trainer's, a quickstart's or an evaluation's. Each file appears whole or not at all."""
    runs = find_runs(folders)
    _check(runs, outs)
    has_page = any(out.suffix.lower() in PAGES for out in outs)
    sampler = Sampler(max_bytes if has_page else 0, choice)
    try:
        for number, run in enumerate(runs):
            run.read(sampler, number)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None
    if str(choice) and not sampler.chosen_groups:
        steps = [run.last_step for run in runs if run.last_step is not None]
        logged = f" The last logged step is {max(steps)}." if steps else ""
        raise ConfigError(f"No episode matches {choice}.{logged} Choose others.")
    evaluations = [run.evaluation for run in runs if run.evaluation and has_page]
    report = Report(runs, [compare(evaluations[0], other) for other in evaluations[1:]], make_table(runs))
    for out in outs:
        if out.suffix.lower() in PAGES:
            content = render(runs, sampler, report.comparisons, report.table, max_bytes)
        else:
            content = encode(FORMATS[out.suffix.lower()](report.table))
        try:
            with replacing(out.expanduser()) as draft:
                draft.write_bytes(content)
        except OSError as error:
            raise ConfigError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    return report


def _check(runs: Sequence[Run], outs: Sequence[Path]) -> None:
    for out in outs:
        suffix = out.suffix.lower()
        if suffix not in (*PAGES, *FORMATS):
            raise ConfigError(
                f"--out is {out}. Name a file that ends in .html or, for the table, {', '.join(FORMATS)}."
            )
        if suffix in PAGES and len(runs) > MAX_RUNS:
            raise ConfigError(f"A page holds up to {MAX_RUNS} runs, not {len(runs)}. Split them over several.")
        if suffix in FORMATS and not any(run.is_evaluation for run in runs):
            raise ConfigError(f"--out {out} is a table of evaluations. Give the folders of `taco-reward evaluate`.")
