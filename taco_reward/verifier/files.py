# SPDX-License-Identifier: Apache-2.0
"""Scores a file of responses and writes a verdict for each, for `taco-reward verify`."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from taco_reward.data.cells import named_fields
from taco_reward.data.files import json_line
from taco_reward.data.layouts import parse_row
from taco_reward.data.text import as_text, not_text
from taco_reward.episode.record import Verdict
from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError, DataError, TacoError
from taco_reward.verifier.drawing import draw_verdict
from taco_reward.verifier.roles import roles_for
from taco_reward.verifier.verifier import Verifier

AT_ONCE = 32
_MEDIA = ("image", "images", "video", "videos")
_LIKE_MEDIA = re.compile(r"(?<![a-z])(?:img|imag|vid|pic|photo|frame|clip|media|path|file|url)")
_UNSCORED: dict[str, Any] = {**dict.fromkeys(Verdict.model_fields), "claims": []}


class ResponseFile:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path.expanduser().absolute()
        try:
            with self.path.open("rb") as stream, as_text(stream, encoding) as lines:
                self.lines = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        except UnicodeError as error:
            raise DataError(f"{path}: {not_text(error)}.") from None
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error}. Give a file of JSON lines.") from None
        if self.lines and self.lines[0][1].lstrip().startswith("["):
            raise DataError(f"{path} holds a JSON array. Write one object a line, as `jq -c '.[]'` does.")
        if not self.lines:
            raise DataError(f"{path} holds no rows. Write one JSON object a line.")

    def __len__(self) -> int:
        return len(self.lines)


def _sample(row: dict[str, Any], file: Path, number: int) -> Sample:
    if not isinstance(response := row.pop("response", None), str):
        raise DataError("it has no `response`. Give the model's text")
    # A row without media is text-only, unless a key looks like media under another name.
    if not any(row.get(key) for key in _MEDIA):
        if odd := [key for key in row if key not in _MEDIA and row[key] and _LIKE_MEDIA.search(key)]:
            raise DataError(f"it has `{odd[0]}`, but no `image`, `images` or `video`. Rename it")
        row["images"] = []
    return Sample(parse_row(row, file, number), response.encode(errors="replace").decode())


def _by_media(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """The rows about a picture come together, wherever they stand in the file, so that it is viewed only once."""
    groups: dict[int, list[tuple[int, str]]] = {}
    for number, line in lines:
        try:
            row = named_fields(json_line(line), "the row")
        except TacoError:
            row = {}  # it gets its error when it is scored
        media = [row[key] for key in _MEDIA if row.get(key)]
        groups.setdefault(hash(repr(media) if media else number), []).append((number, line))
    return [row for group in groups.values() for row in group]


async def verify_file(
    verifier: Verifier,
    rows: ResponseFile,
    out: Path,
    pictures: Path | None,
    advance: Callable[[], None],
    verify: Callable[[Sample], Awaitable[Verdict]] | None = None,
) -> tuple[list[Verdict], list[str]]:
    """Write a line for every row, in order, and return the verdicts and the errors. `out` appears when it is whole.

    `verify` stands in for the verifier's own, to have a reward function mark the answer first.
    """
    if out.is_dir() or (out.exists() and out.samefile(rows.path)):
        raise ConfigError(f"--out {out} is a folder, or the input itself. Name another file.")
    await verifier.teachers.ready(roles_for(verifier.config, []))
    verdicts: list[Verdict] = []
    errors: list[str] = []

    async def one(number: int, line: str) -> dict[str, Any]:
        result: dict[str, Any] = {"id": None, **_UNSCORED, "error": None}
        if not verifier.config.terms:
            del result["terms"]
        try:
            row = named_fields(json_line(line), "the row")  # a ground truth of 1.50 stays 1.50
            result["id"] = named_fields(json.loads(line, parse_constant=str), "the row").get("id")
            sample = _sample(row, rows.path, number)
            verdict = await (verify or verifier.verify)(sample)
            if pictures:
                for n, image in enumerate(await draw_verdict(verifier, sample, verdict), 1):
                    await asyncio.to_thread(image.save, pictures / f"line-{number}-{n}.png", compress_level=1)
        except TacoError as error:
            if isinstance(error, ConfigError):
                await verifier.teachers.ready(verifier.teachers.used)  # raises unless the trouble is this row's alone
            errors.append(f"{rows.path.name}, line {number}: {str(error).rstrip('.')}.")
            return result | {"error": errors[-1]}
        verdicts.append(verdict)
        return result | verdict.model_dump() | {"ill_formed": verdict.ill_formed}

    partial = out.with_name(f"{out.name}.partial")
    try:
        for folder in filter(None, (out.parent, pictures)):
            folder.mkdir(parents=True, exist_ok=True)
        file = partial.open("w", encoding="utf-8", buffering=1)
    except OSError as error:
        raise ConfigError(f"Cannot write {error.filename}: {error.strerror}. Choose another place.") from None
    waiting: deque[tuple[int, asyncio.Task[dict[str, Any]]]] = deque()
    unwritten, finished = deque(number for number, _ in rows.lines), {}
    try:
        with file:
            for position, (number, line) in enumerate(_by_media(rows.lines), 1):
                waiting.append((number, asyncio.create_task(one(number, line))))
                while len(waiting) >= (AT_ONCE if position < len(rows) else 1):
                    oldest, task = waiting.popleft()
                    finished[oldest] = json.dumps(await task) + "\n"
                    advance()
                    while unwritten and unwritten[0] in finished:
                        file.write(finished.pop(unwritten.popleft()))
    except TacoError:
        # Or asyncio would print each one's traceback.
        await asyncio.gather(*(task for _, task in waiting), return_exceptions=True)
        if not partial.stat().st_size:
            partial.unlink()
        raise
    partial.replace(out)
    return verdicts, errors
