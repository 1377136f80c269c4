# SPDX-License-Identifier: Apache-2.0
"""Makes, measures and removes scratch folders, whatever the code left in them."""

import contextlib
import fcntl
import glob
import os
import shutil
import subprocess
import tempfile
import time
from os import scandir  # bound now: a worker's patched one would write out the input images

_PREFIX = "taco-sandbox-"
_GRACE_SECONDS = 60  # a folder this young may not have been locked yet


def make_root() -> str:
    """A private folder for one server's sessions."""
    return os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))


def sessions_in(root: str) -> str:
    """The folder that holds each session's scratch folder."""
    return os.path.join(root, "sessions")


def claim(root: str) -> None:
    """Lock `root` while this process lives, and clear away those of servers that were killed with their owners."""
    fcntl.flock(os.open(root, os.O_RDONLY), fcntl.LOCK_SH)
    for other in glob.glob(os.path.join(glob.escape(os.path.dirname(root)), _PREFIX + "*")):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            fd = os.open(other, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, fd)
            stat = os.fstat(fd)
            if stat.st_uid == os.getuid() and time.time() - stat.st_mtime > _GRACE_SECONDS:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(other)


def remove(folder: str) -> None:
    """Remove `folder` if it exists, following no links."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        if os.path.lexists(folder):  # the code made folders that are unreadable, or nested too deep for Python
            subprocess.run(["chmod", "-R", "u+rwx", folder], capture_output=True)
            subprocess.run(["rm", "-rf", folder], capture_output=True)


def list_entries(folder: str, most: int) -> dict[str, os.stat_result]:
    """What lies under `folder`, following no links, and stopping just past `most` entries."""
    entries: dict[str, os.stat_result] = {}
    pending = [folder]
    while pending:
        # Running code may remove or replace what was just listed.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), scandir(pending.pop()) as listing:
            for entry in listing:
                with contextlib.suppress(FileNotFoundError):
                    entries[entry.path] = entry.stat(follow_symlinks=False)
                if len(entries) > most:
                    return entries
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return entries
