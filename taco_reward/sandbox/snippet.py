# SPDX-License-Identifier: Apache-2.0
"""Accepts code as models write it: ready names, stray indents, a made-up `image_path` and a bare last expression."""

import ast
import importlib
import re
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any

from PIL import Image, UnidentifiedImageError

from taco_reward.sandbox.paths import OUTPUT_FOLDER
from taco_reward.sandbox.workspace import Workspace

FILENAME = "<code>"
MODULES = {
    **{name: name for name in ("os", "re", "json", "math", "random", "string", "numpy", "cv2", "sympy", "PIL")},
    **{"np": "numpy", "cv": "cv2", "plt": "matplotlib.pyplot"},
}
_RESOLVE, _DISPLAY = "__name_input__", "__display__"
_FENCE = re.compile(r"\s*```(?:python3?|py)?[ \t]*\r?\n(.*)```\s*", re.DOTALL)


def namespace(workspace: Workspace, display: Callable[..., None]) -> dict[str, Any]:
    """The globals that a session starts with."""
    names: dict[str, Any] = {alias: importlib.import_module(module) for alias, module in MODULES.items()}
    names.update(__name__="__main__", Image=Image, UnidentifiedImageError=UnidentifiedImageError)
    names.update(image_paths=list(workspace.image_paths), temp_output_dir=OUTPUT_FOLDER)
    if workspace.image_paths:
        names["image_path"] = workspace.image_paths[0]
    names[_RESOLVE] = workspace.name_input
    names[_DISPLAY] = names["display"] = display
    return names


def prepare(source: str) -> tuple[CodeType, bool]:
    """Compile `source`, and say whether it assigns `processed_path`."""
    fenced = _FENCE.fullmatch(source)
    source, tree = _parse(fenced[1] if fenced else source)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr) and not _has_semicolon(source, last):
        last.value = ast.copy_location(ast.Call(ast.Name(_DISPLAY, ast.Load()), [last.value], []), last)
    assigned = False
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Name(id="image_path")], value=ast.Constant(value=str()) as literal):
                node.value = ast.copy_location(ast.Call(ast.Name(_RESOLVE, ast.Load()), [literal], []), literal)
            case ast.Name(id="processed_path", ctx=ast.Store()):
                assigned = True
    return compile(ast.fix_missing_locations(tree), FILENAME, "exec", dont_inherit=True), assigned


def _has_semicolon(source: str, statement: ast.stmt) -> bool:
    """With which a notebook is told to show nothing."""
    line = source.encode().splitlines()[(statement.end_lineno or 1) - 1]
    return line[statement.end_col_offset :].lstrip().startswith(b";")


def _parse(source: str) -> tuple[str, ast.Module]:
    """The source as it was repaired, and its tree."""
    try:
        return source, ast.parse(source, FILENAME)
    except IndentationError as error:
        # Indented as a whole, or with a first line that is out of step with the rest.
        first, _, rest = source.lstrip().partition("\n")
        for repaired in (textwrap.dedent(source), f"{first}\n{textwrap.dedent(rest)}"):
            try:
                return repaired, ast.parse(repaired, FILENAME)
            except SyntaxError:
                continue
        raise error
