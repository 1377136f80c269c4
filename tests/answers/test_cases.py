# SPDX-License-Identifier: Apache-2.0
"""The sample answers, each with its expected score."""

import json
from pathlib import Path

import pytest

from taco_reward.answers import check_answer

FILES = sorted((Path(__file__).parents[1] / "cases").glob("answers*.jsonl"))
CASES = [json.loads(line) for path in FILES for line in path.read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['prediction']}|{case['truth']}")
def test_sample_answer_gets_its_score(case):
    arguments = {name: value for name, value in case.items() if name not in ("expect", "kind")}
    assert check_answer(**arguments) == case["expect"]
