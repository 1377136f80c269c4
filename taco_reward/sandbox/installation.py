# SPDX-License-Identifier: Apache-2.0
"""Finds what sandboxed code may read: Python's library, its packages and the shared libraries under them."""

import csv
import os
import re
import sys
import sysconfig
from collections import defaultdict
from importlib.metadata import distributions

import psutil
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

READY = ("PIL", "numpy", "cv2", "matplotlib", "mpl_toolkits", "sympy", "mpmath")
SYSTEM = ("/etc/ld.so.cache", "/usr/share/fonts", "/dev/urandom")
_SITES = ("site-packages", "dist-packages")
_LIBRARY_FOLDER = re.compile(r"lib|lib64|\w+-linux-\w+")


def readable_paths() -> tuple[str, ...]:
    """Call once the libraries are imported.

    Never a prefix, which can be /usr or a home folder, and never all of `sys.path`, where editable installs put whole
    projects with their data.
    """
    paths = {sysconfig.get_path("stdlib"), *SYSTEM}
    paths.update(p for p in sys.path if os.path.basename(p) in (*_SITES, "lib-dynload"))
    paths.update(ready_folders())
    # Extension modules imported later link against the neighbours of the libraries loaded now.
    loaded = set(map(os.path.dirname, loaded_libraries()))
    paths.update(folder for folder in loaded if _LIBRARY_FOLDER.fullmatch(os.path.basename(folder)))
    found = {form for path in paths if os.path.exists(path) for form in (path, os.path.realpath(path))}
    return tuple(sorted(path for path in found if not any(path.startswith(other + "/") for other in found)))


def ready_folders() -> list[str]:
    """Of the libraries that every session has, wherever they are installed."""
    return [path for name in READY if name in sys.modules for path in sys.modules[name].__path__]


def loaded_libraries() -> set[str]:
    return {area.path for area in psutil.Process().memory_maps() if ".so" in os.path.basename(area.path)}


class Packages:
    """The files and folders in site-packages that a top-level module needs. Nothing is imported to find them."""

    def __init__(self) -> None:
        self._entries: defaultdict[str, set[str]] = defaultdict(set)  # by module: the paths of that name
        self._owners: defaultdict[str, set[str]] = defaultdict(set)  # by path: the distributions with files there
        self._sizes: defaultdict[str, int] = defaultdict(int)  # by path
        self._paths: defaultdict[str, set[str]] = defaultdict(set)  # by distribution
        self._requires: dict[str, list[str]] = {}
        for site in (entry for entry in sys.path if os.path.basename(entry) in _SITES and os.path.isdir(entry)):
            for entry in os.listdir(site):
                self._entries[entry.partition(".")[0]].add(os.path.join(site, entry))
            for distribution in distributions(path=[site]):
                name = canonicalize_name(distribution.name or "")
                self._requires.setdefault(name, distribution.requires or [])
                record = (distribution.read_text("RECORD") or "").splitlines()
                for row in csv.DictReader(record, ["file", "hash", "size"]):
                    top = row["file"].partition("/")[0]
                    if top not in ("", "..", "__pycache__"):
                        path = f"{site}/{top}"
                        self._paths[name].add(path)
                        self._owners[path].add(name)
                        self._sizes[path] += int(row["size"] or 0)

    def paths(self, module: str) -> set[str]:
        own = self._entries.get(module, set())
        return own.union(*(self._paths[name] for path in own for name in self._owners[path]))

    def with_requirements(self, module: str) -> tuple[set[str], int]:
        """Also their size in bytes."""
        paths, seen = self.paths(module), set()
        pending = {name for path in self._entries.get(module, ()) for name in self._owners[path]}
        while pending:
            name = pending.pop()
            seen.add(name)
            paths |= self._paths[name] or self.paths(name.replace("-", "_"))  # Debian's packages have no RECORD
            pending |= set(map(_required, self._requires.get(name, ()))) - seen - {""}
        return paths, sum(self._sizes[path] for path in paths)


def _required(line: str) -> str:
    """The distribution that a line of `Requires-Dist` asks for, or "" if only an extra or another platform does."""
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return ""
    is_needed = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
    return canonicalize_name(requirement.name) if is_needed else ""
