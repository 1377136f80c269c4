# SPDX-License-Identifier: Apache-2.0
"""Traces for verl's SFT trainer. Its own dataset masks by turn, so it would train on the observations."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import Dataset

from taco_reward.backend.checked_rows import CheckedRows, Facts
from taco_reward.credit import Segment
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import DataError


class TraceDataset(Dataset):
    """A row holds its views, which `PixelLoader` turns into tensors."""

    def __init__(self, files: ProblemFiles, positions: list[int], encode: Callable[[Problem], Trajectory]) -> None:
        self._files, self._positions, self._encode = files, positions, encode

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, item: int) -> dict[str, Any]:
        trajectory = self._encode(self._files[self._positions[item]])
        whole = trajectory.context()
        learnt = [0] * len(trajectory.prompt.token_ids) + [segment != Segment.OTHER for segment in trajectory.segments]
        return {"input_ids": torch.tensor(whole.token_ids), "loss_mask": torch.tensor(learnt), "views": whole.views}

    def check(self, checked: CheckedRows, max_length: int, rank: int, world_size: int) -> None:
        """Encode this rank's share of the rows, so that a bad one stops the run now."""

        def find(problem: Problem) -> Facts:
            return {"length": len(self._encode(problem).context().token_ids)}

        def fits(_: Problem, facts: Facts) -> None:
            if facts["length"] > max_length:
                raise DataError(
                    f"the prompt and trace take {facts['length']} tokens, and data.max_length is {max_length}. "
                    "Raise that, or lower the recipe's max_pixels"
                )

        checked.check(self._files, self._positions, find, fits, rank, world_size)
