# SPDX-License-Identifier: Apache-2.0
"""The sample answers, each with its expected score."""

import json
from pathlib import Path

import pytest

from taco_reward.answers import check_answer

FILES = [Path(__file__).parents[1] / "cases" / name for name in ("answers.jsonl", "answers-more.jsonl")]
CASES = [json.loads(line) for path in FILES for line in path.read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['prediction']}|{case['truth']}")
def test_sample_answer_gets_its_score(case):
    arguments = {name: value for name, value in case.items() if name != "expect"}
    assert check_answer(**arguments) == case["expect"]
