# SPDX-License-Identifier: Apache-2.0
"""The sandbox's settings and limits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from taco_reward.images import MAX_PIXELS

MB = 1 << 20


def as_code(preload: str) -> str:
    """The same program, in a spelling that is never taken for the name of a file."""
    return preload + "\n" * preload.endswith(".py")


class SandboxConfig(BaseModel):
    """Limits hold for one session, unless a field says otherwise."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    timeout: float = Field(default=10, gt=0, le=3600, description="Seconds of CPU time and sleep for a call.")
    isolation: Literal["auto", "landlock", "bubblewrap", "chroot", "none"] = "auto"
    workers: int | None = Field(default=None, ge=1, le=1024, description="Calls that run at once; None is one a core.")
    preload: str = Field(default="", description="Python, or a .py file, run in each session before its first call.")
    memory_mb: int = Field(default=2048, ge=128, le=1 << 20, description="Address space beyond the warm interpreter.")
    max_threads: int = Field(default=32, ge=1, le=1024)
    file_mb: int = Field(default=256, ge=1, le=1 << 20, description="Size of one file.")
    scratch_mb: int = Field(default=512, ge=1, le=1 << 20, description="Size of all files together.")
    max_files: int = Field(default=256, ge=8, le=100_000, description="Files and folders in the scratch folder.")
    max_output_chars: int = Field(default=4000, ge=64, le=1_000_000, description="For stdout and the error, each.")
    max_images: int = Field(default=4, ge=1, le=64, description="Images that one call returns.")
    max_image_pixels: int = Field(default=16_000_000, ge=1024, le=MAX_PIXELS, description="Larger ones are shrunk.")
    cache_mb: int = Field(default=512, ge=0, description="Decoded input images kept for later sessions, in all.")

    @field_validator("preload")
    @classmethod
    def _read_file(cls, preload: str) -> str:
        try:
            return as_code(Path(preload).expanduser().read_text("utf-8-sig")) if preload.endswith(".py") else preload
        except OSError as error:
            raise ValueError(f"{error.strerror}. Name a .py file, or give the code itself") from None

    def for_inputs(self, sizes: Sequence[Sequence[int]]) -> "SandboxConfig":
        """The limits of a session on images of these sizes, which must not use up what the code is allowed."""
        inputs_mb = sum(4 * width * height for width, height in sizes) // MB
        grown = {name: getattr(self, name) + inputs_mb for name in ("memory_mb", "file_mb", "scratch_mb")}
        return self.model_copy(update=grown)
