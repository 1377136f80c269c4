# SPDX-License-Identifier: Apache-2.0
"""Turns the names and numbers in a written trace into point tags, which a small writer cannot spell itself."""

import re
from collections.abc import Sequence

from taco_reward.episode.record import Claim
from taco_reward.verifier.claims import rewrite_claims, spell

_NUMBER = r"\[\d{1,3}\]"


def cite(reasoning: str, proposals: Sequence[Claim]) -> str:
    """Tag the first reference to each proposal. A name that fits several is tagged only in the plural, with all."""
    reasoning = rewrite_claims(reasoning, lambda claim: claim.label)  # the writer's own coordinates are guesses
    names = "|".join(map(re.escape, sorted({claim.label for claim in proposals}, key=len, reverse=True)))
    named = rf"(?<![\w-])(?P<stem>{names})(?P<plural>(?:e?s)?)(?![\w-])"
    reference = rf"(?:{_NUMBER} ?)?{named}(?: ?{_NUMBER})*|(?<![\w\]]){_NUMBER}"
    cited: set[int] = set()

    def tag(index: int, written: str = "") -> str:
        claim = proposals[index].model_copy(update={"label": written or proposals[index].label})
        spelt = claim.label if index in cited else spell(claim)
        cited.add(index)
        return spelt

    def replace(found: re.Match[str]) -> str:
        stem, plural = found["stem"] or "", found["plural"]
        meant = [int(number[1:-1]) - 1 for number in re.findall(_NUMBER, found[0])]
        fitting = [n for n, claim in enumerate(proposals) if not stem or claim.label.casefold() == stem.casefold()]
        if not set(meant) <= set(fitting):
            return found[0]  # a number that fits nothing stays, and the screen then refuses the trace
        if not stem:
            return tag(meant[0])
        meant = meant or (fitting if len(fitting) == 1 or plural or stem.endswith("s") else [])
        fresh = [index for index in dict.fromkeys(meant) if index not in cited]
        if len(meant) == 1 and fresh:
            return tag(fresh[0], stem) + plural
        return stem + plural + (f" ({', '.join(map(tag, fresh))})" if fresh else "")

    return re.sub(reference, replace, reasoning, flags=re.IGNORECASE)


def from_thousandths(reasoning: str, sizes: Sequence[tuple[int, int]]) -> str:
    """Move the points that the writer gave by itself into the original's pixels."""

    def move(claim: Claim) -> str:
        if claim.x is not None and claim.y is not None and 1 <= claim.image <= len(sizes):
            width, height = sizes[claim.image - 1]
            claim = claim.model_copy(update={"x": round(claim.x * width / 1000), "y": round(claim.y * height / 1000)})
        return spell(claim)

    return rewrite_claims(reasoning, move)
