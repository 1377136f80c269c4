# SPDX-License-Identifier: Apache-2.0
import pytest

from taco_reward.verifier.teachers.text_models import EntailmentModel


@pytest.fixture
def entailment(monkeypatch):
    """In place of the model, "blue" contradicts "red". Returns the pairs of texts that it read."""
    read = []

    async def contradiction(self, premise, hypothesis):
        read.append((premise, hypothesis))
        return float("blue" in premise and "red" in hypothesis)

    monkeypatch.setattr(EntailmentModel, "contradiction", contradiction)
    monkeypatch.setattr(EntailmentModel, "_load", lambda _: None)
    return read
