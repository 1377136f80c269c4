# SPDX-License-Identifier: Apache-2.0
"""Every error of ours. Each takes one message and nothing else, so it survives pickling across Ray."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class TacoError(Exception):
    """The root of this package's errors."""


class ConfigError(TacoError, ValueError):
    """A setting, or the machine, rules the run out. The message names the fix."""


class DataError(TacoError, ValueError):
    """An input file, row or image cannot be used. The message names the fix."""


class Fault(TacoError):
    """Our machinery failed, through no fault of the model. Worth a retry, and never a score."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """End a program on our own errors with their message, not a traceback. Ray keeps a remote error's class."""
    try:
        yield
    except TacoError as error:
        sys.exit(f"error: {getattr(error, 'cause', error)}")
