# SPDX-License-Identifier: Apache-2.0
"""Resolves VLMEvalKit's shared images for `rows.py`: one row holds an image, and others give its index."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

from taco_reward.errors import DataError

MAX_INDEX = 64  # characters. VLMEvalKit reads any shorter cell as an index
_FILE_NAME = re.compile(r"\.[A-Za-z]")


def could_be_index(image: Any) -> bool:
    return isinstance(image, str | int) and len(str(image)) <= MAX_INDEX and not _FILE_NAME.search(str(image))


def _key(index: Any) -> str:
    return str(index).strip().removesuffix(".0")  # as pandas writes a column of integers that has a gap


class SharedImages:
    """The images of one shard that other rows point to, in a temporary file. The first look-up fills it."""

    def __init__(self, cells: Callable[[], Iterator[tuple[Any, Any]]]) -> None:
        self._cells = cells  # each row's index and image
        self._db: sqlite3.Connection | None = None

    def resolve(self, image: Any) -> Any:
        """The cell that `image` points to, or `image` itself if no row has that index."""
        seen = set()
        while could_be_index(image) and (index := _key(image)) not in seen:
            seen.add(index)
            found = self._open().execute("SELECT cell FROM images WHERE key = ?", (index,)).fetchall()
            if len(set(found)) > 1:
                raise DataError(f"its image is that of index {index}, which several rows have. Make indexes unique")
            if not found:
                break
            image = found[0][0]
        return image

    def close(self) -> None:
        if self._db:
            self._db.close()

    def _open(self) -> sqlite3.Connection:
        if not self._db:
            self._db = db = sqlite3.connect("")  # on disk, and gone when closed
            db.executescript(
                "CREATE TABLE wanted (key TEXT PRIMARY KEY); CREATE TABLE images (key TEXT, cell);"
                "CREATE INDEX by_key ON images (key)"
            )
            wanted = ((_key(image),) for _, image in self._cells() if could_be_index(image))
            db.executemany("INSERT OR IGNORE INTO wanted VALUES (?)", wanted)
            for index, image in self._cells():
                if db.execute("SELECT 1 FROM wanted WHERE key = ?", (_key(index),)).fetchone():
                    cell = image if isinstance(image, str | bytes) else repr(image)  # a list reads back as typed
                    db.execute("INSERT INTO images VALUES (?, ?)", (_key(index), cell))
        return self._db
