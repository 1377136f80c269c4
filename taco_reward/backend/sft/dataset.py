# SPDX-License-Identifier: Apache-2.0
"""Traces for verl's SFT trainer. Its own dataset masks by turn, so it would train on the observations."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import Dataset

from taco_reward.credit import Segment
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.data.screening import check_rows
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import DataError
from taco_reward.tokens.codec import tokenizer_of
from taco_reward.tokens.vision import PixelInputs, position_ids


class TraceDataset(Dataset):
    def __init__(
        self, files: ProblemFiles, positions: list[int], encode: Callable[[Problem], Trajectory], processor: Any
    ) -> None:
        self._files, self._positions, self._encode, self._processor = files, positions, encode, processor
        self._pixels = PixelInputs(processor)
        self._image_id = tokenizer_of(processor).convert_tokens_to_ids(str(getattr(processor, "image_token", "")))

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, item: int) -> dict[str, Any]:
        trajectory = self._encode(self._files[self._positions[item]])
        whole = trajectory.context()
        pixels = self._pixels(whole.views)
        learnt = [0] * len(trajectory.prompt.token_ids) + [segment != Segment.OTHER for segment in trajectory.segments]
        grids = pixels.get("image_grid_thw")
        return {
            "input_ids": torch.tensor(whole.token_ids),
            "loss_mask": torch.tensor(learnt),
            "position_ids": position_ids(self._processor, whole.token_ids, self._image_id, grids),
            "multi_modal_inputs": pixels,
        }

    def check(self, max_length: int, rank: int, world_size: int) -> None:
        """Encode this rank's share of the rows, so that a bad one stops the run now."""

        def fits(problem: Problem) -> None:
            if (length := len(self._encode(problem).context().token_ids)) > max_length:
                raise DataError(
                    f"the prompt and trace take {length} tokens, and data.max_length is {max_length}. "
                    "Raise that, or lower the recipe's max_pixels"
                )

        check_rows(self._files, self._positions[rank::world_size], fits)
