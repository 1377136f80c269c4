# SPDX-License-Identifier: Apache-2.0
"""What passes between processes: length-prefixed JSON, then raw RGB. Nothing is unpickled or decompressed."""

import json
import struct
from typing import Any

MAX_MESSAGE = 1 << 16  # between owner and server
MAX_FDS = 128
MAX_INPUTS = MAX_FDS - 2
LENGTH = struct.Struct("!I")


def frame(message: dict[str, Any]) -> bytes:
    body = json.dumps(message).encode()
    return LENGTH.pack(len(body)) + body
