# SPDX-License-Identifier: Apache-2.0
"""Weighs each correct claim by its relevance to the question, from 0 to 1, for the grounding score."""

import asyncio
import re
from dataclasses import dataclass

from taco_reward.data.problem import Problem
from taco_reward.episode.record import ScoredClaim
from taco_reward.verifier import labels
from taco_reward.verifier.grounding import Grounder

# Only the chart tells what its "red bar" stands for, and no teacher of relevance sees the chart.
_CHART_MARK = re.compile(rf"(?:{'|'.join(labels.COLOURS)}) (?:bar|column|line|curve|(?:pie )?slice|wedge)s?")


@dataclass(frozen=True)
class RelevanceWeigher:
    grounder: Grounder
    problem: Problem

    async def weigh(self, claim: ScoredClaim) -> ScoredClaim:
        """Only a hit gets one. A false claim costs in full, and a repeat would be a second try at the judge."""
        return claim.model_copy(update={"bearing": await self._relevance(claim)}) if claim.finding == "hit" else claim

    async def _relevance(self, claim: ScoredClaim) -> float:
        """The label "table by the mug" is a hit on the table. So its best words count only if they hold alone."""
        label, words = labels.plain(claim.label), labels.naming_words(claim.label)
        if self.grounder.visual == "synthetic" and _CHART_MARK.fullmatch(label):
            return 1.0
        if len(words) < 2:  # "background near the cup" has but one word that names something
            is_stuffed = words and len(label.split()) > 2 and not await self._holds(claim, words)
            return 0.0 if is_stuffed else await self._ask(label)
        relevances = dict(zip(words, await asyncio.gather(*map(self._ask, words)), strict=True))
        least, *higher = sorted(set(relevances.values()))
        if not (least or higher):  # "hour hand" means more than its words
            return await self._ask(label)
        if not await self._ask(label):  # "blue motorcycle" means less than its words, if the answer is red
            return 0.0
        for relevance in reversed(higher):
            if await self._holds(claim, [word for word in words if relevances[word] == relevance]):
                return relevance
        return least

    async def _holds(self, claim: ScoredClaim, words: list[str]) -> bool:
        return (await self.grounder.check(claim.model_copy(update={"label": " ".join(words)}))).finding == "hit"

    async def _ask(self, label: str) -> float:
        answer = labels.in_full(self.problem.shown_truth, self.problem.options)
        return await self.grounder.teachers.relevance(self.problem.in_context(), answer, label)
