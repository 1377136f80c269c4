# SPDX-License-Identifier: Apache-2.0
"""A reward term, which favours a short response. The metrics, the log and the report show it under its name.

    python -m recipe.argos.main '+argos.terms.brevity={_target_:"examples/custom_term.py:Brevity",weight:0.5}' …

There it joins the verifier's weighted mean, behind the gate. As `taco.terms.brevity`, it is added to TACO's reward.
"""

from taco_reward.episode.verdict import Sample


class Brevity:
    """The constructor takes the config's other fields. Keep it cheap, since the start-up checks build a term too."""

    def __init__(self, characters: int = 400) -> None:
        self.characters = characters

    async def __call__(self, sample: Sample) -> float | None:
        """From 0 to 1, or None where the term does not apply."""
        if sample.problem.extra_info.get("needs_a_proof"):
            return None
        return max(0.0, 1 - len(sample.response) / self.characters)
