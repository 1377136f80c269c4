# SPDX-License-Identifier: Apache-2.0
"""The summary that `taco-reward prepare` prints, and the side file of the rows that it left out."""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from taco_reward.data.cells import Numeral
from taco_reward.prepare.records import Record

EXAMPLES_SHOWN = 3
COLUMNS_SHOWN = 30


@dataclass
class Finding:
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, example: str) -> None:
        self.count += 1
        self.examples += [example][: EXAMPLES_SHOWN - len(self.examples)]


@dataclass
class Report:
    out: Path
    rejected: Path
    layouts: Counter[str] = field(default_factory=Counter)  # of the rows written
    other_columns: set[str] = field(default_factory=set)
    bad: Finding = field(default_factory=Finding)
    too_long: Finding = field(default_factory=Finding)
    unmatchable: Finding = field(default_factory=Finding)
    other_format: Finding = field(default_factory=Finding)
    last_call_only: int = 0
    longest: int = 0

    @property
    def written(self) -> int:
        return self.layouts.total()

    def lines(self) -> Iterator[str]:
        read = self.written + self.bad.count + self.too_long.count
        yield f"Wrote {self.written} of {read} rows to {self.out} (layout: {', '.join(self.layouts)})."
        if self.other_columns:
            names = sorted(self.other_columns)[:COLUMNS_SHOWN]
            yield f"Columns that the model will not see: {', '.join(map(repr, names))}."
        if self.longest:
            yield f"The longest prompt takes {self.longest} tokens."
        if self.last_call_only:
            yield (
                f"Traces that teach only their last call, as Thyme trains them: {self.last_call_only}. "
                "To teach every call, give --map last_call_only="
            )
        for finding, heading in (
            (self.bad, f"Bad rows, left out and written to {self.rejected}"),
            (self.too_long, f"Prompts too long, left out and written to {self.rejected}"),
            (self.unmatchable, "Answers that no rule can match, kept (TACO's RL leaves them out; Argos asks a judge)"),
            (self.other_format, "Questions that may ask for another format than <answer>, kept (reword them)"),
        ):
            if finding.count:
                yield f"{heading}: {finding.count}"
                yield from (f"  {example}" for example in finding.examples)


def rejected_line(file: str, record: Record, cause: str) -> str:
    """The whole row with one key more, so that the corrected file can be prepared in its turn."""
    row = record.content if isinstance(record.content, Mapping) else {"raw": record.content}
    note = {"rejected": {"file": file, "place": record.place, "cause": cause}}
    return json.dumps(_with_numbers({**note, **row, **note}), default=_as_text) + "\n"


def _with_numbers(value: Any) -> Any:
    """In quotes, an answer that was set aside as a possible position would pass for an option's text."""
    if isinstance(value, dict):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_with_numbers, value)]
    return json.loads(value) if isinstance(value, Numeral) else value


def _as_text(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
