# SPDX-License-Identifier: Apache-2.0
"""Finds what sandboxed code may read: Python's library, its packages and the shared libraries under them."""

import os
import re
import sys
import sysconfig

import psutil

_PACKAGES = ("PIL", "numpy", "cv2", "matplotlib", "mpl_toolkits", "sympy", "mpmath")
_SYSTEM = ("/etc/ld.so.cache", "/usr/share/fonts", "/dev/urandom")
_LIBRARY_FOLDER = re.compile(r"lib|lib64|\w+-linux-\w+")


def readable_paths() -> tuple[str, ...]:
    """Call once the libraries are imported.

    Never a prefix, which can be /usr or a home folder, and never all of `sys.path`, where editable installs put whole
    projects with their data.
    """
    paths = {sysconfig.get_path("stdlib"), *_SYSTEM}
    paths.update(p for p in sys.path if os.path.basename(p) in ("site-packages", "dist-packages", "lib-dynload"))
    paths.update(path for name in _PACKAGES if name in sys.modules for path in sys.modules[name].__path__)
    # Extension modules imported later link against the neighbours of the libraries loaded now.
    loaded = {os.path.dirname(m.path) for m in psutil.Process().memory_maps() if ".so" in os.path.basename(m.path)}
    paths.update(folder for folder in loaded if _LIBRARY_FOLDER.fullmatch(os.path.basename(folder)))
    found = {form for path in paths if os.path.exists(path) for form in (path, os.path.realpath(path))}
    return tuple(sorted(path for path in found if not any(path.startswith(other + "/") for other in found)))
