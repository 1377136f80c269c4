# SPDX-License-Identifier: Apache-2.0
"""A message and the start of its reply, as the token ids of a model in this process."""

from functools import partial
from typing import Any

from taco_reward.chat.protocol import Message
from taco_reward.chat.text import defuse, defused_parts, forced, opens_thought
from taco_reward.episode.config import EpisodeConfig
from taco_reward.errors import ConfigError
from taco_reward.tokens.codec import SLOT, Codec, Encoded
from taco_reward.tokens.vision import fit_view

MIN_KEPT = 256  # characters that are left of a shortened text, at the least


class ChatCodec(Codec):
    def __init__(self, processor: Any, max_pixels: int) -> None:
        super().__init__(processor, "", EpisodeConfig())
        self._max_pixels = max_pixels

    def message(self, message: Message, start: str, end: str | None = None) -> Encoded:
        """With `end`, which is added to `start` as it stands, the reply counts as begun even if both are empty."""
        parts = defused_parts(message)
        texts = [part for part in parts if isinstance(part, str)]
        views = [fit_view(part.convert("RGB"), self._max_pixels) for part in parts if not isinstance(part, str)]
        slot = {"type": "text", "text": SLOT}
        turns = [{"role": "user", "content": [slot if isinstance(part, str) else {"type": "image"} for part in parts]}]
        options = {"chat_template": self._processor.chat_template, "tokenize": False, "enable_thinking": False}
        render = partial(self._processor.tokenizer.apply_chat_template, **options)
        markup, start = render(turns, add_generation_prompt=True), forced(start)
        # A template that opens a thought closes it again before a reply that is begun, even an empty one.
        if start or end is not None or opens_thought(markup):
            markup = render([*turns, {"role": "assistant", "content": [slot]}])
            markup = markup[: markup.rindex(SLOT) + 1]
        return Encoded(self.fill(markup, [*texts, start + (end or "")], views), views)

    def fit(self, message: Message, start: str, room: int) -> tuple[Message, Encoded]:
        """Cut from the beginning of the longest text, until the tokens fit `room`."""
        parts = list(message)
        while (excess := len((encoded := self.message(parts, start)).token_ids) - room) > 0:
            text = max((part for part in parts if isinstance(part, str)), key=len, default="")
            kept = int(len(text) * (1 - excess / max(1, len(self.text(defuse(text)))))) - 16
            if kept < MIN_KEPT:
                raise ConfigError(
                    f"A prompt with {len(encoded.views)} images is {excess} tokens too long for the model. "
                    "Lower max_pixels or the number of frames, or choose a model with a longer context."
                )
            # The first character may open a quotation, and the cut must not lay bare an escaped end to it.
            parts[parts.index(text)] = text[0] + "…" + text[-kept:].lstrip('\\"')
        return parts, encoded
