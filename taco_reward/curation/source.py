# SPDX-License-Identifier: Apache-2.0
"""Reads the input file's rows inside a curation worker."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem


class Source(ProblemFiles):
    """`home` is the user's, for a worker that was given another: ~ in a row must still mean the user's."""

    def __init__(self, path: Path, home: Path | None = None, encoding: str | None = None) -> None:
        super().__init__(path, encoding)
        self.path, self._home = path, home

    def problem(self, position: int) -> Problem:
        row = self[position]
        images, observed = ([*map(self._at_home, sources)] for sources in (row.images, row.response_images))
        return replace(row, images=images, response_images=observed, video=self._at_home(row.video))

    def _at_home(self, source: Any) -> Any:
        if self._home and isinstance(source, Path) and source.is_relative_to(Path.home()):
            return self._home / source.relative_to(Path.home())
        return source
