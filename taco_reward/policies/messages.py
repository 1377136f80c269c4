# SPDX-License-Identifier: Apache-2.0
"""Turns a request's token ids back into chat messages, for a route that takes nothing else."""

from itertools import pairwise
from typing import Any

from taco_reward.tokens.codec import SLOT, Codec, tokenizer_of


class Messages:
    """All that follows the opening of the user's turn, the later turns included, is one message."""

    def __init__(self, codec: Codec, processor: Any) -> None:
        self._codec, self._tokenizer = codec, tokenizer_of(processor).backend_tokenizer
        text = {"type": "text", "text": SLOT}
        user = {"role": "user", "content": [text, {"type": "image"}, text]}
        self._opening, self._image, self._closing = codec.render([user]).split(SLOT)
        *self._around_system, _, _ = codec.render([{"role": "system", "content": SLOT}, user]).split(SLOT)

    def spelling(self, token_ids: list[int], images: list[dict]) -> dict[str, Any] | None:
        """A request's fields. None if no text gives these ids, as when the model sampled a word in unusual pieces."""
        image_id = self._codec.image_token_id
        unexpanded = [token for last, token in pairwise([-1, *token_ids]) if not last == token == image_id]
        text = self._codec.decode(unexpanded)
        if self._tokenizer.encode(text, add_special_tokens=False).ids != unexpanded:
            return None

        turn = {"add_generation_prompt": text.endswith(self._closing)}
        turn["continue_final_message"] = not turn["add_generation_prompt"]
        inner = text.removesuffix(self._closing)
        messages = self._split(inner, [{"type": "image"}] * len(images))
        if not messages or self._codec.render(messages, **turn) != text:  # some templates trim a message
            return None
        options = {"enable_thinking": True} | self._codec.template_options
        return {"messages": self._split(inner, images), "chat_template_kwargs": options, **turn}

    def _split(self, text: str, images: list[dict]) -> list[dict[str, Any]] | None:
        messages: list[dict[str, Any]] = []
        if text.startswith(self._opening):
            text = text.removeprefix(self._opening)
        elif len(self._around_system) == 2 and text.startswith(self._around_system[0]):
            system, _, text = text.removeprefix(self._around_system[0]).partition(self._around_system[1])
            messages.append({"role": "system", "content": system})
        else:
            return None
        first, *rest = text.split(self._image)
        if len(rest) != len(images):
            return None
        parts = [{"type": "text", "text": first}]
        for image, after in zip(images, rest, strict=True):
            parts += [image, {"type": "text", "text": after}]
        return [*messages, {"role": "user", "content": [part for part in parts if part.get("text") != ""]}]
