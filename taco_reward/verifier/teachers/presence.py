# SPDX-License-Identifier: Apache-2.0
"""A detector asked for an absent object returns its best guess. These checks tell that from a find."""

from collections import defaultdict
from collections.abc import Callable
from importlib.resources import files

import numpy as np
import torch
from PIL.Image import Image, fromarray

from taco_reward.chat import ChatModel, quote
from taco_reward.errors import ConfigError
from taco_reward.utils.memo import Memo
from taco_reward.verifier.teachers.protocols import Box

# Logits and cosines of OWL-ViT B/32, set on tests/cases/points.jsonl and points-tuning.jsonl.
FLOOR = -4.75
LEAD_COST = 3  # what a box loses for each logit by which its best rival leads
UNRELATED, KIN_ALLOWANCE = 0.5, 12  # a rival's lead is forgiven by this much for each unit of cosine past that
CONTEXT = 0.15  # of a box's side, shown around it
MIN_CROP = 56  # pixels. Vision models refuse a sliver
CACHED_LABELS = 8192
_NOISE = fromarray(np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8))


class Rivals:
    """Everyday nouns compete for each box: a "dog" that fits "cat" far better is no dog."""

    def __init__(self, embed: Callable[[list[str]], torch.Tensor]) -> None:
        nouns: list[str] = []
        self._kinds: dict[str, list[int]] = defaultdict(list)
        for line in files(__package__).joinpath("rivals.txt").read_text(encoding="utf-8").splitlines()[1:]:
            kinds, _, members = line.rpartition(": ")
            first = len(nouns)
            nouns += members.split(", ")
            for kind in filter(None, kinds.split(", ")):
                self._kinds[kind] += range(first, len(nouns))
        self.nouns = embed(nouns)

    def members(self, label: str) -> torch.Tensor:
        """The embeddings of the nouns that a general word stands for. OWL gives a cat next to nothing as "animal"."""
        return self.nouns[self._kinds.get(label.casefold().removesuffix("s"), self._kinds.get(label.casefold(), []))]

    def present(self, label: torch.Tensor, logits: torch.Tensor, rival_logits: torch.Tensor) -> list[bool]:
        """For `logits` [boxes] and `rival_logits` [boxes, nouns]. The allowance keeps "cup" from beating "mug"."""
        allowance = KIN_ALLOWANCE * (self.nouns @ label - UNRELATED).clamp(min=0)
        lead = ((rival_logits - allowance).amax(-1) - logits).clamp(min=0)
        return (logits - LEAD_COST * lead > FLOOR).tolist()


class CropCheck:
    """A judge looks at each box."""

    def __init__(self, judge: ChatModel) -> None:
        self._judge = judge
        self._in_noise: Memo[bool] = Memo(CACHED_LABELS)

    async def confirm(self, image: Image, box: Box, label: str) -> bool:
        """Not if the judge sees `label` in noise too: the label talked it round."""
        if not await _sees(self._judge, _crop(image, box), label):
            return False
        if not await self._seen_in_noise(label):
            return True
        if await self._seen_in_noise("bicycle"):  # the label is not the cause, and every point would score 0
            raise ConfigError(
                "teachers.judge sees a bicycle in pure noise, so it cannot check boxes. Use a larger model."
            )
        return False

    async def _seen_in_noise(self, label: str) -> bool:
        return await self._in_noise.get(label, lambda: _sees(self._judge, _NOISE, label))


async def _sees(judge: ChatModel, crop: Image, label: str) -> bool:
    # A longer prompt, with caveats, made SmolVLM2 say yes to anything.
    question = f"Can you see {quote(label)} in this picture? Answer Yes or No."
    yes, no = await judge.choose([crop, question], ["Yes", "No"])
    return yes > no


def _crop(image: Image, box: Box) -> Image:
    (left, right), (top, bottom) = _span(box.left, box.right, image.width), _span(box.top, box.bottom, image.height)
    return image.crop((left, top, right, bottom))


def _span(start: float, end: float, side: int) -> tuple[int, int]:
    length = min(side, max(MIN_CROP, round((end - start) * (1 + 2 * CONTEXT) * side)))
    first = min(max(0, round(((start + end) * side - length) / 2)), side - length)
    return first, first + length
