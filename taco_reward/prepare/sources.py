# SPDX-License-Identifier: Apache-2.0
"""Finds and opens the input of `prepare`: a file, a folder of shards, or a data set on the Hub."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from taco_reward.data.files import JSON_LINES
from taco_reward.data.text import as_text, not_text
from taco_reward.errors import ConfigError, DataError
from taco_reward.prepare.json_rows import read_array, read_lines
from taco_reward.prepare.parquet import read_parquet
from taco_reward.prepare.records import Record
from taco_reward.prepare.tables import read_table
from taco_reward.prepare.workbooks import read_workbook

SUFFIXES = (*JSON_LINES, ".json", ".csv", ".tsv", ".xlsx", ".parquet")
REJECTED = ".rejected.jsonl"
_FORMATS = ", ".join(SUFFIXES)
_NOT_SHARDS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", REJECTED)
_SPLITS = ("train", "val", "valid", "validation", "dev", "test", "testmini")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Shard:
    name: str
    open: Callable[[], Any]  # gives a binary stream
    folder: Path | None  # where its relative paths start. None on the Hub

    def records(self, key_columns: Collection[str], encoding: str | None) -> Iterator[Record]:
        """A table's header is the line that names one of `key_columns`."""
        suffix = PurePath(self.name).suffix.lower()
        try:
            with self.open() as stream:
                if suffix == ".parquet":
                    yield from read_parquet(stream)
                elif suffix == ".xlsx":
                    yield from read_workbook(stream, key_columns)
                else:
                    text = as_text(stream, encoding)
                    if suffix in JSON_LINES:
                        yield from read_lines(text)
                    else:
                        yield from (read_array if suffix == ".json" else read_table)(text, key_columns)
        except (DataError, UnicodeError) as error:
            raise DataError(f"{self.name}: {error if isinstance(error, DataError) else not_text(error)}.") from None
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{self.name} cannot be read: {error}. Check the path and the file.") from None


@dataclass(frozen=True)
class Source:
    name: str  # the `data_source` of rows that have none
    shards: list[Shard]


def find_source(given: str, split: str | None, subset: str | None, outputs: Collection[Path]) -> Source:
    """`outputs` will be written, so they may be no part of it."""
    path = Path(given).expanduser()
    if not os.path.exists(path):
        could_be_hub = _HUB_NAME.fullmatch(given) and path.suffix.lower() not in SUFFIXES and not path.parent.exists()
        if could_be_hub and split:
            return Source(given, _hub_shards(given, split, subset))
        fix = "Check the path, or add --split if it is a data set on the Hub" if could_be_hub else "Check the path"
        raise DataError(f"{given}: no such file or folder. {fix}.")
    if path.is_dir():
        if any(path.resolve() in output.parent.resolve().joinpath(output.name).parents for output in outputs):
            raise ConfigError(f"--out is inside {given}, where a later run would read it as a shard. Put it elsewhere.")
        name, files = path.resolve().name, _folder_files(path, split, subset)
    elif split or subset:
        raise ConfigError(f"{given} is one file, which has no splits or subsets. Leave out --split and --subset.")
    elif path.suffix.lower() not in SUFFIXES:
        raise DataError(f"{given}: only {_FORMATS} files can be read. Save it as one of them.")
    else:
        name, files = path.stem, [path]
    for output in filter(Path.exists, outputs):
        if any(file.exists() and file.samefile(output) for file in files):
            raise ConfigError(f"{output} is the input, and would be overwritten. Give another --out.")
    return Source(name, [Shard(str(file), partial(open, file, "rb"), file.absolute().parent) for file in files])


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, but for those that lead back up. `~$` starts the lock file of an open workbook."""
    real = folder.resolve()
    if any(outer.is_relative_to(real) for outer in above):
        return
    for path in folder.iterdir():
        if path.name.startswith((".", "~$")):
            continue
        if path.is_dir():
            yield from _walk(path, (*above, real))
        elif path.name.lower().endswith(SUFFIXES) and not path.name.endswith(_NOT_SHARDS):
            yield path


def _once_each(folder: Path, files: list[Path]) -> list[Path]:
    """Of the names that lead to one file, its own is kept, since its relative paths start there."""
    kept: dict[str, Path] = {}
    for file in files:
        real = os.path.realpath(folder / file)
        if real not in kept or Path(real) == folder.resolve() / file:
            kept[real] = file
    stems: dict[Path, Path] = {}
    for file in kept.values():
        if (twin := stems.setdefault(file.with_suffix(""), file)) != file:
            raise DataError(f"{folder} holds {twin} and {file}, which may be the same rows. Move or rename one.")
    chosen = set(kept.values())
    return [file for file in files if file in chosen]


def _folder_files(folder: Path, split: str | None, subset: str | None) -> list[Path]:
    try:
        found = [path.relative_to(folder) for path in _walk(folder)]
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {error}. Check its permissions.") from None
    found.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))  # 2 before 10
    files = _once_each(folder, [file for file in found if all(_names(file, word) for word in (split, subset) if word)])
    if not files:
        others = f" for that --split or --subset, only such as {found[0]}" if found else ""
        raise DataError(f"{folder} holds no {_FORMATS} file{others}. Check the folder.")
    splits = {tuple(word for word in _SPLITS if _names(file, word)) for file in files} - {()}
    if not split and len(splits) > 1:
        listed = ", ".join(sorted({word for words in splits for word in words}))
        raise DataError(f"{folder} holds several splits ({listed}), which must not be mixed. Choose one with --split.")
    return [folder / file for file in files]


def _names(file: Path, word: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z])", str(file.with_suffix("")), re.IGNORECASE))


def _hub_shards(name: str, split: str, subset: str | None) -> list[Shard]:
    """`datasets` finds and streams the files. We parse them, as it would read 007 as 7 and None as missing."""
    from datasets import load_dataset_builder
    from datasets.utils.file_utils import xopen

    try:
        splits = load_dataset_builder(name, subset).config.data_files
    except Exception as error:  # the Hub's client raises many types
        raise DataError(f"{name} is no local path, and cannot be read from the Hub: {error}") from None
    if split not in splits:
        raise DataError(f"{name} has no split {split!r}. Give --split one of {', '.join(map(str, splits))}.")
    if other := next((url for url in splits[split] if not url.lower().endswith(SUFFIXES)), None):
        raise DataError(f"{other}: only {_FORMATS} files can be read. Download the data set, and name its table.")
    return [Shard(url, partial(xopen, url, "rb"), None) for url in splits[split]]
