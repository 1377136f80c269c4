# SPDX-License-Identifier: Apache-2.0
"""Renders the page, and fills its gallery up to a size."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from taco_reward.credit import Outcome
from taco_reward.data.writing import replacing
from taco_reward.errors import ConfigError, DataError
from taco_reward.report import charts
from taco_reward.report.alarms.rules import ALARMS
from taco_reward.report.alarms.watch import WINDOW_PROMPTS, WINDOW_STEPS
from taco_reward.report.cards import embed
from taco_reward.report.runs import Run, find_runs
from taco_reward.report.sampling import MAX_CARDS, in_turn

MAX_BYTES = 18_000_000
IMAGE_SHARE = 0.6  # of the gallery's bytes. Past it, episodes come without their images
MAX_RUNS = 50  # their curves alone could otherwise fill the page
# Okabe and Ito's, which stay apart for colour-blind readers, and then others.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c8c00", "#8c564b", "#808080")


def write_report(folders: Sequence[Path], out: Path, max_bytes: int = MAX_BYTES) -> list[Run]:
    """Each folder is a trainer's or a quickstart's. The page appears whole, in place of any earlier one."""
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


def _render(runs: Sequence[Run], max_bytes: int) -> bytes:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["colour"] = lambda number: COLOURS[number % len(COLOURS)]
    style, script = ((files(__package__) / "templates" / name).read_text("utf-8") for name in ("page.css", "page.js"))
    values: dict[str, Any] = {
        "runs": runs,
        "groups": charts.chart_groups(runs),
        "plot": charts,
        "alarms": [alarm for alarm in ALARMS if any(alarm.name in run.watch.states for run in runs)],
        "window": {"steps": WINDOW_STEPS, "prompts": WINDOW_PROMPTS},
        "outcomes": [outcome.value for outcome in Outcome],
        "style": Markup(style),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    page, card_template = templates.get_template("page.html"), templates.get_template("card.html")
    room, chosen = max_bytes - len(_encode(page.render(values, cards=[]))) - 1000, []
    offered = in_turn([(number, card) for card in run.sampler.cards()] for number, run in enumerate(runs))
    image_room = room * IMAGE_SHARE
    for number, card in islice(offered, MAX_CARDS):
        images = [(caption, embed(runs[number].log.folder, file)) for caption, file in card.images if image_room > 0]
        if (image_room := image_room - sum(len(url or "") for _, url in images)) < 0:
            images = []
        html = card_template.render(card=card, number=number, name=runs[number].name, images=images)
        if (room := room - len(_encode(html))) < 0:
            break
        chosen.append(((not images, -card.step, number), Markup(html)))
    return _encode(page.render(values, cards=[html for _, html in sorted(chosen, key=lambda entry: entry[0])]))


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a lone surrogate shows as \ud800
