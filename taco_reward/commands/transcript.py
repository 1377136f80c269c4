# SPDX-License-Identifier: Apache-2.0
"""An episode on a terminal. What the model or its code wrote can neither move the cursor nor pass for a heading."""

import tempfile
import time
import unicodedata
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from PIL.Image import Image
from rich.console import Console
from rich.text import Text

from taco_reward.credit import Segment
from taco_reward.episode.record import PYTHON, Episode
from taco_reward.errors import ConfigError

_MARKS = {1: ("right", "green"), -1: ("wrong", "red"), 0: ("no answer", "red")}
_BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def printable(line: str) -> str:
    """Controls, line breaks and lone surrogates, spelt as Python would."""

    def is_unsafe(char: str) -> bool:
        return (
            unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or unicodedata.bidirectional(char) in _BIDI_CONTROLS
        )

    return "".join(ascii(char)[1:-1] if is_unsafe(char) else char for char in line.expandtabs(4))


def save_crops(crops: Sequence[Image], parent: Path) -> list[Path]:
    """In a new folder, so that no earlier episode's are lost."""
    if not crops:
        return []
    try:
        parent = parent.expanduser()
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=parent, prefix=time.strftime("%Y%m%d-%H%M%S-")))
        paths = [folder / f"crop-{number}.png" for number in range(1, len(crops) + 1)]
        for crop, path in zip(crops, paths, strict=True):
            crop.save(path)
    except OSError as error:
        raise ConfigError(f"Cannot write crops in {parent}: {error.strerror}. Choose another --crops.") from None
    return paths


def print_episode(episode: Episode, crops: Sequence[Path]) -> None:
    console, rounds, paths = Console(soft_wrap=True), iter(episode.rounds()), iter(crops)

    def block(title: str, text: str, style: str = "") -> None:
        console.print(Text(title, "bold"))
        for line in text.strip("\n").split("\n"):
            console.print(Text.assemble(("  │ ", "dim"), (printable(line), style)))

    for span in episode.spans:
        calls = next(rounds, []) if span.segment == Segment.CODE else []
        for call in calls:
            block("Code" if call.tool == PYTHON else "Call", call.code, "cyan")
            if call.stdout.strip():
                block("Output", call.stdout)
            if call.error:
                block("Error", call.error, "red")
            if not call.shown:
                console.print(Text("The output did not fit max_tokens, so the model did not see it.", "yellow"))
            for path in islice(paths, call.images * call.shown):
                console.print(Text.assemble(("Crop ", "bold"), printable(str(path))))
        if not calls and span.segment != Segment.OTHER:
            block("Reasoning" if episode.calls else "Response", span.text)

    def answer(title: str, text: str, mark: int | None, note: str = "") -> None:
        verdict: list[str | tuple[str, str]] = [] if mark is None else ["  ", _MARKS[mark]]
        console.print(Text.assemble((f"{title:<21}", "bold"), printable(text) or "(none)", *verdict, (note, "yellow")))

    console.print()
    score = episode.score
    titles, marks = ("a1, before the call", "a2, after the call"), (score.a1, score.a2) if score else (None, None)
    for title, probe, mark in zip(titles, (episode.a1, episode.a2), marks, strict=True):
        if probe:
            text = probe.text if probe.likelihood is None else f"P({probe.text}) = {probe.likelihood:.2f}"
            answer(title, text, mark, "  cut at probe_max_tokens" * probe.truncated)
    if not episode.calls:
        console.print(Text("No call, so no probes.", "dim"))
    answer("Answer", episode.answer, score.final if score else None, "" if episode.well_formed else "  ill-formed")
    if score and episode.a1:
        answer("Outcome", f"{score.outcome.value}, Δ = {score.delta:g}, reward {score.reward:g}", None)
