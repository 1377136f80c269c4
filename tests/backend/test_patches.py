# SPDX-License-Identifier: Apache-2.0
"""The bugs in verl that we patch. When a `verl_still` test fails, verl has changed and the patch can go."""

import inspect
import pickle
import subprocess
import sys

import pytest
import torch
from tensordict import TensorDict
from transformers import AutoModelForImageTextToText
from verl.models.transformers import qwen2_vl
from verl.utils import tensordict_utils as tu
from verl.workers import engine_workers
from verl.workers.engine import base

from taco_reward.backend.patches.position_ids import fix_position_ids


def batch_of(lengths, pack):
    rows = [torch.arange(4 * length).view(4, length) + 100 * row for row, length in enumerate(lengths)]
    ids = torch.nested.as_nested_tensor([row[0] for row in rows], layout=torch.jagged)
    return TensorDict({"input_ids": ids, "position_ids": pack(rows)}, len(rows)), rows


def as_transfer_queue(rows):
    return torch.nested.as_nested_tensor(rows, layout=torch.jagged)


def as_sft_loader(rows):
    return pickle.loads(pickle.dumps(tu.nested_tensor_from_tensor_list(rows)))


def packed_for_the_model(batch):
    """What the engine takes with `use_remove_padding`, as on a GPU."""
    tu.maybe_fix_3d_position_ids(batch)
    return [chunk["position_ids"].values().tolist() for chunk in tu.chunk_tensordict(batch, len(batch))]


@pytest.mark.parametrize("pack", [as_transfer_queue, as_sft_loader])
@pytest.mark.parametrize("lengths", [[7, 7, 7, 7], [7], [4, 4], [4], [3, 3], [16, 16, 16, 16], [5, 7, 5]])
def test_each_row_keeps_its_own_position_ids(lengths, pack):
    batch, rows = batch_of(lengths, pack)
    fix_position_ids(batch)
    fix_position_ids(batch)
    assert torch.equal(batch["position_ids"].values(), torch.cat(rows, dim=1))
    assert packed_for_the_model(batch) == [row.tolist() for row in rows]


def test_verl_still_corrupts_rows_of_one_length():
    batch, rows = batch_of([8, 8], as_transfer_queue)
    assert packed_for_the_model(batch) != [row.tolist() for row in rows]


def test_verl_still_fails_without_images_and_the_patch_keeps_the_tower_in_the_graph(qwen):
    model = AutoModelForImageTextToText.from_pretrained(qwen).model
    arguments = (model, torch.tensor([[5, 6]]), None, None, None, None, None)
    with pytest.raises(AttributeError, match="mean"):
        inspect.unwrap(qwen2_vl._get_input_embeds)(*arguments)
    embeddings, _ = qwen2_vl._get_input_embeds(*arguments)
    assert torch.equal(embeddings, model.get_input_embeddings()(arguments[1]))
    embeddings.sum().backward()
    assert model.visual.patch_embed.proj.weight.grad is not None


def test_every_batch_meets_the_patch_on_its_way_to_the_engine():
    for method in (
        engine_workers.TrainingWorker.train_mini_batch,
        base.BaseEngine.train_batch,
        base.BaseEngine.infer_batch,
    ):
        assert "maybe_fix_3d_position_ids(data)" in inspect.getsource(method)
    assert engine_workers.maybe_fix_3d_position_ids is base.maybe_fix_3d_position_ids is fix_position_ids


@pytest.mark.parametrize("level", ["WARNING", "ERROR"])
def test_warning_is_printed_once_even_after_vllm_has_muted_the_root_logger(level):
    program = (
        "import logging, taco_reward.backend.patches; logging.basicConfig();"
        f"[each.setLevel('{level}') for each in (logging.root, *logging.root.handlers)];"
        "logging.getLogger('taco_reward.report').warning('An alarm')"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.count("An alarm") == 1
