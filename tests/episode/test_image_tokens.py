# SPDX-License-Identifier: Apache-2.0
"""The codec counts a Qwen-VL image's tokens without running the processor."""

import pytest
from PIL import Image
from transformers import AutoProcessor

from taco_reward.episode.config import EpisodeConfig
from taco_reward.tokens.codec import Codec


@pytest.mark.parametrize("size", [(32, 32), (42, 70), (3100, 33), (601, 455), (1500, 1071)])
def test_image_has_as_many_tokens_as_the_processor_gives_it(qwen, size):
    processor, image = AutoProcessor.from_pretrained(qwen), Image.new("RGB", size)
    codec = Codec(processor, "$question", EpisodeConfig())
    expected = processor(text=[processor.image_token], images=[image])["input_ids"][0]
    assert codec.fill(processor.image_token, [], [image]) == expected
