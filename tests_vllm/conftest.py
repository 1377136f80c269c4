# SPDX-License-Identifier: Apache-2.0
"""Small models of both architectures, and scripted servers for them. One event loop serves every test."""

import asyncio
import json

import pytest
import transformers

from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.episode.config import EpisodeConfig
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import save_template
from tests.support import CORPUS
from tests_vllm import cluster, engine


@pytest.fixture(scope="session")
def run():
    """Its patches reach only this process. The real engines run in others."""
    loop = asyncio.new_event_loop()
    with pytest.MonkeyPatch.context() as patch:
        engine.install(patch)
        cluster.install(patch)
        yield loop.run_until_complete
    for task in (tasks := asyncio.all_tasks(loop)):
        task.cancel()
    if tasks:
        loop.run_until_complete(asyncio.wait(tasks))
    loop.close()


def build(folder, **options):
    """As in Qwen's own files, a tag is several tokens, there are two end tokens, and sampling has odd defaults."""
    build_tiny_model(folder, [*CORPUS, ">生>田>白>目>石"], **options)  # these five begin with the same byte
    save_template("$question", folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ends = {"eos_token_id": [tokenizer.eos_token_id, tokenizer.pad_token_id]}
    odd = {"do_sample": True, "temperature": 0.1, "top_k": 1, "top_p": 0.001, "repetition_penalty": 1.05}
    (folder / "generation_config.json").write_text(json.dumps(ends | odd))
    return folder


@pytest.fixture(scope="session")
def qwen2_5(tmp_path_factory):
    return build(tmp_path_factory.mktemp("qwen2_5"))


@pytest.fixture(scope="session")
def qwen3(tmp_path_factory):
    """With Qwen3-VL's own smallest image, to which both sides must enlarge a crop."""
    folder = build(tmp_path_factory.mktemp("qwen3"), qwen3=True)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor.size["shortest_edge"] = 256 * 256
    processor.save_pretrained(folder)
    return folder


@pytest.fixture
def folder(request):
    """Qwen2.5-VL's, unless a test asks for each."""
    return request.getfixturevalue(getattr(request, "param", "qwen2_5"))


@pytest.fixture(scope="session")
def codec(qwen2_5):
    """For text, which both models tokenise alike."""
    return Codec(transformers.AutoProcessor.from_pretrained(qwen2_5), "$question", EpisodeConfig())


@pytest.fixture(scope="session")
def clusters(run):
    """Servers and workers take seconds to start, so tests share those that have the same settings."""
    servers, made = {}, {}

    def get(folder, *overrides, engine=(), count=1, recipe="taco"):
        for rank in range(count):
            if (folder, engine, rank) not in servers:
                servers[folder, engine, rank] = run(cluster.launch(cluster.configure(folder, *engine), rank))
        if (key := (folder, overrides, engine, count, recipe)) not in made:
            config = cluster.configure(folder, *engine, *overrides, recipe=recipe)
            made[key] = cluster.Cluster(config, [servers[folder, engine, rank] for rank in range(count)])
        return made[key]

    yield get
    for each in made.values():
        run(each.close())
