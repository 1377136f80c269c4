# SPDX-License-Identifier: Apache-2.0
"""Renders the page, and fills its gallery up to a size."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from taco_reward.credit import Outcome
from taco_reward.data.writing import replacing
from taco_reward.errors import ConfigError, DataError
from taco_reward.report.alarms.rules import ALARMS
from taco_reward.report.cards import SHORT, Group, clip, embed
from taco_reward.report.charts import sections
from taco_reward.report.paired import Comparison, Flip, compare
from taco_reward.report.runs import Run, find_runs
from taco_reward.report.sampling import in_turn
from taco_reward.report.trainer_files import differences
from taco_reward.utils.secrets import keys_in

MAX_BYTES = 19_000_000  # of which Plotly's script takes about 5 million
IMAGE_SHARE = 0.6  # of the gallery's bytes. Past it, groups come without their images
IMAGE_BYTES = 150_000  # that one image may take
MAX_RUNS = 50  # their curves alone could otherwise fill the page
MAX_SETTINGS = 5000  # cells of their table
MAX_FLIPS, FLIP_BYTES = 2000, 4_000_000  # listed in a page
# Okabe and Ito's, which stay apart for colour-blind readers, and then others.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c8c00", "#8c564b", "#808080")


def write_report(folders: Sequence[Path], out: Path, max_bytes: int = MAX_BYTES) -> list[Run]:
    """Each folder is a trainer's, a quickstart's or an evaluation's. The page appears whole or not at all."""
    out, runs = out.expanduser(), find_runs(folders)
    if out.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--out is {out}. Name a file that ends in .html.")
    if len(runs) > MAX_RUNS:
        raise ConfigError(f"A page holds up to {MAX_RUNS} runs, not {len(runs)}. Split them over several.")
    try:
        for run in runs:
            run.read()
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None
    page = _render(runs, max_bytes)
    try:
        with replacing(out) as draft:
            draft.write_bytes(page)
    except OSError as error:
        raise ConfigError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    return runs


def comparisons(runs: Sequence[Run]) -> list[Comparison]:
    """Each evaluation against the first."""
    evaluations = [run.evaluation for run in runs if run.evaluation]
    return [compare(evaluations[0], other) for other in evaluations[1:]]


def _render(runs: Sequence[Run], max_bytes: int) -> bytes:
    from plotly.offline import get_plotlyjs  # here, since a trainer imports this package for its alarms

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["colour"] = lambda number: COLOURS[number % len(COLOURS)]
    templates.filters |= {"clip": lambda text, limit=SHORT: clip(text, limit), "commas": "{:,}".format}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    drawn, compared = sections(runs), comparisons(runs)
    scripts = [_asset("page.js"), *([get_plotlyjs(), _asset("charts.js")] if drawn else [])]
    configured = [run for run in runs if run.settings is not None and not run.evaluation]
    values: dict[str, Any] = {
        "runs": runs,
        "alarms": ALARMS,
        "sections": drawn,
        "chart_data": {
            "runs": [{"name": run.name, "colour": COLOURS[n % len(COLOURS)]} for n, run in enumerate(runs)],
            "charts": [[line.data() for line in chart.lines] for section in drawn for chart in section.charts],
        },
        "configured": configured,
        "settings": differences([run.settings or {} for run in configured]),
        "has_several_keys": len(keys_in(str([run.settings for run in configured]))) > 1,
        "max_settings": MAX_SETTINGS // len(runs),
        "comparisons": [(each, list(_flips(templates.get_template("flip.html"), each, compared))) for each in compared],
        "outcomes": [outcome.value for outcome in Outcome],
        "sources": sorted({group.source for run in runs for group in run.sampler.groups()} - {""}),
        "style": Markup(_asset("page.css")),
        "scripts": [Markup(script) for script in scripts],
        "hashes": [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    }
    page = templates.get_template("page.html")
    room = max_bytes - len(_encode(page.render(values, groups=[], shown=0))) - 1000
    chosen = sorted(_gallery(templates.get_template("group.html"), runs, room), key=lambda entry: entry[0])
    shown = sum(len(group.cards) for _, group, _ in chosen)
    return _encode(page.render(values, groups=[html for _, _, html in chosen], shown=shown))


def _gallery(template: Template, runs: Sequence[Run], room: int) -> Iterator[tuple[tuple, Group, Markup]]:
    """The groups that fit, each with its place in the page."""
    image_room = room * IMAGE_SHARE
    for number, group in in_turn(
        [(number, group) for group in run.sampler.groups()] for number, run in enumerate(runs)
    ):
        urls = {file: embed(runs[number].log.folder, file) for file in group.files() if image_room > IMAGE_BYTES}
        if (size := sum(len(url or "") for url in urls.values())) > image_room:
            urls, size = {}, 0
        image_room -= size
        html = template.render(group=group, number=number, name=runs[number].name, urls=urls)
        if (size := len(_encode(html))) <= room:
            room -= size
            yield (not urls, -(group.step or 0), -group.size, number), group, Markup(html)


def _flips(template: Template, comparison: Comparison, among: Sequence[Comparison]) -> Iterator[tuple[Flip, Markup]]:
    """The benchmarks and the two directions take turns, so that a list which is cut short still has some of each."""
    room = FLIP_BYTES // len(among)
    flips = in_turn(flips for part in comparison.benchmarks for flips in (part.gained, part.lost))
    for flip in islice(flips, MAX_FLIPS // len(among)):
        html = template.render(flip=flip, comparison=comparison)
        if (room := room - len(_encode(html))) < 0:
            return
        yield flip, Markup(html)


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a lone surrogate shows as \ud800
