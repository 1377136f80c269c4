# SPDX-License-Identifier: Apache-2.0
"""Teachers that say how relevant a label is to a question, where no able judge does."""

import re

from taco_reward.verifier import labels
from taco_reward.verifier.teachers.entailment import contradicts
from taco_reward.verifier.teachers.protocols import Encoder
from taco_reward.verifier.teachers.text_models import EntailmentModel

# Cosines of all-mpnet-base-v2, set on tests/cases/relevance-tuning.jsonl. Between them the relevance rises from 0 to 1.
UNRELATED, RELATED = 0.57, 0.65
CAPTION = "a photo of a {}"  # a bare word has too many senses
_NUMERIC, _COUNT = re.compile(r"\d"), re.compile(r"\bhow many\b", re.IGNORECASE)


class WordRelevance:
    """1 if the label shares a word with the question or the ground truth."""

    async def ready(self) -> None:
        """There is nothing to load."""

    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        subjects = labels.subjects(question, ground_truth)
        # "How many are there?" names nothing, so no hit can be called idle.
        return float(not any(map(labels.is_name, subjects)) or labels.shares_word(label, subjects))


class EncoderRelevance(WordRelevance):
    """Also knows that a mug is a cup, and that a "blue motorcycle" is no evidence that the motorcycle is red."""

    def __init__(self, encoder: Encoder, entailment: EntailmentModel) -> None:
        self._encoder, self._entailment = encoder, entailment

    async def ready(self) -> None:
        """Not the entailment model: with weights.reasoning=0, it loads only if a label has to be checked."""
        await self._encoder.ready()

    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        words = labels.naming_words(label)
        relevance = await super().bearing(question, ground_truth, label)
        if words and not relevance:
            relevance = await self._by_meaning(words, labels.subjects(question, ground_truth))
        # A lone word has no attribute. Nor is a number one: "tower 2" would contradict a count of 4.
        if relevance and len(words) > 1 and not _NUMERIC.search(ground_truth) and not _COUNT.search(question):
            if await contradicts(self._entailment, question, f"I see the {label}.", ground_truth):
                return 0.0
        return relevance

    async def _by_meaning(self, words: list[str], subjects: list[str]) -> float:
        own = [CAPTION.format(phrase) for phrase in (" ".join(words), *words)]
        captions = [CAPTION.format(word) for word in subjects if labels.is_name(word)]
        cosines = [cosine for row in await self._encoder.similarities(own, captions) for cosine in row]
        return min(max((max(cosines) - UNRELATED) / (RELATED - UNRELATED), 0), 1)
