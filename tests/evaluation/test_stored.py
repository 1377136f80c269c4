# SPDX-License-Identifier: Apache-2.0
"""An evaluation's folder from an earlier release opens whole."""

import json
import shutil
from pathlib import Path

from taco_reward.evaluation.records import Plan
from taco_reward.evaluation.scores import score_folder

FORMAT_1 = Path(__file__).parents[1] / "cases/evaluation-format-1"


def test_format_1_is_read_whole_and_scored_again_as_it_was(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "stored", ignore=shutil.ignore_patterns("scores.json"))
    plan, scores = (json.loads((FORMAT_1 / name).read_text()) for name in ("plan.json", "scores.json"))
    assert Plan.read(folder).model_dump(mode="json", exclude_unset=True) == plan
    assert score_folder(folder).model_dump(mode="json") == scores
    assert (scores["macro"]["items"], scores["macro"]["score"]["accuracy"]) == (6, 0.5)
