# SPDX-License-Identifier: Apache-2.0
"""Averages each term of the reward over many verdicts, for the training metrics and the report."""

from collections.abc import Sequence
from statistics import fmean
from typing import get_args

from taco_reward.episode.record import Finding, Verdict


def summarise_verdicts(verdicts: Sequence[Verdict]) -> dict[str, float]:
    """A term is averaged over the verdicts that have it, and left out if none does: it is not 0."""
    grounded = [verdict for verdict in verdicts if verdict.grounding is not None]
    claims = [claim for verdict in grounded for claim in verdict.claims]
    checked = [claim for claim in claims if claim.finding != "past_cap"]
    names = sorted({name for verdict in verdicts for name in verdict.terms})
    samples: dict[str, Sequence[float | None]] = {
        **{
            term: [getattr(verdict, term) for verdict in verdicts]
            for term in ("reward", "accuracy", "grounding", "reasoning")
        },
        **{f"terms/{name}": [verdict.terms.get(name) for verdict in verdicts] for name in names},
        "claims_per_response": [len(verdict.claims) for verdict in grounded],
        "no_claim_rate": [not verdict.claims for verdict in grounded],
        "bearing": [claim.bearing for claim in claims],
        **{f"{kind}_score": [claim.score for claim in checked if claim.kind == kind] for kind in ("point", "event")},
        **{f"claims/{finding}": [claim.finding == finding for claim in claims] for finding in get_args(Finding)},
    }
    known = {name: [value for value in values if value is not None] for name, values in samples.items()}
    return {name: fmean(values) for name, values in known.items() if values}


def flat_terms(verdict: Verdict) -> dict[str, float | None]:
    """For verl's own metrics. A term that was not computed is None, which verl leaves out of its means."""
    return {
        "acc": verdict.accuracy,
        "grounding": verdict.grounding,
        "grounding_scored": float(verdict.grounding is not None),
        "reasoning": verdict.reasoning,
        "reasoning_scored": float(verdict.reasoning is not None),
        **{f"terms/{name}": value for name, value in verdict.terms.items()},
        "claims": float(len(verdict.claims)),
        "ill_formed": float(verdict.ill_formed),
    }
