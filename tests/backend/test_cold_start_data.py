# SPDX-License-Identifier: Apache-2.0
"""The cold start's batches: the processor's own tensors, made in the trainer, and resumed where they stopped."""

from functools import partial
from itertools import islice

import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader
from verl.utils.dataset.dataset_utils import SFTTensorCollator
from verl.utils.tokenizer import hf_processor

from taco_reward.backend.sft.dataset import TraceDataset
from taco_reward.backend.sft.loader import PixelLoader
from taco_reward.data.problem import Problem
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import EpisodeConfig
from taco_reward.tokens.codec import Codec
from tests.support import call, ending, picture

TRACE = f"{call()}<sandbox_output><image></sandbox_output>{ending('B')}"
ROWS = [
    Problem("Which?", "B", [picture((90 + 30 * n, 70), "red")], response=TRACE, response_images=[picture((40, 64))])
    if n % 3
    else Problem("Why" + "?" * n, "B", response=ending("B", "<think>So."))
    for n in range(8)
]


@pytest.fixture(scope="module")
def processor(qwen):
    return hf_processor(str(qwen))


@pytest.fixture(scope="module")
def encode(processor):
    return partial(encode_trace, Codec(processor, "$question", EpisodeConfig()))


@pytest.fixture
def loader(processor, encode):
    def loader(workers):
        rows = TraceDataset(ROWS, list(range(len(ROWS))), encode)
        verls = StatefulDataLoader(rows, 2, num_workers=workers, collate_fn=SFTTensorCollator("no_padding"))
        return PixelLoader(verls, processor)

    return loader


def test_batches_hold_the_processors_tensors_and_no_pixel_is_in_shared_memory(loader, processor, encode):
    rows = iter(ROWS)
    for batch in loader(workers=1):
        assert batch.keys() == {"input_ids", "loss_mask", "position_ids", "multi_modal_inputs"}
        for n, pixels in enumerate(batch["multi_modal_inputs"].tolist()):
            whole = encode(next(rows)).context()
            stock = dict(processor.image_processor(whole.views, return_tensors="pt")) if whole.views else {}
            torch.testing.assert_close(pixels, stock, rtol=0, atol=0)
            assert not any(tensor.is_shared() for tensor in pixels.values())
            ids = torch.tensor([whole.token_ids])
            kinds = (ids == processor.image_token_id).long()
            rope, _ = processor.get_rope_index(ids, mm_token_type_ids=kinds, image_grid_thw=stock.get("image_grid_thw"))
            assert batch["input_ids"][n].tolist() == whole.token_ids
            assert torch.equal(batch["position_ids"].unbind()[n][1:], rope[:, 0])
    assert next(rows, None) is None


@pytest.mark.parametrize("workers", [0, 2])
def test_a_resume_goes_on_with_the_batch_that_was_fetched_ahead(loader, workers):
    def tokens(batches):
        return [batch["input_ids"].values().tolist() for batch in batches]

    first, resumed = loader(workers), loader(workers)
    before = tokens(islice(first, 2))
    resumed.load_state_dict(first.state_dict())
    assert before + tokens(resumed) == tokens(loader(0))
