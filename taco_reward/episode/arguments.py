# SPDX-License-Identifier: Apache-2.0
"""Holds a call's arguments against its tool's schema. The toolbox checks them here, and XML values get their types."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from textwrap import shorten
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import from_json

# verl lets a schema name any type, such as "float" or "List[int]", and its XML parser goes by how the name begins.
_TYPE_NAMES = {
    "string": "str|text|varchar|char",
    "integer": "int|uint|long|short|unsigned",
    "number": "num|float|double",
    "boolean": "bool|binary",
    "object": "object|dict",
    "array": "array|list|tuple",
    "null": "null|none",
}
_WORDS = {"true": True, "false": False, "null": None, "none": None}


def _check_type(validator: Any, names: str | list[str], value: Any, _: Any) -> Iterator[ValidationError]:
    for name in [names] if isinstance(names, str) else names:
        kinds = [kind for kind, start in _TYPE_NAMES.items() if re.match(start, name, re.IGNORECASE)]
        if not kinds or validator.is_type(value, kinds[0]):
            return
    yield ValidationError(f"{value!r} is not of type {names!r}")


_Validator = validators.extend(Draft202012Validator, {"type": _check_type})


class Parameters:
    """A tool's `parameters`. If they list properties, any other argument is a mistake, unless they allow it."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._required = schema.get("required", ())
        self._properties = {name: {} for name in self._required} | schema.get("properties", {})
        if "properties" in schema:
            schema = schema | {"properties": self._properties}
            schema.setdefault("unevaluatedProperties", False)
        self._validator = _Validator(schema)

    def tidy(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Null stands for an argument that is left out, and 3.0 for 3, where the schema takes only the latter."""
        tidied = {}
        for name, value in arguments.items():
            if value is None and name not in self._required and not self._takes(name, None):
                continue
            if isinstance(value, float) and value.is_integer() and not self._takes(name, value + 0.5):
                value = int(value)
            tidied[name] = value
        return tidied

    def mistake(self, arguments: dict[str, Any]) -> str | None:
        wrong = next(self._validator.iter_errors(arguments), None)
        if wrong is None:
            return None
        message = f"Wrong arguments at {wrong.json_path}: {shorten(wrong.message, 200)}"
        if wrong.validator == "unevaluatedProperties":
            return f"{message}. The arguments are: {', '.join(self._properties) or 'none'}."
        return message

    def value(self, name: str, text: str) -> Any:
        """What `text` means as the argument `name`, in a format whose values are all text."""
        if text.lower() == "null" and name not in self._required:
            return None
        if self._takes(name, object()):  # the schema says nothing of its type
            return text
        try:
            literal = _literal(text.strip())
        except ValueError:
            literal = text.strip()
        is_other_type = not isinstance(literal, str) and self._takes(name, literal)
        return text if self._takes(name, text) and not is_other_type else literal

    def _takes(self, name: str, value: Any) -> bool:
        return self._validator.evolve(schema=self._properties.get(name, {})).is_valid(value)


def read_json(text: str, start: int = 0) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends. Raises `ValueError`."""
    try:
        # Not strict, since models break lines inside a string of code.
        value, end = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats).raw_decode(text, start)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return _storable(value), end


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return dict(pairs)


def _literal(text: str) -> Any:
    """JSON, or Python's way of writing the same. Raises `ValueError`."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    with suppress(ValueError):
        return int(text)
    with suppress(json.JSONDecodeError):
        value, end = read_json(text)
        if end == len(text):
            return value
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of escapes such as \d
            return _storable(ast.literal_eval(text))
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:  # the last two mean deep nesting
        raise ValueError("it is no literal") from error


def _storable(value: Any) -> Any:
    """Raises `ValueError` for what the episode log could not hold: NaN, a lone surrogate or deep nesting."""
    try:
        return from_json(json.dumps(value, allow_nan=False))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
