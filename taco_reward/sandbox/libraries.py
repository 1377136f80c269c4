# SPDX-License-Identifier: Apache-2.0
"""The slow libraries that only some code uses. Each is imported when code first names it, at no call's cost."""

import contextlib
import importlib

_MODULES = {
    "pandas": ("pandas",),
    "scipy": ("scipy.integrate", "scipy.ndimage", "scipy.optimize", "scipy.signal", "scipy.spatial", "scipy.stats"),
    "skimage": ("skimage.io", "skimage.morphology"),
    "sklearn": ("sklearn.cluster", "sklearn.linear_model"),
}


def named_in(code: str) -> list[str]:
    return [library for library in _MODULES if library in code]


def warm(library: str) -> None:
    """Runs in the server, whose later workers inherit the modules, and in a worker that was forked before that."""
    for module in _MODULES[library]:
        with contextlib.suppress(Exception):  # the code's own import will say what is wrong
            importlib.import_module(module)
