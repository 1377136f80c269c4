# SPDX-License-Identifier: Apache-2.0
"""The shared prefix outside the model: where rows go, and how pixels travel. tests/trainer has its exactness."""

import asyncio
import pickle
import random
from collections import Counter
from copy import deepcopy
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from PIL import Image
from transformers import AutoConfig, AutoProcessor
from verl.utils import tensordict_utils as tu
from verl.utils import transferqueue_utils
from verl.workers.engine.fsdp import transformer_impl

from taco_reward.backend.patches import processing, stored_pixels
from taco_reward.backend.patches.shared_prefix import limits, micro_batches
from taco_reward.backend.patches.shared_prefix.groups import Row, packed_length
from taco_reward.backend.patches.shared_prefix.placement import place
from taco_reward.backend.patches.shared_prefix.rollout import PromptPixels
from tests.support import rl_config


@pytest.mark.parametrize("seed", range(30))
def test_each_worker_gets_equally_many_rows_and_whole_groups_where_they_fit(seed):
    draw = random.Random(seed)
    workers, mini_batches, size, prompts = (draw.randint(1, most) for most in (4, 3, 8, 4))
    if size * prompts % workers:  # which verl refuses
        size *= workers
    real = prompts * mini_batches - draw.randrange(prompts)  # verl pads for less than a mini-batch
    rows = [
        (f"{'group' if group < real else 'pad'}{group}_{n}_0", {"prompt_len": prompt, "is_padding": group >= real})
        for group, prompt in enumerate(draw.choices(range(1, 3000), k=prompts * mini_batches))
        for n in range(size)
    ]
    draw.shuffle(rows)
    keys, tags = (
        [key for key, _ in rows],
        [tag | {"seq_len": tag["prompt_len"] + draw.randint(1, 400)} for _, tag in rows],
    )
    partitions, share = place(keys, tags, workers, mini_batches), size * prompts // workers

    assert sorted(sum(partitions, [])) == list(range(len(keys))) and len({*map(len, partitions)}) == 1
    cells = {
        (worker, n // share, keys[row].split("_")[0])
        for worker, own in enumerate(partitions)
        for n, row in enumerate(own)
    }
    assert {batch for _, batch, group in cells if "group" in group} == set(range(mini_batches))
    if prompts % workers == 0:
        assert max(Counter(group for *_, group in cells if "group" in group).values()) == 1


@pytest.mark.parametrize("seed", range(30))
def test_micro_batches_keep_the_budget_and_split_only_a_group_that_exceeds_it(seed):
    draw, groups, count = random.Random(seed), [], 0
    for prompt in draw.choices(range(1, 50), k=draw.randint(1, 6)):
        lengths = [prompt + draw.randint(1, 30) for _ in range(draw.randint(1, 8))]
        groups.append([Row(count + n, torch.zeros(length), None, prompt, []) for n, length in enumerate(lengths)])
        count += len(lengths)
    budget = draw.randint(80, 300)
    filled = micro_batches.fill(groups, budget)
    parts = [set(part) for batch in filled for part in batch]
    assert all((set(group) in parts) == (packed_length(group) <= budget) for group in groups)

    spread = micro_batches.spread(filled, wanted := draw.randint(len(filled), count))
    assert len(spread) == wanted and all(0 < sum(map(packed_length, batch)) <= budget for batch in spread)
    assert sorted(row.index for batch in spread for part in batch for row in part) == list(range(count))


class Queue:
    """verl's queue needs Ray. The real one runs in tests/trainer."""

    def __init__(self):
        self.partitions, self.fetched = {"train": {}, stored_pixels.PARTITION: {}}, []

    async def async_kv_put(self, key, partition, fields):
        self.partitions[partition][key] = fields["pixels"].clone()

    async def async_kv_batch_get(self, keys, partition):
        self.fetched += keys
        return {
            "pixels": torch.nested.as_nested_tensor(
                [self.partitions[partition][key] for key in keys], layout=torch.jagged
            )
        }

    def kv_list(self, partition):
        return {partition: self.partitions[partition]}

    def kv_clear(self, keys, partition):
        for key in keys:
            del self.partitions[partition][key]


@pytest.fixture
def queue(monkeypatch):
    monkeypatch.setattr(stored_pixels, "tq", queue := Queue())
    return queue


def test_rows_get_their_own_pixels_back_though_each_prompt_is_stored_and_fetched_once(queue, qwen):
    config = AutoConfig.from_pretrained(qwen)
    photo, other, crop, video = torch.randn(4, 4000, 6)
    grid, prompt = [[1, 40, 100]], [1, *[config.image_token_id] * 1000, *[config.video_token_id] * 1000]
    film = {"pixel_values_videos": video, "video_grid_thw": torch.tensor(grid)}
    rows = [
        {"pixel_values": torch.cat(images), "image_grid_thw": torch.tensor(grid * len(images))} | film
        for images in ([photo, crop], [photo], [other], [photo, crop, crop])
    ]

    async def travel():
        pixels = PromptPixels("group", config)
        sent = [pickle.dumps(pixels.take_out(row, prompt)) for row in [*rows, {}]]
        await pixels.flush()
        assert len(sent[1]) < photo.nbytes / 20 and len(sent[0]) < 1.1 * crop.nbytes
        # The first row, which stored the photo, has been dropped or has gone to another worker.
        batch = tu.list_of_dict_to_tensordict([{"multi_modal_inputs": pickle.loads(row)} for row in sent[1:]])
        client = SimpleNamespace(async_get_data=lambda _: asyncio.sleep(0, batch))
        with patch.object(transferqueue_utils.tq, "get_client", return_value=client):
            return await transferqueue_utils._async_meta_to_realdata(SimpleNamespace(extra_info={}, size=len(batch)))

    fetched = asyncio.run(travel())
    assert len(queue.fetched) == len(queue.partitions[stored_pixels.PARTITION]) == 3
    for_stock_forward = transformer_impl.extract_multi_modal_inputs(fetched.get("multi_modal_inputs"))
    torch.testing.assert_close(
        for_stock_forward, {name: torch.cat([row[name] for row in rows[1:]]) for name in rows[0]}
    )


def test_pixels_stay_for_as_long_as_their_group_has_a_prompt_or_a_row_in_the_queue(queue):
    queue.partitions["train"] = dict.fromkeys(["playing", "sampled_5_0"])
    stored = queue.partitions[stored_pixels.PARTITION] = dict.fromkeys(["playing_0", "sampled_0", "gone_0", "gone_1"])
    stored_pixels.sweep()
    assert list(stored) == ["playing_0", "sampled_0"]


def test_processor_works_once_for_a_group_on_each_image_and_video_and_gives_the_same(qwen):
    processor, video = AutoProcessor.from_pretrained(qwen), torch.rand(4, 3, 56, 56) * 255
    photo, crop = Image.effect_noise((84, 56), 50).convert("RGB"), Image.new("RGB", (84, 56), "red")

    def process(images):
        text = "<|video_pad|>" + "<|image_pad|>" * len(images)
        return dict(processor(text=[text], images=deepcopy(images), videos=[video.clone()], return_tensors="pt"))

    shown = [[photo], [photo], [photo, crop], [crop, photo]]
    expected = [*map(process, shown)]

    async def play():
        with processing.once_for("group", processor):  # in threads, as verl's loops call it
            return await asyncio.gather(
                *(asyncio.get_running_loop().run_in_executor(None, process, it) for it in shown)
            )

    images, videos = processor.image_processor, processor.video_processor
    with (
        patch.object(type(images), "preprocess", autospec=True, side_effect=type(images).preprocess) as on_images,
        patch.object(type(videos), "preprocess", autospec=True, side_effect=type(videos).preprocess) as on_videos,
    ):
        torch.testing.assert_close(asyncio.run(play()), expected, atol=0, rtol=0)
    assert (on_images.call_count, on_videos.call_count) == (2, 1) and not processing._results


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("actor.use_kl_loss=true", None),
        ("model.use_fused_kernels=true", "use_fused_kernels"),
        ("actor.ulysses_sequence_parallel_size=2", "Ulysses"),
        ("actor.strategy=megatron", "megatron"),
        ("actor.policy_loss.loss_mode=clip_cov", "clip_cov"),
        ("actor.policy_loss.loss_mode=geo_mean", "geo_mean"),
        ("actor.policy_loss.loss_mode=bypass_mode", None),
        ("actor.loss_agg_mode=seq-mean-token-sum-norm", "loss_scale_factor"),
    ],
)
def test_settings_under_which_it_cannot_apply_are_named(qwen, override, reason):
    config = rl_config(f"actor_rollout_ref.{override}")
    model, actor = config.actor_rollout_ref.model, config.actor_rollout_ref.actor
    found = limits.model_obstacle(model, AutoConfig.from_pretrained(qwen), actor.ulysses_sequence_parallel_size)
    found = found or limits.loss_obstacle(actor) or limits.engine_obstacle(config)
    assert reason in found if reason else found is None


def test_other_architectures_and_dropout_are_named(qwen):
    model, hf_config = rl_config().actor_rollout_ref.model, AutoConfig.from_pretrained(qwen)
    assert "not Qwen2.5-VL" in limits.model_obstacle(model, AutoConfig.for_model("qwen3_vl_moe"), 1)
    hf_config.text_config.attention_dropout = 0.1
    assert "dropout" in limits.model_obstacle(model, hf_config, 1)
