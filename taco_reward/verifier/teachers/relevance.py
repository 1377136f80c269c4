# SPDX-License-Identifier: Apache-2.0
"""Teachers that say how relevant a label is to a question, where no able judge does."""

import logging

from taco_reward.errors import ConfigError, Fault
from taco_reward.utils.memo import Memo
from taco_reward.verifier import labels
from taco_reward.verifier.teachers.judges import ChatRelevance
from taco_reward.verifier.teachers.protocols import Encoder, RelevanceJudge

# Cosines of all-mpnet-base-v2, set on tests/cases/relevance-tuning.jsonl. Between them the relevance rises from 0 to 1.
UNRELATED, RELATED = 0.57, 0.65
CAPTION = "a photo of a {}"  # a bare word has too many senses

logger = logging.getLogger(__name__)


class WordRelevance:
    """1 if the label shares a word with the question or the ground truth."""

    async def ready(self) -> None:
        """There is nothing to load."""

    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        subjects = labels.subjects(question, ground_truth)
        # "How many are there?" names nothing, so no hit can be called idle.
        return float(not any(map(labels.is_name, subjects)) or labels.shares_word(label, subjects))


class EncoderRelevance(WordRelevance):
    """Also knows that a mug is a cup, and that a face is relevant to a smile."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    async def ready(self) -> None:
        await self._encoder.ready()

    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        shared = await super().bearing(question, ground_truth, label)
        if shared or not (words := labels.naming_words(label)):
            return shared
        captions = [CAPTION.format(word) for word in labels.subjects(question, ground_truth) if labels.is_name(word)]
        (cosines,) = await self._encoder.similarities([CAPTION.format(" ".join(words))], captions)
        return min(max((max(cosines) - UNRELATED) / (RELATED - UNRELATED), 0), 1)


class JudgeIfAble:
    """The judge if it passes its trial, and else `fallback`. A judge that is down has not failed the trial."""

    def __init__(self, judge: ChatRelevance, fallback: RelevanceJudge) -> None:
        self._judge, self._fallback = judge, fallback
        self._chosen: Memo[RelevanceJudge] = Memo(1)

    async def ready(self) -> None:
        try:
            await self._judge.reach()
            teacher = await self._chosen.get(None, self._choose)
        except (ConfigError, Fault) as error:
            raise ConfigError(f"{error} To weigh claims without teachers.judge, set bearing=encoder.") from None
        if teacher is self._fallback:
            await teacher.ready()

    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        return await (await self._chosen.get(None, self._choose)).bearing(question, ground_truth, label)

    async def _choose(self) -> RelevanceJudge:
        if failure := await self._judge.trial():
            logger.warning("%s teachers.encoder weighs the claims instead.", failure)
            return self._fallback
        return self._judge
