# SPDX-License-Identifier: Apache-2.0
"""What a policy is told about coordinates and times is what the verifier uses."""

import re
from dataclasses import replace

import pytest
from transformers import AutoProcessor

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.errors import DataError
from taco_reward.tokens.coordinates import native_coordinates
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.tokens.prompt import load_template
from taco_reward.verifier.claims import parse_claims
from taco_reward.verifier.trace import encode_grounded_trace
from tests.clips import write_clip
from tests.verifier.painted import PHOTO, Painted, paint, point, response, verdicts


def make_codec(model, coordinates, **views):
    template = load_template(str(model), recipe="argos")
    return GroundedCodec(AutoProcessor.from_pretrained(model), template, GroundedViews(**views), coordinates)


def test_coordinates_follow_the_models_type(qwen, smolvlm, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "qwen3_vl"}')
    assert [native_coordinates(str(model)) for model in (qwen, tmp_path, smolvlm)] == ["shown", "permille", "permille"]


@pytest.mark.parametrize(
    ("coordinates", "told"), [("original", (1000, 600)), ("shown", (280, 168)), ("permille", (1000, 1000))]
)
def test_trace_is_taught_in_the_frame_that_the_prompt_states_and_still_hits(qwen, coordinates, told):
    codec = make_codec(qwen, coordinates, max_pixels=50_000)
    image = paint((1000, 600), cup=(970, 570, 990, 590))
    problem = replace(PHOTO, images=[image], response=response(point("cup", 980, 580)))
    trajectory = encode_grounded_trace(codec, problem)
    assert "x from 0 to {}, y from 0 to {}".format(*told) in codec.decode(trajectory.prompt.token_ids)
    taught = codec.decode(trajectory.token_ids)
    assert parse_claims(taught)[0].x == round(0.98 * told[0])
    assert verdicts([Sample(problem, taught, trajectory.prompt.extents)])[0].grounding == 1


def test_padding_of_a_sliver_is_not_part_of_its_frame(qwen):
    prompt = make_codec(qwen, "shown").prompt(replace(PHOTO, images=[paint((560, 16))]))
    assert prompt.views[0].size == (560, 32) and prompt.extents == [(560, 14)]


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (response(point("cup", 900, 900)), "original's pixels"),
        (response("<point>"), "malformed"),
        ("cup", "ill-formed"),
    ],
)
def test_trace_that_would_teach_a_wrong_claim_is_refused(qwen, trace, message):
    with pytest.raises(DataError, match=message):
        encode_grounded_trace(make_codec(qwen, "shown"), replace(PHOTO, response=trace))


@pytest.mark.parametrize("model", ["qwen", "smolvlm"])
def test_times_that_the_policy_sees_fetch_the_frames_that_it_saw(model, request, tmp_path):
    # The ball jumps at every frame, so a neighbouring frame would be a miss.
    frames = [paint((192, 64), ball=(n % 6 * 32, 0, n % 6 * 32 + 32, 64)) for n in range(300)]
    write_clip(tmp_path / "a.mp4", frames, fps=30)
    problem = Problem("What?", "cup", video=tmp_path / "a.mp4")
    codec = make_codec(request.getfixturevalue(model), "original", video_frames=8)
    prompt = codec.prompt(problem)
    text = codec.decode(prompt.token_ids)
    times = re.findall(r"t=([\d.]+) s", text)
    assert len(times) == len(prompt.views) == 8 and float(times[-1]) > 8 and "lasts 10.0 s" in text
    seen = [Painted().find(view, "ball")[0] for view in prompt.views]
    claims = [point("ball", round(box.left * 192) + 16, 30, t=t) for box, t in zip(seen, times, strict=True)]
    (result,) = verdicts([Sample(problem, response(*claims), prompt.extents)])
    assert [claim.score for claim in result.claims] == [1] * 8
