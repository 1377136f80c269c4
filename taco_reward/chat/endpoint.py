# SPDX-License-Identifier: Apache-2.0
"""A chat model behind vLLM's OpenAI-compatible server.

No request sets `prompt_logprobs` or `echo`: they hold a vocabulary of logits for every token of the prompt, and skip
the prefix cache. `log_probs` makes the server generate the wanted tokens instead, and reads their raw probabilities.
"""

import asyncio
import base64
import io
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from threading import Lock
from typing import Any

from cachetools import LRUCache
from PIL.Image import Image

from taco_reward.chat.connection import Connection, Reply
from taco_reward.chat.protocol import ChatConfig, Message
from taco_reward.chat.replies import Detokenized, Models, Position, Scored, Tokenized, Written
from taco_reward.chat.text import defuse, defused_parts, restore
from taco_reward.chat.tokens import TOP, shared_length, weigh
from taco_reward.episode.vision import fingerprint, fit_view
from taco_reward.errors import ConfigError, Fault

CACHE_BYTES = 128 << 20
MASKED = -9999.0  # how vLLM writes a probability of 0
MAX_RUN = TOP - 4  # tokens forced in one request. Fewer than TOP, so that masking would show among the likeliest
MAX_WRAPPERS = 5
_WRAPPER = re.compile(r"\s*(?:<\|begin_of_box\|>|</?think>|\*+)?\s*")  # a token that may come before a verdict
_MARKUP = re.compile(r"\A\s*<think>\s*</think>\s*|<\|(?:begin|end)_of_box\|>")  # GLM's
_NOT_RAW = "{} does not give the model's own probabilities. Serve it with --logprobs-mode raw_logprobs, the default."
# Left out, vLLM takes these from the model's generation_config.json, where a top_k of 1 makes all samples alike.
_PLAIN = {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
Content = list[dict[str, Any]]
_ANY: Content = [{"type": "text", "text": "?"}]  # the user's turn has no bearing on how a reply is tokenised


class EndpointChat:
    def __init__(self, config: ChatConfig) -> None:
        self._config, self._server = config, Connection(config)
        self._images: LRUCache = LRUCache(CACHE_BYTES, getsizeof=lambda url: min(CACHE_BYTES, len(url)))
        self._lock = Lock()

    async def ready(self) -> None:
        model, url = self._config.model, self._server.url
        try:
            served = [entry.id for entry in (await self._server.ask(f"{url}/models", Models)).data]
        except Fault as fault:
            fix = f"Start it with `vllm serve {model}` (see docs/judges.md), or correct url and api_key_env."
            raise ConfigError(f"{fault} {fix}") from None
        if model not in served:
            raise ConfigError(self._server.redact(f"{url} serves {served}, not {model}. Set model to one of those."))

    async def write(
        self, message: Message, *, max_tokens: int, n: int = 1, temperature: float = 0, seed: int = 0, start: str = ""
    ) -> list[str]:
        asked = n if temperature else 1  # vLLM refuses several greedy replies
        options = {"max_completion_tokens": max_tokens, "n": asked, "temperature": temperature, "seed": seed}
        choices = (await self._complete(await self._content(message), defuse(start), Written, options)).choices
        if len(choices) != asked:
            raise Fault(f"{self._server.url} gave {len(choices)} replies, not {asked}.")
        texts = [self._server.redact(_MARKUP.sub("", restore(choice.message.content))) for choice in choices]
        return texts * (n // asked)

    async def choose(self, message: Message, options: Sequence[str]) -> list[float]:
        positions = await self._positions(await self._content(message), "", MAX_WRAPPERS + 1)
        first = next((position for position in positions if not _WRAPPER.fullmatch(position.token)), positions[0])
        return await weigh(self, message, options, [(top.token, top.logprob) for top in first.top_logprobs])

    async def log_probs(self, message: Message, start: str, text: str) -> list[float]:
        reply = defuse(start + text).rstrip()
        content, before, ids = await asyncio.gather(
            self._content(message), self._tokenize(defuse(start)), self._tokenize(reply)
        )
        first = shared_length(before, ids)  # a token that spans the joint belongs to `text`
        if first == len(ids):
            return []
        prefixes = await self._prefixes(reply, ids, first)
        # The model often spells the text as we do, and then one request is enough. It also fills the prefix cache.
        scores, followed = await self._force(content, prefixes[first], ids[first : first + MAX_RUN])
        cuts = [*prefixes, len(ids)]
        resume = max(cut for cut in cuts if cut <= first + followed)
        runs = [(left, right) for left, right in pairwise(cuts) if left >= resume]
        rest = await asyncio.gather(*(self._force(content, prefixes[left], ids[left:right]) for left, right in runs))
        return scores[: resume - first] + [score for run, _ in rest for score in run]

    async def _prefixes(self, reply: str, ids: list[int], first: int) -> dict[int, str]:
        """The reply's text before each token, where that text gives back the same tokens.

        It does not in the middle of a character, nor after a space that the chat template would strip.
        """
        *heads, whole = await asyncio.gather(*(self._detokenize(ids[:n]) for n in range(first, len(ids) + 1)))
        texts = {
            n: reply[: max(0, len(reply) - len(whole) + len(head))]
            for n, head in enumerate(heads, first)
            if n == first or whole.startswith(head)
        }
        doubtful = [n for n, text in texts.items() if n > first and text != text.rstrip()]
        again = await asyncio.gather(*(self._tokenize(texts[n]) for n in doubtful))
        lost = {n for n, tokens in zip(doubtful, again, strict=True) if tokens != ids[:n]}
        return {n: text for n, text in texts.items() if n not in lost}

    async def _force(self, content: Content, start: str, ids: list[int]) -> tuple[list[float], int]:
        """Allow only `ids`. Return a score for each, and how many of them the model wrote in order."""
        run = ids[:MAX_RUN]
        options = {"allowed_token_ids": sorted(set(run)), "return_tokens_as_token_ids": True}
        positions = await self._positions(content, start, len(run), options)
        names = [f"token_id:{token}" for token in run]
        if len(positions) != len(run) or any(position.token not in names for position in positions):
            raise Fault(f"{self._server.url} did not keep to allowed_token_ids. Serve the model with vLLM.")
        for position in positions:
            if not any(top.logprob > MASKED and top.token not in names for top in position.top_logprobs):
                raise ConfigError(_NOT_RAW.format(self._server.url))
        followed = shared_length(names, [position.token for position in positions])
        scores = [position.logprob for position in positions[:followed]]
        if followed < len(run):
            # Ours is no likelier than any token listed without it. What follows it cannot be asked for.
            listed = {top.token: top.logprob for top in (positions[followed], *positions[followed].top_logprobs)}
            scores.append(listed.get(names[followed], min(listed.values())))
        return scores + [min(scores)] * (len(ids) - len(scores)), followed

    async def _positions(
        self, content: Content, start: str, count: int, options: dict[str, Any] | None = None
    ) -> list[Position]:
        greedy = {"max_completion_tokens": count, "temperature": 0, "logprobs": True, "top_logprobs": TOP}
        positions = (await self._complete(content, start, Scored, greedy | (options or {}))).choices[0].logprobs.content
        for position in positions:
            if position.logprob <= MASKED:
                raise Fault(f"{self._server.url} gave a token without its probability.")
            if sum(math.exp(min(top.logprob, 1)) for top in position.top_logprobs) > 1.01:
                raise ConfigError(_NOT_RAW.format(self._server.url))
        return positions

    async def _complete(self, content: Content, start: str, reply: type[Reply], options: dict[str, Any]) -> Reply:
        body = self._conversation(content, start) | _PLAIN | options
        return await self._server.ask(f"{self._server.url}/chat/completions", reply, body)

    async def _tokenize(self, start: str) -> list[int]:
        body = self._conversation(_ANY, start)
        return (await self._server.ask(f"{self._server.root}/tokenize", Tokenized, body)).tokens

    async def _detokenize(self, ids: list[int]) -> str:
        body = {"model": self._config.model, "tokens": ids}
        return (await self._server.ask(f"{self._server.root}/detokenize", Detokenized, body)).prompt

    def _conversation(self, content: Content, start: str) -> dict[str, Any]:
        # No system turn: Molmo's template refuses one.
        body: dict[str, Any] = {
            "model": self._config.model,
            "messages": [{"role": "user", "content": content}],
            "chat_template_kwargs": {"enable_thinking": False},
        }
        if start:
            body["messages"].append({"role": "assistant", "content": start})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return body

    async def _content(self, message: Message) -> Content:
        return await asyncio.to_thread(lambda: [self._part(part) for part in defused_parts(message)])

    def _part(self, part: str | Image) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        key = fingerprint(part)
        with self._lock:
            url = self._images.get(key)
        if url is None:
            file = io.BytesIO()
            fit_view(part.convert("RGB"), self._config.max_pixels).save(file, "PNG", compress_level=1)
            url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
            with self._lock:
                self._images[key] = url
        return {"type": "image_url", "image_url": {"url": url}}
