# SPDX-License-Identifier: Apache-2.0
"""An audit as tables for a terminal, as a page and as `audit.json`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from taco_reward.audit.advice import advice
from taco_reward.audit.figures import Part
from taco_reward.data.writing import replacing
from taco_reward.evaluation.table import printable
from taco_reward.utils.intervals import Mean

JSON, PAGE = "audit.json", "audit.html"
TABLES = {
    "What the tools are worth, in points": {
        "score_with_tools": "The mean score of the answers.",
        "score_without_tools": "The same, when the prompt offers no tool.",
        "tool_gain": "The score with tools less that without, paired by item.",
        "evidence_gain": "Where it called: the score right after the observation, less that after a control.",
        "answer_change_rate": "How often the control changed the answer at all.",
    },
    "The calls, in percent": {
        "call_rate": "Of all episodes, those that call. The next four divide them.",
        "useful": "The answer was better after the call than before.",
        "misleading": "It was worse.",
        "redundant": "It was right before and after.",
        "failed": "It was right neither before nor after.",
        "error_rate": "Of all calls, those that raised or could not be read.",
    },
    "A step of RL": {
        "ill_formed_rate": "Responses that break the format, in percent.",
        "signal_rate": "Groups in which some rollout would get an advantage, in percent.",
        "step_tokens": "The prompts, responses and observations of a step of batch_size prompts.",
        "step_written_tokens": "Those that the model writes.",
    },
}


@dataclass(frozen=True)
class Audit:
    model: str
    parts: Sequence[Part]  # the whole comes first
    notes: Sequence[str]

    def rows(self, names: Sequence[str]) -> Iterator[list[str]]:
        for part in self._shown():
            yield [part.name, str(part.items), *(_cell(name, part.figures[name]) for name in names)]

    def sentences(self) -> list[tuple[str, list[str]]]:
        return [(part.name, advice(part.figures)) for part in self._shown() if part.category is None]

    def lines(self) -> Iterator[str]:
        for title, columns in TABLES.items():
            rows = [[*map(printable, row)] for row in (["", "items", *columns], *self.rows([*columns]))]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            yield f"\n{title}, with 95% intervals"
            for name, *cells in rows:
                yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, sentences in self.sentences():
            yield f"\nWhat follows for {printable(name)}"
            yield from (f"- {sentence}" for sentence in sentences)
        yield from map(printable, self.notes)

    def write(self, folder: Path) -> None:
        whole, *others = self.parts
        sources: dict[str | None, Any] = {}
        for part in others:  # a source comes before its categories
            if part.category is None:
                sources[part.source] = _plain(part) | {"categories": {}}
            else:
                sources[part.source]["categories"][part.category] = _plain(part)
        record = {"model": self.model, **_plain(whole), "sources": sources, "notes": self.notes}

        templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
        style = Markup((files("taco_reward.report") / "templates/page.css").read_text("utf-8"))
        page = templates.get_template(PAGE).render(audit=self, tables=TABLES, style=style)
        for name, text in ((JSON, json.dumps(record, indent=1) + "\n"), (PAGE, page)):
            with replacing(folder / name) as draft:
                draft.write_text(text, encoding="utf-8", errors="backslashreplace")

    def _shown(self) -> list[Part]:
        """A lone source would repeat the whole."""
        whole, *others = self.parts
        return [whole, *(part for part in others if part.category or part.items < whole.items)]


def _plain(part: Part) -> dict[str, Any]:
    values = {name: mean.value if mean else None for name, mean in part.figures.items()}
    intervals = {name: [mean.low, mean.high] for name, mean in part.figures.items() if mean}
    return {"items": part.items, **values, "intervals": intervals, "advice": advice(part.figures)}


def _cell(name: str, mean: Mean | None) -> str:
    if mean is None:
        return "-"
    if name.endswith("_tokens"):
        return f"{mean.value:,.0f} ± {mean.high - mean.value:,.0f}"
    sign = "+" if name.endswith("_gain") else ""
    value, low, high = (round(100 * number) for number in mean)
    return f"{value:{sign}d} ({low} to {high})"
