# SPDX-License-Identifier: Apache-2.0
"""Chat models and the verifier's teachers, behind the cache. None is loaded or contacted until a call is missing."""

import base64
import io
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter

from taco_reward.chat import ChatConfig, Message, open_chat
from taco_reward.curation.cache import CallCache, code_digest
from taco_reward.curation.config import CurationConfig
from taco_reward.episode.record import Claim, Route
from taco_reward.errors import ConfigError, Fault
from taco_reward.images import load_image
from taco_reward.utils.memo import Memo
from taco_reward.utils.retry import retry
from taco_reward.verifier.config import TeachersConfig
from taco_reward.verifier.teachers.protocols import Box, Mask, Point, Teacher, Teachers

FIRST_CONTACT_RETRIES = 4  # some 4 s: a server that has never answered is more likely misnamed than down


def _pack(mask: Mask) -> str:
    Image.fromarray(mask).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _unpack(text: Any) -> Mask:
    return np.asarray(load_image(base64.b64decode(str(text))))[..., 0] > 0


_TEXTS, _ODDS = TypeAdapter(list[str]), TypeAdapter(list[float])
_VERDICTS: dict[str, TypeAdapter] = {  # by the teacher's method
    "detect": TypeAdapter(list[Box]),
    "propose": TypeAdapter(list[Box]),
    "confirm": TypeAdapter(bool),
    "point": TypeAdapter(list[Point]),
    "segment": TypeAdapter(Annotated[Any, PlainValidator(_unpack), PlainSerializer(_pack)]),
    "holds": TypeAdapter(bool),
    "equivalent": TypeAdapter(bool),
    # What the verifier takes for a failure must not read back, or its retry would meet the same.
    "log_probs": TypeAdapter(Annotated[list[Annotated[float, Field(le=1e-6)]], Field(min_length=1)]),
    "bearing": TypeAdapter(Annotated[float, Field(ge=0, le=1)]),
    "supports": TypeAdapter(bool),
    "route": TypeAdapter(Route),
    "claims": TypeAdapter(list[Claim]),
}


class _Cached:
    def __init__(self, model: Teacher, identity: Any, served: bool, cache: CallCache, retries: int) -> None:
        self._model: Any = model
        self._identity, self._cache, self._retries = identity, cache, retries
        self._patience = min(retries, FIRST_CONTACT_RETRIES) * served
        self._readiness: Memo[None] = Memo(1)

    async def _ask(self, request: Any, kind: TypeAdapter, attempt: Callable[[], Awaitable[Any]]) -> Any:
        async def call() -> Any:
            await self._readiness.get(None, lambda: retry(self._ready, self._patience))
            return await retry(attempt, self._retries)

        return await self._cache.get([self._identity, request], kind, call)

    async def _ready(self) -> None:
        try:
            await self._model.ready()
        except ConfigError as error:
            raise Fault(str(error)) if self._patience else error from None


class CachedChat(_Cached):
    """Unlike a plain `ChatModel`, it retries."""

    def __init__(self, chat: ChatConfig, config: CurationConfig, cache: CallCache) -> None:
        super().__init__(open_chat(chat, config.device), _identify(chat), bool(chat.url), cache, config.max_retries)

    async def write(self, message: Message, check: Callable[[list[str]], Any] = len, **options: Any) -> list[str]:
        """`check` may raise `Fault`. The replies are then asked for again, and never stored."""

        async def attempt() -> list[str]:
            check(replies := await self._model.write(message, **options))
            return replies

        return await self._ask(["write", message, options], _TEXTS, attempt)

    async def choose(self, message: Message, options: Sequence[str]) -> list[float]:
        return await self._ask(["choose", message, options], _ODDS, partial(self._model.choose, message, options))


class _CachedTeacher(_Cached):
    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        if method not in _VERDICTS or not hasattr(self._model, method):
            raise AttributeError(method)
        return lambda *asked: self._ask(
            [method, asked], _VERDICTS[method], partial(getattr(self._model, method), *asked)
        )


def cached_teachers(teachers: Teachers, config: TeachersConfig, cache: CallCache, retries: int) -> Teachers:
    chats = [chat for chat in (config.judge, config.pointer) if chat]
    # A teacher's prompts and thresholds are code, so an edit to that code must miss the cache.
    identity = [
        code_digest(teachers, config.loader),
        config.loader,
        *map(_weights, (config.detector, config.segmenter, config.encoder, config.entailment)),
    ]
    identity += map(_identify, chats)
    served = any(chat.url for chat in chats)
    roles = {role.name: teacher for role in fields(teachers) if (teacher := getattr(teachers, role.name))}
    cached: dict[str, Any] = {
        role: _CachedTeacher(teacher, [role, type(teacher).__name__, identity], served, cache, retries)
        for role, teacher in roles.items()
    }
    return Teachers(**cached)


def _identify(chat: ChatConfig) -> Any:
    """The settings that can change a reply."""
    return [chat.model if chat.url else _weights(chat.model), chat.url, chat.max_pixels]


def _weights(name: str) -> Any:
    """A Hub name, or a folder with the state of its files: a checkpoint is often saved over the last."""
    if not os.path.isdir(name):
        return name
    files = sorted(file for file in Path(name).resolve().iterdir() if file.is_file())
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
