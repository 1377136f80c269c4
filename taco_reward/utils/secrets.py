# SPDX-License-Identifier: Apache-2.0
"""Keeps secrets out of the settings that we save, since people pass on their runs and reports.

No list could name every secret. So a value is saved as it is only in a field that verl or we declare, and only if it
is a number, a name or a path. Any other becomes a digest, which still shows that two runs differ. The digest has a key
that no run holds, so nobody can try guesses against it.
"""

import hmac
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from huggingface_hub.constants import HF_ASSETS_CACHE

# Under HF_HOME, which keeps the Hub's token too, and which a cluster's nodes and containers tend to share.
KEY_FILE = Path(HF_ASSETS_CACHE, "taco-reward", f"key-{os.getuid()}")
_HIDDEN = re.compile(r"\(hidden(?:: [0-9a-f]{12}, key ([0-9a-f]{6}))?\)")
_ADDRESS = re.compile(r"(?<!\bpkg)(?<!\bfile)://|@|\?[^?]")  # a login or a token can stand in any part of one


def without_secrets(value: Any, declared: Any) -> Any:
    """`declared` has the shape of the config's defaults. Hiding twice changes nothing."""
    if not isinstance(value, Mapping):
        return value if _is_plain(value) else _hidden(value)
    fields = declared if isinstance(declared, Mapping) else {}
    saved = {}
    for name, each in value.items():
        if name in fields or ("_target_" in value and name in ("_target_", "weight")):  # we read these two ourselves
            saved[name] = without_secrets(each, fields.get(name))
        elif "_target_" in value or not isinstance(each, Mapping):
            saved[_name(name)] = _hidden(each)  # an argument is hidden whole: the names inside can be secrets too
        elif "_target_" in each:
            saved[_name(name)] = without_secrets(each, None)
        else:  # arguments for something else, as `reward_kwargs` and `env_vars` are
            saved[_name(name)] = {_name(key): _hidden(argument) for key, argument in each.items()}
    return saved


def without_details(message: str) -> str:
    """An error, to be saved. We quote the user's own exceptions by `repr`, and their text can hold anything."""
    words = re.split(r"(?<=\w)\(", message, maxsplit=1)[0].split()
    return " ".join("(hidden)" if _ADDRESS.search(word) else word for word in words)


def keys_in(text: str) -> set[str]:
    """The keys of the digests in `text`. Under two keys, even the same value has two digests."""
    return set(_HIDDEN.findall(text)) - {""}


def _name(name: Any) -> Any:
    return _hidden(name) if _ADDRESS.search(str(name)) else name


def _is_plain(value: Any) -> bool:
    """Not a URL, a command or code, nor a mapping in a list, whose fields nobody has declared."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return not (isinstance(value, Mapping) or _ADDRESS.search(str(value)) or re.search(r"\s", str(value)))


def _hidden(value: Any) -> Any:
    if value is None or isinstance(value, bool) or (isinstance(value, str) and _HIDDEN.fullmatch(value)):
        return value
    as_json = json.loads(json.dumps(value, default=str))  # its names are then all text, and can be sorted
    digest = hmac.digest(_key(), json.dumps(as_json, sort_keys=True).encode(), "sha256")
    return f"(hidden: {digest.hex()[:12]}, key {hmac.digest(_key(), b'', 'sha256').hex()[:6]})"


@cache
def _key() -> bytes:
    fresh = os.urandom(32)
    with suppress(OSError):
        KEY_FILE.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=KEY_FILE.parent, buffering=0) as draft:  # which only its owner can read
            draft.write(fresh)
            os.link(draft.name, KEY_FILE)  # it appears whole, and never replaces an earlier key
    try:
        return KEY_FILE.read_bytes() or fresh
    except OSError:
        return fresh  # as safe, but no other process can compare its values with ours
