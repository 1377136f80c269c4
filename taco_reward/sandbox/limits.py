# SPDX-License-Identifier: Apache-2.0
"""Watches, from outside, the limits that no rlimit gives: threads (root ignores RLIMIT_NPROC) and total scratch use."""

import contextlib
import errno
import os
import shutil

from taco_reward.errors import Fault
from taco_reward.sandbox import scratch
from taco_reward.sandbox.config import MB, SandboxConfig


def breach(pid: int, folder: str, config: SandboxConfig, thorough: bool) -> str | None:
    """The limit that the process has passed, in words for the model. `thorough` also reads its memory map."""
    try:
        return _breach(pid, folder, config, thorough)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.ENAMETOOLONG):
            raise
        return "LimitError: the code made a folder that is unreadable or nested too deep."


def _breach(pid: int, folder: str, config: SandboxConfig, thorough: bool) -> str | None:
    sizes = {stat.st_ino: stat.st_size for stat in scratch.list_entries(folder, config.max_files).values()}
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # the process has just died
        if len(os.listdir(f"/proc/{pid}/task")) > config.max_threads:
            return f"LimitError: the code ran more than {config.max_threads} threads."
        # A deleted file holds its space while it is open or mapped.
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{fd}").startswith(folder):
                    stat = os.stat(f"/proc/{pid}/fd/{fd}")
                    sizes[stat.st_ino] = stat.st_size
        if thorough:
            with open(f"/proc/{pid}/maps", "rb") as maps:
                name = os.fsencode(folder)
                for line in maps:
                    if line.endswith(b"(deleted)\n") and name in line:
                        sizes.setdefault(int(line.split()[4]), config.file_mb * MB)  # its size cannot be read
    if len(sizes) > config.max_files:
        return f"LimitError: the code made more than {config.max_files} files."
    if sum(sizes.values()) > config.scratch_mb * MB:
        return f"LimitError: the code wrote more than {config.scratch_mb} MB of files."
    return None


def require_disk(folder: str, config: SandboxConfig, used: bool) -> None:
    """Raise `Fault` unless the disk can give a session its allowance.

    Once the code has `used` the folder, only a disk that is full of other people's files counts, so that the code
    cannot bring a failure about.
    """
    root = os.path.dirname(folder)
    if used and config.isolation != "none" and not os.path.isdir(folder):  # confined code cannot remove it
        raise Fault(f"Something removed the sandbox's scratch folder in {root}. Point TMPDIR at a folder left alone.")
    room = shutil.disk_usage(root).free
    if used and room < MB:
        room += sum(stat.st_size for stat in scratch.list_entries(folder, config.max_files).values())
    if room < (MB if used else config.scratch_mb * MB) or not os.access(root, os.W_OK):
        raise Fault(
            f"The sandbox's scratch disk at {root} is read-only or has under {config.scratch_mb} MB free. "
            "Free some space, point TMPDIR at another disk, or lower scratch_mb."
        )
