# SPDX-License-Identifier: Apache-2.0
import pytest

from taco_reward.verifier.teachers.text_models import EntailmentModel, Relation


@pytest.fixture
def entailment(monkeypatch):
    """In place of the model, "blue" contradicts "red". Returns the pairs of texts that it read."""
    read = []

    async def relate(self, premise, hypothesis):
        read.append((premise, hypothesis))
        is_about_red = "red" in hypothesis
        return Relation(is_about_red and premise.endswith(" red."), is_about_red and "blue" in premise)

    monkeypatch.setattr(EntailmentModel, "relate", relate)
    monkeypatch.setattr(EntailmentModel, "_load", lambda _: None)
    return read
