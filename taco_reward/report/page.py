# SPDX-License-Identifier: Apache-2.0
"""Renders the page, up to a size."""

import base64
import hashlib
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from itertools import islice
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from taco_reward.credit import Outcome
from taco_reward.report.cards import SHORT, clip
from taco_reward.report.charts import sections
from taco_reward.report.contrasts import excerpts, short_names
from taco_reward.report.filling import Piece, Urls, encode, fill, size_of
from taco_reward.report.paired import Comparison, Flip
from taco_reward.report.runs import Run
from taco_reward.report.sampling import Sampler, in_turn
from taco_reward.report.setups import differing
from taco_reward.report.table import Table
from taco_reward.report.table_formats import FORMATS, figure
from taco_reward.report.trainer_files import differences
from taco_reward.utils.secrets import keys_in

MAX_SETTINGS = 5000  # cells of their table
MAX_FLIPS, FLIP_SHARE = 2000, 0.8  # listed in a page, and the most of its free bytes that they take
HOVER_NAME, MENU_NAME = 16, 28  # characters of a run's name that fit in a chart, and in a filter
# Okabe and Ito's, which stay apart for colour-blind readers, and then others.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c8c00", "#8c564b", "#808080")


def render(
    runs: Sequence[Run], sampler: Sampler, compared: Sequence[Comparison], table: Table, max_bytes: int
) -> bytes:
    templates = _templates()
    page, values = templates.get_template("page.html"), _values(runs, sampler, table)
    values |= {"comparisons": [(each, []) for each in compared], "groups": [], "shown": 0}
    # What surrounds the groups and the flips grows a little with their numbers.
    room = max_bytes - size_of(page.render(values)) - 1000 * (1 + len(compared))

    flips, flip_room = _flips(templates.get_template("flip.html"), compared), int(room * FLIP_SHARE)
    room -= flip_room - fill([piece for _, piece in in_turn(flips)], flip_room)
    listed = ([pair for pair in pairs if pair[1].html] for pairs in flips)
    values["comparisons"] = list(zip(compared, listed, strict=True))

    template, gallery = templates.get_template("group.html"), []
    for number, group in sampler.groups():
        name, folder = runs[number].name, runs[number].log.folder
        draw = partial(_draw, template, group=group, number=number, name=name, folder=folder)
        gallery.append((number, group, Piece(draw, [(folder, file) for file in group.files()])))
    fill([piece for _, _, piece in gallery], room)
    gallery = [entry for entry in gallery if entry[2].html]
    gallery.sort(key=lambda entry: (not entry[2].is_pictured, -(entry[1].step or 0), -entry[1].size, entry[0]))
    values["groups"] = [piece.html for _, _, piece in gallery]
    values["shown"] = sum(group.size for _, group, _ in gallery)
    return encode(page.render(values))


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals["colour"] = lambda number: COLOURS[number % len(COLOURS)]
    templates.filters |= {"clip": lambda text, limit=SHORT: clip(text, limit), "commas": "{:,}".format}
    templates.filters |= {"excerpts": excerpts, "figure": figure}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def _values(runs: Sequence[Run], sampler: Sampler, table: Table) -> dict[str, Any]:
    from plotly.offline import get_plotlyjs  # here, since a trainer imports this package for its alarms

    drawn, names = sections(runs), [run.name for run in runs]
    scripts = [_asset("page.js"), *([get_plotlyjs(), _asset("charts.js")] if drawn else [])]
    configured = [run for run in runs if run.settings is not None and not run.evaluation]
    setups = {run.name: run.evaluation.setup for run in runs if run.evaluation and run.evaluation.setup}
    return {
        "runs": runs,
        "menu_names": dict(zip(names, short_names(names, MENU_NAME), strict=True)),
        "sections": drawn,
        "chart_data": {
            "runs": [
                {"name": names[n], "short": short, "colour": COLOURS[n % len(COLOURS)]}
                for n, short in enumerate(short_names(names, HOVER_NAME))
            ],
            "charts": [[line.data() for line in chart.lines] for section in drawn for chart in section.charts],
        },
        "configured": configured,
        "settings": differences([run.settings or {} for run in configured]),
        "setups": setups,
        "setup_differences": differing(list(setups.values())),
        "has_several_keys": len(keys_in(str([[run.settings for run in configured], setups]))) > 1,
        "max_settings": MAX_SETTINGS // len(runs),
        "table": table,
        "downloads": {suffix: base64.b64encode(encode(write(table))).decode() for suffix, write in FORMATS.items()},
        "sampler": sampler,
        "outcomes": [outcome.value for outcome in Outcome],
        "sources": sorted({group.source for _, group in sampler.groups()} - {""}),
        "style": Markup(_asset("page.css")),
        "scripts": [Markup(script) for script in scripts],
        "hashes": [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    }


def _flips(template: Template, compared: Sequence[Comparison]) -> list[list[tuple[Flip, Piece]]]:
    """The benchmarks and the two directions take turns, so that a list which is cut short still has some of each."""
    if not compared:
        return []
    turns = (in_turn(flips for part in each.benchmarks for flips in (part.gained, part.lost)) for each in compared)
    chosen = [list(islice(flips, MAX_FLIPS // len(compared))) for flips in turns]
    first = compared[0].before  # of every comparison
    olds = first.replies({flip.item.index for flips in chosen for flip in flips})
    lists = []
    for comparison, flips in zip(compared, chosen, strict=True):
        news, pairs = comparison.after.replies({flip.twin.index for flip in flips}), []
        for flip in flips:
            old, new = olds[flip.item.index], news[flip.twin.index]
            sides = [(first, old, flip.before), (comparison.after, new, flip.after)]
            pictured, reply, _ = max(sides, key=lambda side: len(side[1].inputs))
            images = [(pictured.log.folder, file) for _, file in reply.inputs]
            images += [(side.log.folder, file) for side, its, _ in sides for _, file in its.images]
            draw = partial(_draw, template, flip=flip, sides=sides, inputs=reply.inputs, folder=pictured.log.folder)
            pairs.append((flip, Piece(draw, images)))
        lists.append(pairs)
    return lists


def _draw(template: Template, urls: Urls, **values: Any) -> str:
    return template.render(values, urls=urls)


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")
