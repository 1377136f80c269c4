# SPDX-License-Identifier: Apache-2.0
"""Excel workbooks are read as their authors see them."""

from datetime import date, time

import pytest
from openpyxl import Workbook

from taco_reward.errors import DataError
from tests.data.preparing import convert


def read(folder, answer, form="General", second_sheet=("Notes",)):
    book = Workbook()
    for cells in (["My questions"], [], [None, "Image", " Question", "Answer", "added", "note"], []):
        book.active.append(cells)
    book.active.append([None, "a.png", "Q", answer, date(2024, 1, 2)])
    book.active["D5"].number_format = form
    book.create_sheet("More", 0).append(second_sheet)
    book.save(folder / "q.xlsx")
    return convert(folder, "q.xlsx", (folder / "q.xlsx").read_bytes())


@pytest.mark.parametrize(
    ("answer", "form", "ground_truth"),
    [
        (5.0, "General", "5"),
        (0.1 + 0.2, "General", "0.3"),
        (0.07, "0%", "7%"),
        (7, '0"%"', "7"),
        (7, "000", "007"),
        (1.5, "0.00", "1.50"),
        (1.234, "0.0", "1.234"),
        (True, "General", "TRUE"),
        (time(3, 5), "h:mm", "3:05"),
        (date(2024, 1, 31), "yyyy-mm-dd", "2024-01-31"),
    ],
)
def test_cell_reads_as_it_was_typed(tmp_path, answer, form, ground_truth):
    assert [problem.truth for problem in read(tmp_path, answer, form)] == [ground_truth]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((date(2024, 1, 2), "d-mmm"), "row 5: `answer` is stored as a date"),
        (("#DIV/0!",), "row 5: its `answer` is empty"),
        (("5", "General", ("question", "answer")), "several sheets.*More.*Sheet"),
    ],
)
def test_ambiguous_workbook_is_refused(tmp_path, arguments, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, *arguments)
