# SPDX-License-Identifier: Apache-2.0
"""Adapts the libraries inside the fork server, never in the owner: constant paths, shared pixels and `show`."""

import builtins
import functools
import importlib
import io
import logging
import os
import pathlib
import random
import shutil
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from PIL import Image

from taco_reward.images import load_image
from taco_reward.sandbox import png, snippet
from taco_reward.sandbox.figures import Figures
from taco_reward.sandbox.paths import HOME, within
from taco_reward.sandbox.pixels import map_array, map_pixels
from taco_reward.sandbox.workspace import Input, Workspace

_ONE_PATH = "open stat lstat access listdir scandir rmdir remove unlink chdir readlink".split()
_PATH_KEYWORDS = ("file", "path", "filename", "src", "dst")
_WARM = "numpy.random PIL.ImageDraw PIL.ImageEnhance PIL.ImageFilter".split()

_set = setattr  # replacing a library's function is beyond what a type checker accepts
_workspace: Workspace | None = None  # None in the server itself


def _active() -> Workspace:
    assert _workspace is not None
    return _workspace


_figures = Figures(_active)


def install() -> None:
    """Import and patch once, so that no session pays for it."""
    for module in (*snippet.MODULES.values(), *_WARM):
        importlib.import_module(module)
    _silence_libraries()
    _patch_files()
    _patch_pillow()
    _patch_opencv()
    _figures.install()


def activate(workspace: Workspace) -> None:
    """Point the patches at a session, and make its random numbers and names repeatable."""
    global _workspace
    _workspace = workspace
    for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME"):
        os.environ.pop(name, None)
    os.environ.update(HOME=HOME, MPLCONFIGDIR=HOME)
    sys.dont_write_bytecode = True
    sys.argv = [snippet.FILENAME]
    tempfile.tempdir = HOME
    random.seed(0)
    np.random.seed(0)
    names = random.Random(0)
    _set(uuid, "uuid4", lambda: uuid.UUID(int=names.getrandbits(128), version=4))
    _set(tempfile, "_name_sequence", iter(lambda: f"{names.getrandbits(32):08x}", None))


def display(*values: object) -> None:
    """Show values as a notebook does: a picture as itself, a part of a plot as its figure, and the rest as text."""
    for value in values:
        parts = value if isinstance(value, list | tuple) and value else [value]
        pictures = [part for part in parts if isinstance(part, Image.Image | Artist)]
        for image in pictures:
            if isinstance(image, Image.Image):
                _show(image)
        _figures.display([part for part in pictures if isinstance(part, Artist)])
        if value is not None and len(pictures) < len(parts):
            print(repr(value))


def end_call(failed: bool) -> None:
    _figures.end_call(failed)


def _silence_libraries() -> None:
    """A library's warnings and logs would pass for something that the code printed."""
    warnings.simplefilter("ignore")
    _set(warnings, "showwarning", lambda *_, **__: None)  # libraries put filters of their own in front
    logging.lastResort = logging.NullHandler()
    sys.unraisablehook = lambda _: None


def _real(path: Any) -> str | None:
    """Where `path` leads, if that is in the scratch folder."""
    if _workspace is None or not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path):
        return None
    real = _workspace.paths.real(os.fsdecode(path))
    return real if within(real, _workspace.paths.scratch) else None


def _redirect(path: Any, listing: bool = False, writing: bool = False, replacing: bool = False) -> Any:
    if _workspace is None or (real := _real(path)) is None:
        return path
    if writing:  # Thyme's code saves into folders that it never made
        os.makedirs(os.path.dirname(real), exist_ok=True)
    if replacing:
        _workspace.replace(real)
    _workspace.write_inputs(real, listing)
    if not os.path.isabs(path):
        return path
    return os.fsencode(real) if isinstance(path, bytes) else real


def _redirected(function: Callable[..., Any], paths: int = 1, **how: bool) -> Callable[..., Any]:
    """`function`, with its first `paths` arguments led into the scratch folder."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if how.get("listing") and not args and not kwargs:
            args = (".",)
        if kwargs.get("dir_fd") is None:
            args = (*(_redirect(path, **how) for path in args[:paths]), *args[paths:])
            kwargs = {k: _redirect(v, **how) if k in _PATH_KEYWORDS else v for k, v in kwargs.items()}
        return function(*args, **kwargs)

    return wrapper


def _shared(path: Any) -> Input | None:
    return None if _workspace is None or (real := _real(path)) is None else _workspace.shared_input(real)


def _show(image: Image.Image, *_: Any, **__: Any) -> None:
    _active().show(image)


def _patch_files() -> None:
    native_open, native_getcwd = io.open, os.getcwd

    def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        # scikit-learn looks in the second for thread pools to limit, and each has one thread already.
        if _workspace is not None and file in (os.devnull, "/proc/self/maps"):
            file = os.dup(0)  # which is /dev/null. A chroot has no devices
        file = _redirect(file, writing="r" not in mode, replacing="w" in mode or "x" in mode)
        return native_open(file, mode, *args, **kwargs)

    _set(builtins, "open", open_file)
    _set(io, "open", open_file)
    for name in _ONE_PATH:
        _set(os, name, _redirected(getattr(os, name), listing=name in ("listdir", "scandir")))
    _set(os, "mkdir", _redirected(os.mkdir, replacing=True))
    for name in ("rename", "replace"):
        _set(os, name, _redirected(getattr(os, name), paths=2))
    _set(os, "getcwd", lambda: _workspace.paths.shown(native_getcwd()) if _workspace else native_getcwd())
    # Modes and times cannot be set here, and `shutil.copy` should work all the same.
    for name in ("copymode", "copystat"):
        _set(shutil, name, lambda *_, **__: None)
    if sys.version_info < (3, 11):  # its pathlib binds the functions at import
        for name in {*_ONE_PATH, "mkdir", "rename", "replace"} & set(vars(pathlib._NormalAccessor)):
            _set(pathlib._NormalAccessor, name, staticmethod(open_file if name == "open" else getattr(os, name)))


def _patch_pillow() -> None:
    native_open = Image.open

    def open_image(fp: Any, *args: Any, **kwargs: Any) -> Image.Image:
        if (shared := _shared(fp)) is None:
            return native_open(fp, *args, **kwargs)
        image = map_pixels(*shared)
        vars(image).update(format="PNG", filename=os.fspath(fp), n_frames=1, is_animated=False)
        return image

    Image.init()
    Image.MAX_IMAGE_PIXELS = None  # the memory limit is the guard here
    Image.register_save("PNG", png.save)
    _set(Image, "open", open_image)
    _set(Image.Image, "show", _show)


def _patch_opencv() -> None:
    import cv2

    native_read = _redirected(cv2.imread)

    def imread(filename: Any, flags: int = cv2.IMREAD_COLOR) -> Any:
        if flags in (cv2.IMREAD_COLOR, cv2.IMREAD_UNCHANGED) and (shared := _shared(filename)) is not None:
            return cv2.cvtColor(map_array(*shared), cv2.COLOR_RGBA2BGR)
        return native_read(filename, flags)

    def imshow(winname: str, mat: Any) -> None:
        _show(load_image(cv2.imencode(".bmp", mat)[1].tobytes()))

    _set(cv2, "imread", imread)
    _set(cv2, "imshow", imshow)
    for name in dir(cv2):
        if name.startswith("imwrite"):
            _set(cv2, name, _raising(_redirected(getattr(cv2, name), writing=True, replacing=True)))
    for name in ("imreadmulti", "imcount", "haveImageReader"):
        _set(cv2, name, _redirected(getattr(cv2, name)))
    _set(cv2, "waitKey", lambda *_, **__: -1)
    for name in ("namedWindow", "destroyWindow", "destroyAllWindows"):
        _set(cv2, name, lambda *_, **__: None)


def _raising(write: Callable[..., bool]) -> Callable[..., bool]:
    """OpenCV reports a failed write by returning False, which no model's code looks at."""

    @functools.wraps(write)
    def wrapper(filename: Any, *args: Any, **kwargs: Any) -> bool:
        if not write(filename, *args, **kwargs):
            advice = "" if _real(filename) else f" Save it under {HOME}."
            raise OSError(f"cv2.{write.__name__} could not write {os.fsdecode(filename)}.{advice}")
        return True

    return wrapper
