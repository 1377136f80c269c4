# SPDX-License-Identifier: Apache-2.0
"""Makes a batch's pixel tensors in the trainer's own process, one step before they are needed.

They are eight times the size of the views. Made by verl's loader, 17 batches of them would wait in shared memory.
Its workers only decode and tokenise, and send the views through a pipe.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from PIL.Image import Image
from torchdata.stateful_dataloader import StatefulDataLoader

from taco_reward.tokens.codec import tokenizer_of
from taco_reward.tokens.vision import PixelInputs, position_ids

Batch = dict[str, Any]


class PixelLoader:
    """Takes the place of verl's `loader` over a `TraceDataset`."""

    def __init__(self, loader: StatefulDataLoader, processor: Any) -> None:
        self._loader, self._processor, self._collate = loader, processor, loader.collate_fn
        self._pixels = PixelInputs(processor)
        self._image_id = tokenizer_of(processor).convert_tokens_to_ids(str(getattr(processor, "image_token", "")))
        self._state: dict[str, Any] = {}
        loader.collate_fn = partial(_tokens_and_views, self._collate)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        batches = iter(self._loader)
        with ThreadPoolExecutor(1) as thread:
            ahead = thread.submit(self._fetch, batches)
            while True:
                fetched = ahead.result()
                if fetched is None:
                    return
                batch, self._state = fetched
                ahead = thread.submit(self._fetch, batches)
                yield batch

    def state_dict(self) -> dict[str, Any]:
        """As of the batch that is being trained on. verl's loader is one further."""
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loader.load_state_dict(state)

    def start_anew(self) -> None:
        """Forget a loaded state."""
        self._loader.next_iter_state = None

    def _fetch(self, batches: Iterator[tuple[Batch, list[list[Image]]]]) -> tuple[Batch, dict[str, Any]] | None:
        batch, views = next(batches, ({}, []))
        if not batch:
            return None
        rows = []
        for token_ids, own in zip(batch["input_ids"].unbind(), views, strict=True):
            pixels = self._pixels(own)
            positions = position_ids(self._processor, token_ids.tolist(), self._image_id, pixels.get("image_grid_thw"))
            rows.append({"position_ids": positions, "multi_modal_inputs": pixels})
        return batch | self._collate(rows), self._loader.state_dict()


def _tokens_and_views(collate: Any, rows: list[dict[str, Any]]) -> tuple[Batch, list[list[Image]]]:
    views = [row.pop("views") for row in rows]
    return collate(rows), views
