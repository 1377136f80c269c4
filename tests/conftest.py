# SPDX-License-Identifier: Apache-2.0
"""Small models that tests in several folders share."""

from functools import cache

import pytest

from tests.startup import sitecustomize  # noqa: F401
from tests.support import CORPUS

SLOWEST = {"test_quickstarts": 0, "test_real_run": 1, "test_own_parts": 2}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Pretrained models make a test long. Training runs go first, so that no process is left with one at the end,
    and none of them starts beside the gigabytes that the pretrained models leave in a process."""
    for item in items:
        if item.get_closest_marker("teachers"):
            item.add_marker(pytest.mark.long)
    items.sort(key=lambda item: (SLOWEST.get(item.path.stem, len(SLOWEST)), item.path.parent.name != "trainer"))


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    """A random Qwen2.5-VL. As in Qwen's own tokenizer, each tag is several tokens and merges with its neighbours."""
    from taco_reward.demo.tiny_model import build_tiny_model
    from taco_reward.tokens.prompt import save_template

    folder = tmp_path_factory.mktemp("qwen")
    build_tiny_model(folder, CORPUS)
    save_template("$question", folder)
    return folder


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """From the name of a family in `tests.families` to the folder of a random model. Copy it before you change it."""
    from tests.families import build_model

    return cache(lambda name: build_model(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def smolvlm(tmp_path_factory):
    """SmolVLM's real processor and tokenizer, from the Hub, on a small random model of its architecture."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

    name, folder = "HuggingFaceTB/SmolVLM-256M-Instruct", tmp_path_factory.mktemp("smolvlm")
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 128}}
    AutoProcessor.from_pretrained(name, do_image_splitting=False, image_seq_len=4, **sizes).save_pretrained(folder)
    config = AutoConfig.from_pretrained(name)
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config.vision_config.update(small)
    config.text_config.update(small | {"num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.3})
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config, dtype=torch.float32).save_pretrained(folder)
    return folder
