# SPDX-License-Identifier: Apache-2.0
"""The slow libraries that only some code uses. Each is imported when code first names it, at no call's cost."""

import contextlib
import importlib
import re

_MODULES = {
    "pandas": ("pandas",),
    "scipy": ("scipy.integrate", "scipy.ndimage", "scipy.optimize", "scipy.signal", "scipy.spatial", "scipy.stats"),
    "skimage": ("skimage.io", "skimage.morphology"),
    "sklearn": ("sklearn.cluster", "sklearn.linear_model"),
}
_WORD = re.compile(r"\w{1,64}", re.ASCII)
_MOST_WORDS = 500  # so that they fit one message


def named_in(code: str) -> list[str]:
    return [library for library in _MODULES if library in code]


def importable_by(code: str) -> list[str]:
    """The words that may name a package: those of each line that imports, with a statement or a function."""
    words = (word for line in code.splitlines() if "import" in line for word in _WORD.findall(line))
    return list(dict.fromkeys(words))[:_MOST_WORDS]


def warm(library: str) -> None:
    """Runs in the server, whose later workers inherit the modules, and in a worker that was forked before that."""
    for module in _MODULES[library]:
        with contextlib.suppress(Exception):  # the code's own import will say what is wrong
            importlib.import_module(module)
