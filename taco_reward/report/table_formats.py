# SPDX-License-Identifier: Apache-2.0
"""The table as CSV, Markdown and LaTeX. A name is never read as a formula, markup or a command."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator

from pylatexenc.latexencode import unicode_to_latex

from taco_reward.evaluation.table import printable
from taco_reward.report.table import Cell, Table

_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # the \\ that ends the row above would take these
}


def figure(cell: Cell | None) -> str:
    if cell is None:
        return "–"
    margin = "" if cell.margin is None else f" ± {100 * cell.margin:.1f}"
    return f"{100 * cell.mean:.1f}{margin}{'†' if cell.partial else ''}"


def _grid(table: Table, text: Callable[[str], str]) -> list[list[str]]:
    rows = [[text(row.name), row.seeds, *(text(figure(cell)) for cell in row.cells)] for row in table.rows]
    return [["model", "seeds", *map(text, table.columns)], *rows]


def _aligned(grid: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return [[cell.rjust(widths[n]) if n else cell.ljust(widths[n]) for n, cell in enumerate(row)] for row in grid]


def as_lines(table: Table) -> Iterator[str]:
    """For a terminal."""
    yield from ("  ".join(row) for row in _aligned(_grid(table, printable)))
    yield from table.notes()


def as_markdown(table: Table) -> str:
    def text(name: str) -> str:
        # Only what would change the meaning, so that the source stays readable. GitHub links a bare address.
        return re.sub(r"[][\\`*<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(name))

    head, *rows = _aligned(_grid(table, text))
    rule = ["-" * (len(cell) - 1) + (":" if n else "-") for n, cell in enumerate(head)]
    lines = [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
    # At the start of a line, a name could begin a list.
    notes = [re.sub(r"^(\d*)([-+.)])", r"\1\\\2", text(note).strip()) for note in table.notes()]
    return "\n\n".join(["\n".join(lines), *notes]) + "\n"


def as_latex(table: Table) -> str:
    def text(name: str) -> str:
        escaped = "".join(_LATEX.get(character) or _symbol(character) for character in printable(name))
        return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # TeX sets two as a dash or a quotation mark

    head, *rows = (" & ".join(row) + r" \\" for row in _aligned(_grid(table, text)))
    notes = [f"% {printable(note)}" for note in (r"Needs \usepackage{booktabs}.", *table.notes())]
    start = rf"\begin{{tabular}}{{l{'c' * (len(table.columns) + 1)}}}"
    return "\n".join([*notes, start, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _symbol(character: str) -> str:
    """pdfLaTeX reads accented letters, but has Greek and signs such as ≥ only as mathematics."""
    command = re.fullmatch(r"\\ensuremath\{(.+)\}", unicode_to_latex(character, unknown_char_warning=False))
    return f"${command[1]}$" if command else character


def as_csv(table: Table) -> str:
    """A number in each cell, so four columns for each benchmark."""
    sheet = io.StringIO()
    writer = csv.writer(sheet, quoting=csv.QUOTE_NONNUMERIC)
    titles = [f"{name}{part}" for name in table.columns for part in ("", " low", " high", " seeds")]
    writer.writerow(["model", *map(_for_spreadsheet, titles), "notes"])
    for row in table.rows:
        partial = [name for name, cell in zip(table.columns, row.cells, strict=True) if cell and cell.partial]
        notes = [*row.notes, f"some items have no result in {', '.join(partial)}."] if partial else row.notes
        numbers = [number for cell in row.cells for number in _numbers(cell)]
        writer.writerow([_for_spreadsheet(row.name), *numbers, _for_spreadsheet(" ".join(notes))])
    text = sheet.getvalue()
    return text if text.isascii() else "\ufeff" + text  # without the mark, Excel takes UTF-8 for a legacy encoding


def _numbers(cell: Cell | None) -> list[float | None]:
    if cell is None:
        return [None, None, None, 0]
    ends = [None, None] if cell.margin is None else [cell.mean - cell.margin, cell.mean + cell.margin]
    return [*(None if share is None else round(100 * share, 2) for share in (cell.mean, *ends)), cell.seeds]


def _for_spreadsheet(name: str) -> str:
    """An apostrophe keeps a formula, a number or a date as text. In some locales, a cell begins at a semicolon too."""

    def guarded(cell: str) -> str:
        plain = unicodedata.normalize("NFKC", cell).strip(' "')
        is_text = not re.match(r"[-=+@]|(?:[.$]?\d[-+\d .,:/%e]*|true|false)$", plain, re.IGNORECASE)
        return cell if is_text else f"'{cell}"

    return ";".join(map(guarded, printable(name).split(";")))


FORMATS = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}
