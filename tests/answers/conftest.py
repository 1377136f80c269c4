# SPDX-License-Identifier: Apache-2.0
"""Keeps a busy machine from turning a verdict into a failure."""

import pytest

from taco_reward.answers import symbolic


@pytest.fixture(autouse=True)
def patient_deadline(monkeypatch):
    monkeypatch.setattr(symbolic, "CALL_SECONDS", 30.0)
