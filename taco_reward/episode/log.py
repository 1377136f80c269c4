# SPDX-License-Identifier: Apache-2.0
"""The episode log: one file of JSON lines for each step, which appears whole or not at all."""

import io
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image
from pydantic import ValidationError

from taco_reward.data.writing import replacing
from taco_reward.episode.record import Episode
from taco_reward.errors import DataError

THUMBNAIL_SIZE = (448, 448)


def thumbnail(image: Image.Image) -> bytes:
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail(THUMBNAIL_SIZE)
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


class EpisodeLog:
    """`RUN/episodes/SPLIT-STEP.jsonl`, and a sample of its images in `RUN/episodes/SPLIT-STEP/`."""

    def __init__(self, run: str | Path) -> None:
        self.folder = Path(run) / "episodes"

    def write(self, split: str, step: int, episodes: Sequence[Episode], thumbnails: dict[int, list[bytes]]) -> None:
        """`thumbnails` maps a position in `episodes` to that episode's JPEG files."""
        name = f"{split}-{step:06d}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._set_aside(list(self.folder.glob(f"{name}*")))
        with replacing(self.folder / f"{name}.jsonl") as draft, draft.open("w", encoding="ascii") as lines:
            for row, episode in enumerate(episodes):
                logged = episode.model_copy(update={"step": step})
                lines.write(self.line(logged, f"{name}/{row}", thumbnails.get(row, ())))

    def line(self, episode: Episode, stem: str, thumbnails: Sequence[bytes]) -> str:
        """The episode's line. Its JPEGs are saved now, under names that begin with `stem`."""
        files = [f"{stem}-{n}.jpg" for n in range(len(thumbnails))]
        for file, data in zip(files, thumbnails, strict=True):
            (self.folder / file).parent.mkdir(exist_ok=True)
            (self.folder / file).write_bytes(data)
        record = episode.model_copy(update={"image_files": files, "drawings": episode.drawings if files else 0})
        # Escaped, or a reader that also splits lines at U+2028 would cut a model's text in two.
        return record.model_dump_json(ensure_ascii=True) + "\n"

    def rewind(self, step: int) -> None:
        """Take the steps after `step` out of the log: a resumed run is about to play them again."""
        self._set_aside([path for path in self.folder.glob("[!.]*-[0-9]*") if _step_of(path) > step])

    def read(self, split: str = "train") -> Iterator[Episode]:
        for path in self._files(split):
            yield from _read(path)

    def steps(self, split: str = "train") -> Iterator[tuple[int, list[Episode]]]:
        """One step at a time. Safe beside a trainer, which may take a step out of the log as it resumes."""
        for path in self._files(split):
            with suppress(FileNotFoundError):
                yield _step_of(path), list(_read(path))

    def _files(self, split: str) -> list[Path]:
        return sorted(self.folder.glob(f"{split}-[0-9]*.jsonl"), key=_step_of)

    def _set_aside(self, paths: list[Path]) -> None:
        if paths:
            attic = self.folder.with_name("episodes-replaced")
            attic.mkdir(exist_ok=True)
            target = Path(tempfile.mkdtemp(dir=attic, prefix=""))
            for path in paths:
                path.rename(target / path.name)


def _read(path: Path) -> Iterator[Episode]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield Episode.model_validate(json.loads(line))  # pydantic's own parser refuses a lone surrogate
            except ValueError as error:
                problem = "{loc} {msg}".format_map(error.errors()[0]) if isinstance(error, ValidationError) else error
                raise DataError(
                    f"{path}, line {number}: {problem}. "
                    "Restore the line, or upgrade taco-reward if a later release wrote it."
                ) from None


def _step_of(path: Path) -> int:
    return int(re.findall(r"-(\d+)", path.name)[0])
