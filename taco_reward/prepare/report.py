# SPDX-License-Identifier: Apache-2.0
"""The summary that `taco-reward prepare` prints, and the side file of the rows that it left out."""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from taco_reward.data.cells import Numeral, field_name, with_numbers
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
    own_reward: Finding = field(default_factory=Finding)
    other_format: Finding = field(default_factory=Finding)
    last_call_only: int = 0
    systems: int = 0
    conversations: int = 0
    lost_tools: int = 0
    lost_format: int = 0
    agent_names: Counter[str] = field(default_factory=Counter)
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
        if self.systems:
            yield f"Rows with a system message, which the model will see: {self.systems}."
        if self.conversations:
            yield f"Rows with earlier turns, which the model will see and not learn: {self.conversations}."
        if self.lost_tools:
            yield (
                f"System messages that lost their list of tools and their call format: {self.lost_tools}. Training "
                "describes its own tools, in its own format. To keep the messages whole, give --keep-prompts"
            )
        if self.lost_format:
            yield (
                f"Questions that lost a request for another answer format, such as \\boxed{{}}: {self.lost_format}. "
                "To keep it in the file's prompts, as verl's own agent loops need, give --keep-prompts"
            )
        if self.agent_names:
            names = [f"{name!r} ({count})" for name, count in self.agent_names.most_common(COLUMNS_SHOWN)]
            yield f"Rows with an agent_name, kept: {', '.join(names)}. To leave it out, give --map agent_name="
        for finding, heading in (
            (self.bad, f"Bad rows, left out and written to {self.rejected}"),
            (self.too_long, f"Prompts too long, left out and written to {self.rejected}"),
            (self.unmatchable, "Answers that no rule can match, kept (a judge or your reward function scores them)"),
            (self.own_reward, "Ground truths that only your own reward function can score, kept"),
            (self.other_format, "Questions that may ask for another format than <answer>, kept (reword them)"),
        ):
            if finding.count:
                yield f"{heading}: {finding.count}"
                yield from (f"  {example}" for example in finding.examples)


def rejected_line(file: str, record: Record, cause: str) -> str:
    """The whole row with one key more, so that the corrected file can be prepared in its turn."""
    row = record.content if isinstance(record.content, Mapping) else {"raw": record.content}
    note = {"rejected": {"file": file, "place": record.place, "cause": cause}}
    return json.dumps({**note, **_as_typed(row), **note}, default=_as_text) + "\n"


def _as_typed(value: Any, name: str = "") -> Any:
    """In quotes, the user's own numbers would become text, and an option's position would pass for an option's text."""
    is_own = name in ("extra_info", "reward_model") or (name == "answer" and isinstance(value, dict | list))
    if is_own or isinstance(value, Numeral):
        return with_numbers(value)
    if isinstance(value, Mapping):
        return {key: _as_typed(item, field_name(key)) for key, item in value.items()}
    return [*map(_as_typed, value)] if isinstance(value, list) else value


def _as_text(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
