# SPDX-License-Identifier: Apache-2.0
"""How much a claim that holds bears on the question, from 0 to 1."""

from dataclasses import dataclass

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Bearing, ScoredClaim
from taco_reward.verifier import labels
from taco_reward.verifier.grounding import Grounder


@dataclass(frozen=True)
class Weigher:
    grounder: Grounder
    problem: Problem
    by: Bearing

    async def weigh(self, claim: ScoredClaim) -> ScoredClaim:
        """Only a hit gets one. A false claim costs in full, and a repeat would be a second try at the judge."""
        if claim.finding != "hit":
            return claim
        question, truth = self.problem.text(), self.problem.truth
        borrowed, own = labels.split_borrowed(claim.label, f"{question} {truth}")
        label = labels.plain(claim.label)
        # "table by the cup" is a hit on the table. The question's words stay only if they hold there by themselves.
        if borrowed and labels.content_words(own):
            alone = await self.grounder.check(claim.model_copy(update={"label": borrowed}))
            if alone.finding != "hit":
                borrowed, label = "", own
        if self.by == "words":
            return claim.model_copy(update={"bearing": float(bool(borrowed))})
        return claim.model_copy(update={"bearing": await self.grounder.panel.bearing(question, truth, label)})
