# SPDX-License-Identifier: Apache-2.0
"""Text and images to token ids, for one model. Only the chat template and real images ever yield special tokens."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import Any

from PIL import Image
from tokenizers import Tokenizer

from taco_reward.data.problem import Problem
from taco_reward.episode import grammar
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.prompt import render
from taco_reward.episode.vision import fit_view
from taco_reward.errors import ConfigError, DataError
from taco_reward.images import load_image
from taco_reward.sandbox import image_paths

SLOT = "\ue000"  # stands for the user's text while the chat template is rendered


@dataclass(frozen=True)
class Encoded:
    token_ids: list[int]
    views: list[Image.Image]  # one for each image among the tokens, as the model sees it


@dataclass(frozen=True)
class Prompt(Encoded):
    """All that the rollouts of a group share."""

    problem: Problem
    originals: list[Image.Image]  # as the sandbox sees them


class Codec:
    def __init__(self, processor: Any, template: str, config: EpisodeConfig) -> None:
        if not hasattr(processor, "image_token"):
            raise ConfigError("The model has no image processor that we can use. Choose a Qwen-VL model, or SmolVLM.")
        self._processor, self._template, self._config = processor, template, config
        self._lock = Lock()  # transformers' tokenizers are not safe across threads
        self._image_ids = lru_cache(maxsize=1024)(self._expand_placeholder)

        self._plain = Tokenizer.from_str(processor.tokenizer.backend_tokenizer.to_str())
        self._plain.no_padding()
        self._plain.no_truncation()
        self._plain.encode_special_tokens = True  # that is: as the plain text that spells them
        self._special = {t.content: i for i, t in self._plain.get_added_tokens_decoder().items() if t.special}
        self._split = re.compile(f"({'|'.join(map(re.escape, sorted(self._special, key=len, reverse=True)))})").split

        self._image_token = str(processor.image_token)
        self.image_token_id: int = self._plain.token_to_id(self._image_token)
        self.end_id: int = processor.tokenizer.eos_token_id
        self.probe_suffix = self.text(grammar.PROBE_SUFFIX)

        _, self._image_markup, tail = self._chat(images=1).split(SLOT)
        if grammar.THINK in tail:
            raise ConfigError("The model's chat template writes <think> itself. Use the model's Instruct variant.")
        markup = [*self._split(self._image_markup), getattr(processor, "video_token", "")]
        self.media_ids = frozenset(self._special[piece] for piece in markup if piece in self._special)

    def text(self, text: str) -> list[int]:
        # Printed output can hold lone surrogates, which the tokenizer refuses.
        return self._plain.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._plain.decode(list(token_ids), skip_special_tokens=False)

    def without_end(self, token_ids: list[int]) -> list[int]:
        """Drop a closing special token. Models have several that end a response."""
        ended = token_ids and self._plain.id_to_token(token_ids[-1]) in self._special
        return token_ids[:-1] if ended else token_ids

    def find(self, token_ids: Sequence[int], tag: str) -> range | None:
        """The tokens that spell the first `tag`. The outer two may hold neighbouring text as well."""
        if tag not in self.decode(token_ids):
            return None
        stop = bisect_left(range(len(token_ids)), True, key=lambda n: tag in self.decode(token_ids[:n]))
        start = next(n for n in reversed(range(stop)) if tag in self.decode(token_ids[n:stop]))
        return range(start, stop)

    def prompt(self, problem: Problem) -> Prompt:
        if problem.video:
            raise DataError("it has a video, but TACO works on images. Remove the row")
        originals = [load_image(source) for source in problem.images]
        views = [fit_view(image, self._config.max_pixels) for image in originals]
        # The paths are constants, so that no file name leaks the answer. The sizes are those that the code sees.
        paths = zip(image_paths(len(originals)), originals, strict=True)
        listing = "\n".join(f"{path}: {image.width} x {image.height} pixels" for path, image in paths)
        texts = render(self._template, problem, len(views), listing)
        return Prompt(self._user_turn(texts, views), views, problem, originals)

    def _user_turn(self, texts: Sequence[str], views: Sequence[Image.Image]) -> list[int]:
        """A user's turn, from the pieces of text before, between and after its images."""
        return self.fill(self._chat(len(views), [bool(text) for text in texts]), list(filter(None, texts)), views)

    def observation(self, text: str, images: Sequence[Image.Image] = ()) -> Encoded:
        views = [fit_view(image, self._config.max_crop_pixels) for image in images]
        markup = grammar.OUTPUT + SLOT + self._image_markup * len(views) + grammar.OUTPUT_END
        return Encoded(self.fill(markup, [text.strip()], views), views)

    def _chat(self, images: int, has_text: Sequence[bool] = (True, True)) -> str:
        content: list[dict[str, str]] = []
        for position, present in enumerate(has_text):
            content += [{"type": "text", "text": SLOT}] * present + [{"type": "image"}] * (position < images)
        messages = [{"role": "user", "content": content}]
        return self._processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)

    def fill(self, markup: str, texts: Sequence[str], views: Sequence[Image.Image]) -> list[int]:
        """Tokenise trusted `markup`, with untrusted `texts` in its slots and `views` behind its placeholders."""
        next_text, next_view = iter(texts), iter(views)
        token_ids: list[int] = []
        for piece in self._split(markup):
            if piece == self._image_token:
                token_ids += self._image_ids(next(next_view).size)
            elif piece in self._special:
                token_ids.append(self._special[piece])
            else:
                token_ids += self.text(re.sub(SLOT, lambda _: next(next_text), piece))
        return token_ids

    def _expand_placeholder(self, size: tuple[int, int]) -> list[int]:
        with self._lock:
            inputs = self._processor(
                text=[self._image_token], images=[Image.new("RGB", size)], add_special_tokens=False
            )
        return [int(token) for token in inputs["input_ids"][0]]
