# SPDX-License-Identifier: Apache-2.0
"""Finished model calls, on disk. Each is a file named for all that went into the call.

A file appears whole, by a rename, and one that cannot be read counts as absent. So there are no locks, and any number
of machines can share the folder.
"""

import asyncio
import json
import re
import sys
from collections.abc import Awaitable, Callable
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar

from PIL.Image import Image
from pydantic import BaseModel, TypeAdapter

from taco_reward.data.writing import replacing
from taco_reward.errors import ConfigError
from taco_reward.tokens.vision import fingerprint
from taco_reward.utils.memo import Memo
from taco_reward.verifier.teachers.protocols import Picture, Teachers
from taco_reward.video import Frame

T = TypeVar("T")
PACKAGE = Path(__file__).parents[1]


class CallCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running: Memo[Any] = Memo(1)

    async def get(self, request: Any, kind: TypeAdapter[T], call: Callable[[], Awaitable[T]]) -> T:
        key = await asyncio.to_thread(_key, request)
        return await self._running.get(key, lambda: self._fetch(self._folder / key[:2] / key[2:], kind, call))

    async def _fetch(self, path: Path, kind: TypeAdapter[T], call: Callable[[], Awaitable[T]]) -> T:
        try:
            return kind.validate_json(await asyncio.to_thread(path.read_bytes))
        except (OSError, ValueError):
            pass
        value = await call()
        await asyncio.to_thread(self._store, path, kind.dump_json(value))
        return value

    def _store(self, path: Path, content: bytes) -> None:
        try:
            with replacing(path) as draft:
                draft.write_bytes(content)
        except OSError as error:
            raise ConfigError(
                f"The cache {self._folder} cannot be written: {error}. Make room, or set cache."
            ) from None


def code_digest(teachers: Teachers, loader: str) -> str:
    """Of our verifier's and chat models' files, and of those that hold the user's loader and teachers."""
    ours = [file for name in ("verifier", "chat", "decoding") for file in sorted((PACKAGE / name).rglob("*"))]
    modules = {re.sub(r"[.:]\w+$", "", loader), *(type(teacher).__module__ for teacher in vars(teachers).values())}
    theirs = [Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in sorted(modules)]
    digest = blake2b(digest_size=20)
    for file in ours + theirs:
        if file.is_file() and "__pycache__" not in file.parts:
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _key(request: Any) -> str:
    return blake2b(json.dumps(request, default=_content, sort_keys=True).encode(), digest_size=20).hexdigest()


def _content(value: Any) -> Any:
    match value:
        case Image():
            size, digest = fingerprint(value)
            return {"size": size, "pixels": digest.hex()}
        case Picture():
            return value.image
        case Frame():
            return [value.time, value.image]
        case BaseModel():
            return value.model_dump(mode="json")
    raise TypeError(f"a request cannot hold a {type(value).__name__}")
