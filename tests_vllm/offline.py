# SPDX-License-Identifier: Apache-2.0
"""Samples from vLLM's real engine with no server. Several models share one process, since it is slow to start."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import patch

from tests_vllm import cpu


@contextmanager
def engine_process():
    environment = cpu.environment() | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    with (
        patch.dict(os.environ, environment),
        patch("sys.path", [*environment["PYTHONPATH"].split(os.pathsep), *sys.path]),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        yield process


def sample(models, prompts, max_tokens):
    """For each folder and dtype in `models`, the tokens written after each prompt, with their log-probabilities."""
    with engine_process() as process:
        return [process.submit(_sample, *model, prompts, max_tokens).result() for model in models]


def _sample(folder, dtype, prompts, max_tokens):
    from vllm import LLM, SamplingParams

    sizes = {"max_model_len": 256, "max_num_batched_tokens": 256, "max_num_seqs": 64, "skip_mm_profiling": True}
    engine = LLM(str(folder), dtype=dtype, enforce_eager=True, **sizes)
    config = engine.llm_engine.model_config.hf_config
    image, media = config.image_token_id, [config.image_token_id, config.video_token_id]
    requests = [
        {
            # vLLM expands each placeholder itself.
            "prompt_token_ids": [token for before, token in pairwise([None, *ids]) if not before == token == image],
            "multi_modal_data": {"image": views},
        }
        for ids, views in prompts
    ]
    # The log-probabilities are the model's own, from before this bias.
    params = SamplingParams(max_tokens=max_tokens, logprobs=0, logit_bias=dict.fromkeys(media, -100))
    replies = [reply.outputs[0] for reply in engine.generate(requests, params, use_tqdm=False)]
    return [
        (
            list(reply.token_ids),
            [odds[token].logprob for token, odds in zip(reply.token_ids, reply.logprobs, strict=True)],
        )
        for reply in replies
    ]
