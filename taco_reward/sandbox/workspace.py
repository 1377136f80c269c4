# SPDX-License-Identifier: Apache-2.0
"""A session's pictures, from inside its process: the inputs that it reads and the outputs that a call returns."""

import math
import os
import re
import stat

from PIL import Image

from taco_reward.images import load_image
from taco_reward.sandbox import scratch
from taco_reward.sandbox.config import SandboxConfig
from taco_reward.sandbox.paths import IMAGE_SUFFIXES, OUTPUT_FOLDER, PathMap, image_paths, within
from taco_reward.sandbox.pixels import map_pixels


class Workspace:
    """An input has no file until something other than Pillow or OpenCV asks for one."""

    def __init__(self, paths: PathMap, inputs: list[tuple[int, tuple[int, int]]], config: SandboxConfig) -> None:
        self.paths = paths
        self.image_paths = image_paths(len(inputs))
        self._config = config
        self._unwritten = dict(zip(map(paths.real, self.image_paths), inputs, strict=True))
        self._inputs = set(self._unwritten)
        self._shown: list[Image.Image] = []
        self._before: dict[str, tuple[int, int]] = {}
        os.mkdir(paths.real(OUTPUT_FOLDER))

    def shared_input(self, real: str) -> Image.Image | None:
        """The input at `real`, if it still has no file."""
        return map_pixels(*self._unwritten[real]) if real in self._unwritten else None

    def write_inputs(self, real: str, listing: bool) -> None:
        """Give a file to the input at `real`, or to all of them if their folder is being listed."""
        for path in list(self._unwritten) if listing and real == self.paths.scratch else [real]:
            if path in self._unwritten:
                map_pixels(*self._unwritten.pop(path)).save(path)
                self._before[path] = _version(os.stat(path))

    def existing_image(self, path: str) -> str:
        """`path` if the session has such a file, else the first input: models make up the name of their image."""
        real = self.paths.real(path)
        exists = real in self._unwritten or (within(real, self.paths.scratch) and os.path.isfile(real))
        return path if exists or not self.image_paths else self.image_paths[0]

    def show(self, image: Image.Image) -> None:
        """Return `image`, as it is now, from this call."""
        if 0 in image.size:
            raise ValueError(f"cannot show an empty image of {image.width}x{image.height} pixels")
        self._keep(load_image(image))

    def begin_call(self) -> None:
        self._shown = []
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
                self._keep(load_image(path))
            except ValueError:
                error = f"ImageError: {path} is damaged, too large or not an image."
        images, self._shown = self._shown, []
        if len(images) > self._config.max_images:
            error = f"LimitError: a call returns at most {self._config.max_images} images; the rest were dropped."
        return images[: self._config.max_images], error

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
