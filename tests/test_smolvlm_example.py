# SPDX-License-Identifier: Apache-2.0
"""The SmolVLM example's own steps. Its training takes too long for a test; docs/results.md has a run."""

import json
import random

import pytest

from examples import train_smolvlm as example
from taco_reward import Sandbox
from taco_reward.data.problem import Problem
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import EpisodeConfig
from taco_reward.tokens.codec import Codec
from tests.support import picture


def test_traces_hold_the_real_result_of_their_code():
    codec = Codec(example.small_view_processor(), example.TEMPLATE, EpisodeConfig())
    sizes = {"Read the top right.": (100, 50), "Read it, Upside Down.": (400, 200), "What is it?": (100, 50)}
    with Sandbox() as sandbox:
        for question, size in sizes.items():
            trace = example.calling_trace(Problem(question, "cat", [picture((400, 200))]), sandbox, random.Random(0))
            trajectory = encode_trace(codec, trace)
            assert [crop.size for crop in trajectory.crops] == [size]
            assert trajectory.token_ids.count(codec.image_token_id) == 16


def test_bad_row_stops_it_before_anything_is_written(tmp_path):
    (tmp_path / "q.jsonl").write_text(json.dumps({"image": "gone.png", "question": "What?", "answer": "cat"}))
    with pytest.raises(SystemExit, match=r"q.jsonl, line 1: .*gone.png"):
        example.train(tmp_path / "q.jsonl", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
