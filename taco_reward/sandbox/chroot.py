# SPDX-License-Identifier: Apache-2.0
"""A root folder for the workers, for a container's root that has neither Landlock nor namespaces.

Nothing can be mounted there, and a hard link fails across file systems and copies across overlay layers. So the folder
holds copies of what the code may read, each package from when code first imports it. File modes do the guarding: a
worker has no capabilities, and seccomp keeps it from changing a mode or a group.
"""

import fnmatch
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from taco_reward.sandbox import installation, scratch
from taco_reward.sandbox.paths import within

_NOBODY = 65534
_GROUPS = range(20000, 65000)  # a container may map no more than 65,536 ids
_UNUSED = ("site-packages", "dist-packages", "test", "config-*", "__pycache__", "idlelib", "ensurepip")  # in the stdlib
_LINKED = re.compile(r"=> (/.*) \(0x")  # in the output of ldd
# What a server and its worker will do. Without capabilities, the worker must be stopped by the folder's mode.
_TRIAL = """
import ctypes, os, sys
os.chdir(sys.argv[1]); os.chmod(".", 0o100); os.mkdir("own"); os.chown("own", 65534, 65000)
os.chmod("own", 0o070); os.setgroups([65000]); os.chroot(".")
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
os.mkdir("own/made")
try: os.listdir("/")
except PermissionError: sys.exit(0)
sys.exit(1)
"""


def works() -> bool:
    """Whether this process has the rights, and TMPDIR keeps owners and modes and lets libraries load."""
    if os.geteuid() != 0 or shutil.which("ldd") is None:
        return False
    folder = scratch.make_root()
    try:
        trial = subprocess.run([sys.executable, "-I", "-S", "-c", _TRIAL, folder], capture_output=True)
        return trial.returncode == 0 and not os.statvfs(folder).f_flag & os.ST_NOEXEC
    finally:
        scratch.remove(folder)


class Root:
    """Fills `folder`, in which the sessions' scratch folders lie too. A package may take up to `most_bytes`."""

    def __init__(self, folder: str, readable: tuple[str, ...], most_bytes: int) -> None:
        self._folder, self._readable, self._most_bytes = folder, readable, most_bytes
        self._packages = installation.Packages()
        self._provided: set[str] = set()
        self._copied = installation.loaded_libraries()  # every worker inherits these, so it needs no file
        self._scratch_of: dict[int, str] = {}  # by group
        os.chmod(folder, 0o100)  # so that no session can list the others, or leave a file for them
        stdlib = Path(sysconfig.get_path("stdlib"))
        used = [path for path in stdlib.iterdir() if not any(fnmatch.fnmatch(path.name, name) for name in _UNUSED)]
        extensions = [entry for entry in sys.path if os.path.basename(entry) == "lib-dynload"]
        compiled = stdlib.glob(f"__pycache__/*.{sys.implementation.cache_tag}.pyc")
        self._copy([*map(str, [*used, *compiled]), *extensions, *installation.SYSTEM, *installation.ready_folders()])
        self.provide(installation.READY)

    def provide(self, names: Iterable[str]) -> None:
        """Copy the packages that have these names and all that they require, and those that this process imported."""
        for name in set(names) - self._provided:
            paths, size = self._packages.with_requirements(name)
            if paths and size <= self._most_bytes:  # or one import could fill the disk
                self._copy(paths)
                self._provided.add(name)
        self._copy([path for name in list(sys.modules) if "." not in name for path in self._packages.paths(name)])

    def reserve(self, own: str) -> None:
        """Leave the scratch folder `own` to a group that no other session has."""
        group = next(group for group in _GROUPS if not os.path.exists(self._scratch_of.get(group, "")))
        self._scratch_of[group] = own
        os.chown(own, _NOBODY, group)
        os.chmod(own, 0o070)

    def enter(self, own: str) -> str:
        """Move this process in, and return the path that its scratch folder has there."""
        # The user stays: without CAP_SYS_PTRACE, the owner could not see the open files of another's process.
        os.setgroups([os.stat(own).st_gid])
        os.chroot(self._folder)
        return own.removeprefix(self._folder)

    def _copy(self, paths: Iterable[str]) -> None:
        """Copy files and folders, and the shared libraries that those link against."""
        files = [file for path in paths for file in self._copy_tree(path)]
        libraries = [file for file in files if ".so" in os.path.basename(file)]
        if libraries:
            listing = subprocess.run(["ldd", *libraries], capture_output=True).stdout
            for library in set(_LINKED.findall(os.fsdecode(listing))):
                list(self._copy_tree(os.path.normpath(library)))

    def _copy_tree(self, path: str) -> Iterator[str]:
        """Yields each new file."""
        if path in self._copied or not os.path.exists(path):
            return
        real = os.path.realpath(path)
        if not any(within(real, folder) for folder in self._readable):  # a link to a project, say
            return
        self._copy_links(Path(path))
        if os.path.isdir(real):
            self._make_folder(real)
            for entry in os.scandir(real):
                if not (entry.is_symlink() and within(real, os.path.realpath(entry))):  # which would never end
                    yield from self._copy_tree(entry.path)
        elif os.path.isfile(real) and real not in self._copied and ".opt-" not in real:
            self._make_folder(os.path.dirname(real))
            os.close(os.open(self._folder + real, os.O_CREAT, 0o400))  # never writable, since workers are running
            shutil.copyfile(real, self._folder + real)
            status = os.stat(real)
            os.utime(self._folder + real, ns=(status.st_atime_ns, status.st_mtime_ns))  # or bytecode would be stale
            yield real
        self._copied.update((path, real))

    def _copy_links(self, path: Path) -> None:
        """Make `path` lead to the same place as outside, as from /lib to /usr/lib."""
        for link in filter(Path.is_symlink, (path, *path.parents)):
            folder = os.path.realpath(link.parent)
            self._make_folder(folder)
            if not os.path.lexists(copy := os.path.join(self._folder + folder, link.name)):
                os.symlink(os.path.relpath(link.resolve(), folder), copy)

    def _make_folder(self, real: str) -> None:
        if not os.path.isdir(self._folder + real):
            self._make_folder(os.path.dirname(real))
            os.mkdir(self._folder + real, 0o500)
