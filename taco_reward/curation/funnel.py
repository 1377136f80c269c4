# SPDX-License-Identifier: Apache-2.0
"""Counts the rows that each stage took in and dropped, for the summary that `taco-reward curate` gives."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.table import Column, Table


class Funnel:
    def __init__(self, rows: int, stages: Sequence[str]) -> None:
        self.rows, self.kept = rows, 0
        self.reasons: dict[str, Counter[str]] = {stage: Counter() for stage in stages}

    def summary(self) -> dict[str, Any]:
        stages, left = [], self.rows
        for stage, reasons in self.reasons.items():
            dropped = reasons.total()
            stages.append({"stage": stage, "in": left, "dropped": dropped, "reasons": dict(reasons.most_common())})
            left -= dropped
        return {"input": self.rows, "kept": self.kept, "dropped": self.rows - left, "stages": stages}

    def table(self) -> Table:
        table = Table("stage", *(Column(name, justify="right") for name in ("in", "dropped", "out")), "why")
        for stage in self.summary()["stages"]:
            why = "\n".join(f"{count} × {reason}" for reason, count in stage["reasons"].items())
            table.add_row(
                stage["stage"], *map(str, (stage["in"], stage["dropped"], stage["in"] - stage["dropped"])), why
            )
        return table
