# SPDX-License-Identifier: Apache-2.0
"""A session's pictures, from inside its process: the inputs that it reads and the outputs that a call returns."""

import contextlib
import functools
import io
import math
import os
import re
import stat
from collections.abc import Callable, Iterator

from PIL import Image, JpegImagePlugin

from taco_reward.images import load_image
from taco_reward.sandbox import scratch
from taco_reward.sandbox.config import SandboxConfig
from taco_reward.sandbox.paths import HOME, IMAGE_SUFFIXES, OUTPUT_FOLDER, PathMap, image_paths, within
from taco_reward.sandbox.pixels import map_pixels

Input = tuple[int, tuple[int, int]]  # the descriptor of its shared pixels, and its size


class Workspace:
    """An input has no file until something other than Pillow or OpenCV asks for one."""

    def __init__(self, paths: PathMap, inputs: list[Input], config: SandboxConfig) -> None:
        self.paths = paths
        self.image_paths = image_paths(len(inputs))
        self._config = config
        self._originals = dict(zip(map(paths.real, self.image_paths), inputs, strict=True))
        self._unwritten = dict(self._originals)
        self._inputs = set(self._originals)  # the paths that hold an input, under its own name or a made-up one
        self._shown: list[Image.Image] = []
        self._shown_drawings: set[object] = set()
        self._saved_drawings: dict[str, tuple[tuple[int, int], object]] = {}  # by path: its version, and what it holds
        self._last_replaced = ""
        self._before: dict[str, tuple[int, int]] = {}
        os.mkdir(paths.real(OUTPUT_FOLDER))

    def shared_input(self, real: str) -> Input | None:
        """The input at `real`, if it still has no file."""
        return self._unwritten.get(real)

    def write_inputs(self, real: str, listing: bool) -> None:
        """Give a file to the input at `real`, or to all of them if their folder is being listed."""
        for path in self._originals if listing and real == self.paths.scratch else [real]:
            if path in self._unwritten:
                map_pixels(*self._unwritten.pop(path)).save(path, "PNG")
                self._inputs.add(path)
                self._before[path] = _version(os.stat(path))

    def replace(self, real: str) -> None:
        """The code is about to put something of its own at `real`."""
        self._inputs.discard(real)
        # Forgotten here, since a file that is rewritten within one tick of the clock can keep its version.
        for known in (self._unwritten, self._before, self._saved_drawings):
            known.pop(real, None)
        self._last_replaced = real

    def name_input(self, path: str) -> str:
        """Put a copy of the first input at `path`, unless a file is there: models make up the name of their image.

        Returns what `image_path` should hold. Saving to it replaces the copy alone.
        """
        if not self.image_paths:
            return path
        if not os.path.isabs(path) and not within(self.paths.real(path), self.paths.scratch):
            path = os.path.join(HOME, os.path.basename(path))
        if not within(real := self.paths.real(path), self.paths.scratch):
            self.paths.adopted.add(real)
            real = self.paths.real(path)
        if real in self._unwritten or os.path.isfile(real):
            return path
        if os.path.isdir(real) or not within(real, self.paths.scratch):
            return self.image_paths[0]
        self._unwritten[real] = next(iter(self._originals.values()))
        self._inputs.add(real)
        return path

    def show(self, image: Image.Image) -> None:
        """Return `image`, as it is now, from this call."""
        if 0 in image.size:
            raise ValueError(f"cannot show an empty image of {image.width}x{image.height} pixels")
        self._keep(load_image(image))

    def show_drawing(self, drawing: object, render: Callable[[], Image.Image]) -> None:
        """Return a figure's `drawing` once, however often and in whatever form it is shown and saved."""
        if drawing not in self._shown_drawings:
            # Its file comes first, which the code may open and show as well.
            file = next((path for path in list(self._saved_drawings) if self._drawing_in(path) is drawing), None)
            self._keep(load_image(file or render()))
            self._shown_drawings.add(drawing)

    @contextlib.contextmanager
    def saving(self, drawing: object) -> Iterator[None]:
        """Note that the image file written in this block holds `drawing`."""
        self._last_replaced = ""
        yield
        if (path := self._last_replaced).lower().endswith(IMAGE_SUFFIXES):
            self._saved_drawings[path] = _version(os.stat(path)), drawing

    def begin_call(self) -> None:
        self._shown, self._shown_drawings = [], set()
        self._before = self._image_files()

    def end_call(self, printed: str, processed: object, assigned: bool) -> tuple[list[Image.Image], str | None]:
        """The images shown, then the files named; failing both, the files written. Also what went wrong, if any."""
        files = self._image_files()
        written = [path for path, version in files.items() if self._before.get(path) != version]
        named = _mentioned(printed, [path for path in files if path in written or path not in self._inputs], written)
        error = None
        for path in processed if isinstance(processed, list | tuple) else [processed]:
            if isinstance(path, str | os.PathLike) and os.fsdecode(path).lower().endswith(IMAGE_SUFFIXES):
                real = self.paths.real(os.fsdecode(path))
                if assigned:
                    self.write_inputs(real, listing=False)
                if real in written or (assigned and (real in files or real in self._inputs)):
                    named.append(real)
                elif assigned:
                    error = f"FileNotFoundError: processed_path is {os.fsdecode(path)}, but no image was saved there."
        for path in dict.fromkeys(named if named or self._shown else written):
            if len(self._shown) > self._config.max_images:
                break
            try:
                if (drawing := self._drawing_in(path)) is not None:
                    self.show_drawing(drawing, functools.partial(load_image, path))
                elif not any(_is_jpeg_of(path, image) for image in self._shown):
                    self._keep(load_image(path))
            except ValueError:
                error = f"ImageError: {path} is damaged, too large or not an image."
        images, self._shown = self._shown, []
        if len(images) > self._config.max_images:
            error = f"LimitError: a call returns at most {self._config.max_images} images; the rest were dropped."
        return images[: self._config.max_images], error

    def _drawing_in(self, path: str) -> object | None:
        version, drawing = self._saved_drawings.get(path, (None, None))
        return drawing if version and os.path.isfile(path) and _version(os.stat(path)) == version else None

    def _keep(self, image: Image.Image) -> None:
        most = self._config.max_image_pixels
        if image.width * image.height > most:
            scale = math.sqrt(most / (image.width * image.height))
            width = min(most, max(1, int(image.width * scale)))
            image = image.resize((width, max(1, min(int(image.height * scale), most // width))))
        # One past the limit is kept, to know that it was passed. A picture both shown and saved counts once.
        if len(self._shown) <= self._config.max_images and image not in self._shown:
            self._shown.append(image)

    def _image_files(self) -> dict[str, tuple[int, int]]:
        entries = scratch.list_entries(self.paths.scratch, self._config.max_files)
        return {
            path: _version(status)
            for path, status in sorted(entries.items())
            if stat.S_ISREG(status.st_mode) and path.lower().endswith(IMAGE_SUFFIXES)
        }


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_mtime_ns, status.st_size


def _is_jpeg_of(path: str, image: Image.Image) -> bool:
    """Whether the file is `image` saved as a JPEG: then the same settings give the same pixels again."""
    with contextlib.suppress(OSError), Image.open(path) as file:
        if isinstance(file, JpegImagePlugin.JpegImageFile) and file.size == image.size:
            settings = {"qtables": file.quantization, "subsampling": JpegImagePlugin.get_sampling(file)}
            image.convert(file.mode).save(again := io.BytesIO(), "JPEG", **settings)
            return Image.open(again).tobytes() == file.tobytes()
    return False


def _mentioned(printed: str, files: list[str], written: list[str]) -> list[str]:
    """The `files` whose names were printed, in that order. Of namesakes, the one whose path fits best."""
    found = []
    for name in {os.path.basename(path) for path in files if os.path.basename(path) in printed}:
        namesakes = [path for path in files if os.path.basename(path) == name]
        for match in list(re.finditer(rf"(?<![\w.-]){re.escape(name)}(?!\w)", printed))[: len(files)]:
            backwards = printed[: match.end()][::-1]
            fits = [(len(os.path.commonprefix([backwards, p[::-1]])), p in written, p) for p in namesakes]
            found.append((match.start(), max(fits)[2]))
    return [path for _, path in sorted(found)]
