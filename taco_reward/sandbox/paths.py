# SPDX-License-Identifier: Apache-2.0
"""The paths that the code sees, which are the same in every session, and where they really lead."""

import os
from dataclasses import dataclass, field

HOME = "/mnt/data"
OUTPUT_FOLDER = f"{HOME}/temp_processed_images"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")


def image_paths(count: int) -> list[str]:
    """Where the code finds a session's `count` images. The first is also `image_path`."""
    return [f"{HOME}/input_{number}.png" for number in range(1, count + 1)]


def within(path: str, folder: str) -> bool:
    """Whether the normalised `path` is `folder` or lies under it."""
    return path == folder or path.startswith(folder + "/")


@dataclass(frozen=True)
class PathMap:
    """Leads `HOME` into one scratch folder. A convenience: the kernel does the guarding."""

    scratch: str
    installation: tuple[str, ...]
    adopted: set[str] = field(default_factory=set)  # outside paths that the code made up for its image

    def real(self, path: str) -> str:
        """The absolute path on this machine."""
        path = os.path.normpath(path if os.path.isabs(path) else os.path.join(os.getcwdb().decode(), path))
        if within(path, HOME):
            # This machine may keep Python, or its temporary files, under the real /mnt/data.
            if not any(within(path, root) for root in (self.scratch, *self.installation)):
                return self.scratch + path[len(HOME) :]
        elif path == os.path.dirname(HOME):
            return self.scratch  # `os.makedirs` and `realpath` look at each parent
        elif os.path.dirname(path) == "/tmp" and path.lower().endswith(IMAGE_SUFFIXES):
            return os.path.join(self.scratch, os.path.basename(path))
        elif path in self.adopted or (
            path.lower().endswith(IMAGE_SUFFIXES) and os.path.dirname(path) in map(os.path.dirname, self.adopted)
        ):
            return self.scratch + path
        return path

    def shown(self, text: str) -> str:
        """`text` with the scratch folder under its constant name."""
        return text.replace(self.scratch, HOME)
