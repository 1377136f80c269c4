# SPDX-License-Identifier: Apache-2.0
"""A chat model behind vLLM's OpenAI-compatible server.

No request sets `prompt_logprobs` or `echo`: they hold a vocabulary of logits for every token of the prompt, and skip
the prefix cache. `log_probs` has the server cut the prompt before a token and generate that token instead, and reads
its raw probability. The cut is counted in tokens, so it may fall inside a character.
"""

import asyncio
import math
import re
from collections.abc import Sequence
from threading import Condition
from typing import Any, TypeVar

from cachetools import LRUCache, cached
from PIL.Image import Image

from taco_reward.chat.connection import TEMPLATE_FIX, Connection, data_url
from taco_reward.chat.protocol import ChatConfig, Message
from taco_reward.chat.replies import Completed, Position, Rendered, Scored, Tokenized, Written
from taco_reward.chat.text import continuation, defused_parts, forced, gap, opens_thought
from taco_reward.chat.tokens import TOP, fold, shared_length, weigh
from taco_reward.errors import ConfigError, Fault
from taco_reward.tokens.grammar import ANSWER, ANSWER_END
from taco_reward.tokens.vision import fingerprint, fit_view

CACHE_BYTES = 512 << 20  # the pictures of a step of 128 groups, as PNGs
MASKED = -9999.0  # how vLLM writes a probability of 0
MAX_RUN = TOP - 4  # tokens forced in one request. Fewer than TOP, so that the bias would show among the likeliest
BIAS = 100  # the most that vLLM adds to a logit. It can leave one request's allowed_token_ids on another
BIASED = -BIAS / 2  # a token is this unlikely, among the TOP likeliest, only once the bias has been applied
MAX_WRAPPERS = 5
_WRAPPER = re.compile(r"\s*(?:<\|begin_of_box\|>|</?think>|\*+)?\s*")  # a token that may come before a verdict
_MARKUP = re.compile(r"\A\s*<think>\s*</think>\s*|<\|(?:begin|end)_of_box\|>")  # GLM's
_PRINTED_PARTS = re.compile(r"\[\{'type': 'text', 'text': ['\"]\Z")  # a template took a list of parts for a string
_NOT_RAW = "{} does not give the model's own probabilities. Serve it with --logprobs-mode raw_logprobs, the default."
# Left out, vLLM takes these from the model's generation_config.json, where a top_k of 1 makes all samples alike.
_PLAIN = {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
Content = list[dict[str, Any]]
Reply = TypeVar("Reply", bound=Completed)


class EndpointChat:
    def __init__(self, config: ChatConfig) -> None:
        self._config, self._server = config, Connection(config)
        self._opens_thought = False  # whether the template writes <think>, even with thinking switched off

    async def ready(self) -> None:
        model, url = self._config.model, self._server.url
        try:
            served = [entry.id for entry in await self._server.models()]
        except Fault as error:
            fix = f"Start it with `vllm serve {model}` (see docs/verifier.md), or correct url and api_key_env."
            raise ConfigError(f"{error} {fix}") from None
        if model not in served:
            raise ConfigError(self._server.redact(f"{url} serves {served}, not {model}. Set model to one of those."))

    async def write(
        self, message: Message, *, max_tokens: int, n: int = 1, temperature: float = 0, seed: int = 0, start: str = ""
    ) -> list[str]:
        asked = n if temperature else 1  # vLLM refuses several greedy replies
        options = {"max_completion_tokens": max_tokens, "n": asked, "temperature": temperature, "seed": seed}
        choices = (await self._complete(await self._content(message), forced(start), Written, options)).choices
        if len(choices) != asked:
            raise Fault(f"{self._server.url} gave {len(choices)} replies, not {asked}.")
        texts = [self._server.redact(continuation(start, _unwrap(choice.message.content))) for choice in choices]
        return texts * (n // asked)

    async def choose(self, message: Message, options: Sequence[str]) -> list[float]:
        positions = (await self._score(await self._content(message), "", MAX_WRAPPERS + 1)).positions
        first = next((position for position in positions if not _WRAPPER.fullmatch(position.token)), positions[0])
        return await weigh(self, message, options, [(top.token, top.logprob) for top in first.top_logprobs])

    async def log_probs(self, message: Message, start: str, text: str) -> list[float]:
        if not text.strip():
            return []
        content, reply = await self._content(message), forced(start + text)
        # This request also fills the prefix cache for those that follow.
        whole = await self._complete(content, reply, Rendered, {"max_completion_tokens": 1, "temperature": 0})
        head = whole.prompt_text.removesuffix(reply)
        prompts = (head + forced(start), head + forced(start) + gap(start), whole.prompt_text)
        before, spaced, ids = await asyncio.gather(*map(self._tokenize, prompts))
        first = shared_length(before, ids)  # a token that spans the joint belongs to `text`
        image_tokens = whole.usage.prompt_tokens - len(ids)  # the server adds them after the cut

        async def force(cut: int, count: int) -> list[float]:
            """Favour the `count` tokens that follow `cut`, and score as many as the model writes in order."""
            run = ids[cut : cut + count]
            options: dict[str, Any] = {"truncate_prompt_tokens": cut, "truncation_side": "right"}
            options |= {"logit_bias": {str(token): BIAS for token in run}, "return_tokens_as_token_ids": True}
            scored = await self._score(content, reply, len(run), options)
            if not scored.usage or scored.usage.prompt_tokens != cut + image_tokens:
                raise Fault(f"{self._server.url} did not keep to truncate_prompt_tokens. Serve the model with vLLM.")
            return self._in_order(run, scored.positions)

        # The model often spells the text as we do, and then one run is enough.
        scores = await force(first, MAX_RUN)
        rest = await asyncio.gather(*(force(cut, 1) for cut in range(first + len(scores), len(ids))))
        return fold(scores + [score for (score,) in rest], shared_length(spaced, ids) - first)

    def _in_order(self, run: list[int], positions: list[Position]) -> list[float]:
        names = [f"token_id:{token}" for token in run]
        if len(positions) != len(run) or any(position.token not in names for position in positions):
            raise Fault(f"{self._server.url} did not keep to logit_bias. Serve the model with vLLM.")
        for position in positions:
            if not any(top.logprob > BIASED and top.token not in names for top in position.top_logprobs):
                raise ConfigError(_NOT_RAW.format(self._server.url))
        followed = shared_length(names, [position.token for position in positions])
        return [position.logprob for position in positions[:followed]]

    async def _score(self, content: Content, start: str, count: int, options: dict[str, Any] | None = None) -> Scored:
        greedy = {"max_completion_tokens": count, "temperature": 0, "logprobs": True, "top_logprobs": TOP}
        scored = await self._complete(content, start, Scored, greedy | (options or {}))
        for position in scored.positions:
            if position.logprob <= MASKED:
                raise Fault(f"{self._server.url} gave a token without its probability.")
            if sum(math.exp(min(top.logprob, 1)) for top in position.top_logprobs) > 1.01:
                raise ConfigError(_NOT_RAW.format(self._server.url))
        return scored

    async def _complete(self, content: Content, start: str, kind: type[Reply], options: dict[str, Any]) -> Reply:
        # No system turn: Molmo's template refuses one.
        body: dict[str, Any] = {
            "model": self._config.model,
            "messages": [{"role": "user", "content": content}],
            "chat_template_kwargs": {"enable_thinking": False},
            "return_prompt_text": True,
        }
        # A template that opens a thought closes it again before a reply that is begun, even an empty one.
        if begun := bool(start) or self._opens_thought:
            body["messages"].append({"role": "assistant", "content": start})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        reply = await self._server.ask(f"{self._server.url}/chat/completions", kind, body | _PLAIN | options)
        if (prompt := reply.prompt_text) is None:
            return reply
        if not prompt.endswith(start) or _PRINTED_PARTS.search(prompt.removesuffix(start)):
            raise ConfigError(f"{self._server.url} rewrote the start of a reply. {TEMPLATE_FIX}")
        if not begun and opens_thought(prompt):
            self._opens_thought = True
            return await self._complete(content, start, kind, options)
        return reply

    async def _tokenize(self, prompt: str) -> list[int]:
        body = {"model": self._config.model, "prompt": prompt, "add_special_tokens": False}
        return (await self._server.ask(f"{self._server.root}/tokenize", Tokenized, body)).tokens

    async def _content(self, message: Message) -> Content:
        return await asyncio.to_thread(lambda: [self._part(part) for part in defused_parts(message)])

    def _part(self, part: str | Image) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "image_url", "image_url": {"url": _data_url(part, self._config.max_pixels)}}


@cached(
    LRUCache(CACHE_BYTES, getsizeof=len),
    key=lambda image, max_pixels: (fingerprint(image), max_pixels),
    condition=Condition(),  # requests that come together wait for one encoding
)
def _data_url(image: Image, max_pixels: int) -> str:
    return data_url(fit_view(image.convert("RGB"), max_pixels))


def _unwrap(reply: str) -> str:
    """GLM-4.1V's template opens an <answer> of its own, which the model closes."""
    reply = _MARKUP.sub("", reply)
    return reply.removesuffix(ANSWER_END) if reply.count(ANSWER_END) > reply.count(ANSWER) else reply
