# SPDX-License-Identifier: Apache-2.0
"""Runs `taco-reward prepare`: reads, converts, checks and writes, with only a few rows in memory at a time."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from taco_reward.data.cells import is_blank, named_fields
from taco_reward.data.instructions import may_ask_for_format, without_tools
from taco_reward.data.layouts import verl_row
from taco_reward.data.problem import Problem
from taco_reward.data.writing import parquet_rows, replacing
from taco_reward.errors import ConfigError, DataError
from taco_reward.images import load_image
from taco_reward.prepare.projects import QUESTION_COLUMNS, VERL_LAYOUTS
from taco_reward.prepare.records import Record
from taco_reward.prepare.report import Finding, Report, rejected_line
from taco_reward.prepare.rows import Imported, import_row, mapped
from taco_reward.prepare.shared_images import SharedImages
from taco_reward.prepare.sources import REJECTED, Shard, Source, find_source

THREADS = min(8, os.cpu_count() or 1)  # decoding images is most of the work


@dataclass(frozen=True)
class Options:
    columns: Mapping[str, str] = field(default_factory=dict)  # field -> column
    media_root: Path | None = None
    split: str | None = None
    subset: str | None = None
    skip_bad: bool = False
    prompt_length: Callable[[Problem], int] | None = None
    max_prompt_length: int = 8192
    keep_prompts: bool = False
    encoding: str | None = None
    tolerance: str | None = None  # of each action that has none of its own


@dataclass(frozen=True)
class _Checked:
    imported: Imported
    row: dict[str, Any]
    length: int
    lost_tools: bool


def prepare(given: str, out: Path, options: Options) -> Report:
    """Write `out`, and beside it the rows left out, if any. A failure changes neither file."""
    out = out.expanduser()
    if out.suffix != ".parquet" or out.is_dir():
        raise ConfigError(f"--out {out}: name a file that ends in .parquet.")
    if options.media_root and not options.media_root.expanduser().is_dir():
        raise ConfigError(f"--media-root {options.media_root}: no such folder. Check the path.")
    report = Report(out, out.with_suffix(REJECTED))
    source = find_source(given, options.split, options.subset, [out, report.rejected])
    try:
        with replacing(report.rejected) as draft, parquet_rows(out) as add, draft.open("w") as side:
            with ThreadPoolExecutor(THREADS) as pool:
                for shard, record, outcome in _ahead(_submitted(source, options, pool), 2 * THREADS):
                    if cause := _settle(f"{shard.name}, {record.place}", outcome, options, report, add):
                        side.write(rejected_line(shard.name, record, cause))
            if not report.written:
                causes = [*report.bad.examples, *report.too_long.examples]
                raise DataError(f"No row can be used. {causes[0]}" if causes else f"{given} holds no rows. Add some.")
        if not (report.bad.count or report.too_long.count):
            report.rejected.unlink()
    except OSError as error:
        raise ConfigError(f"{out} cannot be written: {error}. Check the folder and the free space.") from None
    return report


def _settle(
    where: str, outcome: Future[_Checked], options: Options, report: Report, add: Callable[[dict[str, Any]], None]
) -> str | None:
    """Write the row, or give the cause for leaving it out."""
    try:
        checked = outcome.result()
        problem = checked.imported.problem
        no_rule = _no_rule(checked.imported, report)
    except DataError as error:
        cause = f"{str(error).rstrip('.')}."
        if not options.skip_bad:
            raise DataError(f"{where}: {cause} (--skip-bad sets such rows aside.)") from None
        report.bad.add(f"{where}: {cause}")
        return cause
    report.longest = max(report.longest, checked.length)
    if checked.length > options.max_prompt_length:  # training would stop at it
        cause = (
            f"the prompt takes {checked.length} tokens, and the limit is {options.max_prompt_length}. "
            "Raise --max-prompt-length or lower --max-pixels, here and in training."
        )
        report.too_long.add(f"{where}: {cause}")
        return cause
    if no_rule:
        no_rule.add(f"{where}: {problem.unusable or repr(problem.ground_truth)[:80]}")
    if may_ask_for_format(problem.question):
        report.other_format.add(f"{where}: …{problem.question[-100:]!r}")
    report.last_call_only += problem.last_call_only
    report.lost_tools += checked.lost_tools
    report.lost_format += bool(problem.raw_question and not options.keep_prompts)
    report.systems += checked.row["prompt"][0]["role"] == "system"
    report.conversations += bool(problem.history)
    report.agent_names.update(filter(None, [problem.agent_name]))
    if not problem.extra_info:
        checked.row["extra_info"]["index"] = report.written
    add(checked.row)
    report.layouts[checked.imported.layout] += 1
    report.other_columns.update(checked.imported.other_columns)
    return None


def _no_rule(imported: Imported, report: Report) -> Finding | None:
    """Where to count a row that the rule checker cannot mark. A plain answer that fits no option is a bad row."""
    try:
        return report.unmatchable if imported.problem.unmatchable() else None
    except DataError:
        if imported.problem.unusable or imported.layout in VERL_LAYOUTS:
            return report.own_reward
        raise


def _ahead(items: Iterator[Any], count: int) -> Iterator[Any]:
    """`items`, drawn `count` early so that the threads have work."""
    waiting: deque[Any] = deque()
    try:
        for item in items:
            waiting.append(item)
            if len(waiting) > count:
                yield waiting.popleft()
    except DataError:
        yield from waiting  # a bad row among these came first
        raise
    yield from waiting


def _submitted(
    source: Source, options: Options, pool: ThreadPoolExecutor
) -> Iterator[tuple[Shard, Record, Future[_Checked]]]:
    columns, unseen = options.columns, dict(options.columns)
    key_columns = [columns["question"]] if columns.get("question") else QUESTION_COLUMNS
    for shard in source.shards:
        root = options.media_root.expanduser().absolute() if options.media_root else shard.folder
        records = partial(shard.records, key_columns, options.encoding)
        with closing(SharedImages(partial(_image_cells, records, columns))) as shared:
            for record in records():
                try:
                    if record.flaw:
                        raise DataError(record.flaw)
                    row = named_fields({} if record.content is None else record.content, "the row")
                    if all(map(is_blank, row.values())):
                        continue
                    for name in mapped(row, unseen):
                        del unseen[name]
                    tolerance = columns.get("tolerance") or "tolerance"
                    if options.tolerance and is_blank(row.get(tolerance)):
                        row[tolerance] = options.tolerance
                    imported = import_row(row, columns, root, source.name, shared)
                    _refuse_decimal_comma(record, imported.problem)
                    outcome = pool.submit(_check, imported, options)
                except DataError as error:
                    outcome = Future()
                    outcome.set_exception(error)
                yield shard, record, outcome
    for name, column in unseen.items():
        raise DataError(f"--map {name}={column}: no row has that column. Check its name.")


def _refuse_decimal_comma(record: Record, problem: Problem) -> None:
    if (
        record.semicolons
        and not problem.choices
        and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}(?: ?[^\d,.].*)?", problem.truth)
    ):
        raise DataError(
            f"the answer {problem.truth} may have a decimal comma, but the checker would read thousands. "
            "Write 1.250 for a decimal, or 1250 for thousands"
        )


def _image_cells(records: Callable[[], Iterator[Record]], columns: Mapping[str, str]) -> Iterator[tuple[Any, Any]]:
    for record in records():
        with suppress(DataError):  # the main pass reports it
            row = named_fields(record.content, "the row")
            if not is_blank(image := row.get(columns.get("image", "image"))):
                yield row.get("index"), image


def _check(imported: Imported, options: Options) -> _Checked:
    problem, prompt_length = imported.problem, options.prompt_length
    if not options.keep_prompts:
        problem = replace(problem, system=without_tools(problem.system or "") or None)
    written = problem
    if options.keep_prompts and problem.raw_question:
        written = replace(problem, question=problem.raw_question, raw_question=None)
    row = verl_row(written, imported.labels)
    for image in problem.response_images:
        load_image(image)
    length = 0
    if prompt_length:
        length = prompt_length(problem)  # which decodes the media as well
    elif problem.video:
        from taco_reward.video import Video  # slow to import

        Video(problem.video)
    else:
        for image in problem.images:
            load_image(image)
    return _Checked(imported, row, length, problem.system != imported.problem.system)
