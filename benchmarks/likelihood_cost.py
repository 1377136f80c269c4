# SPDX-License-Identifier: Apache-2.0
"""The tokens that vLLM's real engine reads for a likelihood probe, and for the same value from `prompt_logprobs`.

`tests_vllm/test_likelihood.py` runs it on a CPU, with a short prefix.
"""

import asyncio
import math
import random
from types import SimpleNamespace
from typing import Any

from omegaconf import OmegaConf
from transformers import AutoProcessor

from benchmarks.harness import Figures, run
from taco_reward.backend.rl.policy import ServerPolicy
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.likelihood import weigh_answer
from taco_reward.episode.policy import GREEDY, Request
from taco_reward.episode.probes import ask_for_answer
from taco_reward.tokens.codec import Codec

ANSWERS = {"letter": "B", "sentence": "The red car is parked behind the old bus"}


class Client:
    """verl's client, over an engine that takes one request at a time. A server would batch those of a probe."""

    def __init__(self, engine: Any) -> None:
        self.engine, self.requests, self.read = engine, 0, 0

    def ask(self, prompt_ids: list[int], **params: Any) -> Any:
        from vllm import SamplingParams

        (reply,) = self.engine.generate({"prompt_token_ids": prompt_ids}, SamplingParams(**params), use_tqdm=False)
        self.requests, self.read = self.requests + 1, self.read + len(prompt_ids) - reply.num_cached_tokens
        return reply

    async def generate(self, _: str, prompt_ids: list[int], sampling_params: dict[str, Any], **__: Any) -> Any:
        (output,) = self.ask(prompt_ids, **sampling_params | {"logprobs": 0}).outputs
        scores = [odds[token].logprob for token, odds in zip(output.token_ids, output.logprobs, strict=True)]
        return SimpleNamespace(token_ids=output.token_ids, log_probs=scores, stop_reason="completed", extra_fields={})


def measure(model: str, prefix_tokens: int, **options: Any) -> dict[str, Figures]:
    from vllm import LLM

    length = prefix_tokens + 64
    sizes = {"max_model_len": length, "max_num_batched_tokens": length, "max_num_seqs": 8}
    client = Client(LLM(model, logprobs_mode="processed_logprobs", enable_prefix_caching=True, **sizes, **options))
    codec = Codec(AutoProcessor.from_pretrained(model), "$question", EpisodeConfig())
    policy = ServerPolicy(client, OmegaConf.create({"name": "vllm", "full_determinism": False}), {}, codec.decode)
    cue, rest = ask_for_answer(codec, [], 0, "</think>\n<answer>")

    def likelihood(request: Request, answer: str) -> float:
        return asyncio.run(weigh_answer(policy.generate, codec, request, rest, answer)).likelihood or 0.0

    def prompt_logprobs(request: Request, answer: str) -> float:
        scored = codec.text(f"{rest}{answer}</")
        odds = client.ask(request.token_ids + scored, max_tokens=1, prompt_logprobs=0).prompt_logprobs[-len(scored) :]
        return math.exp(sum(each[token].logprob for token, each in zip(scored, odds, strict=True)) / (len(scored) - 1))

    found = {}
    for probe in (likelihood, prompt_logprobs):
        for kind, answer in ANSWERS.items():
            prefix = random.Random(kind).choices(range(1000, 100_000), k=prefix_tokens)
            client.engine.reset_prefix_cache()
            client.ask(prefix, max_tokens=1)  # the rollout
            client.requests, client.read = 0, 0
            value = probe(Request(prefix + cue, [], 16, ("</answer>",), GREEDY), answer)
            found[f"{probe.__name__}, {kind}"] = {
                "value": value,
                "requests": client.requests,
                "tokens_read": client.read,
            }
    return found


def tokens_read(model: str, prefix_tokens: int = 4096) -> Figures:
    return {name: found["tokens_read"] for name, found in measure(model, prefix_tokens).items()}


if __name__ == "__main__":
    run(tokens_read)
