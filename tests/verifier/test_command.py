# SPDX-License-Identifier: Apache-2.0
"""`taco-reward verify`, on files as users write them."""

import json
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.errors import ConfigError
from taco_reward.verifier import files, scenes
from tests.clips import write_clip
from tests.verifier.painted import TABLE, Painted, point, response

ROW = {"id": 7, "question": "What?", "response": response(point("cup", 30, 30)), "answer": "cup", "image": "a.png"}
WITHOUT_IMAGE = {key: value for key, value in ROW.items() if key != "image"}


@pytest.fixture
def verify(tmp_path):
    TABLE.save(tmp_path / "a.png")
    write_clip(tmp_path / "a.mp4", [TABLE] * 10)
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "a.mp4").read_bytes()[:300])

    def verify(rows, *arguments, code=0, start="", end="\n"):
        text = "".join((row if isinstance(row, str) else json.dumps(row)) + end for row in rows)
        (tmp_path / "in.jsonl").write_text(start + text, newline="")
        paths = [str(tmp_path / "in.jsonl"), "--out", str(tmp_path / "out.jsonl")]
        result = CliRunner().invoke(app, ["verify", *paths, "teachers.loader=tests.verifier.painted.load", *arguments])
        assert result.exit_code == code, result.output or result.exception
        lines = (tmp_path / "out.jsonl").read_text().splitlines() if code == 0 else []
        return [json.loads(line) for line in lines] or result.output

    return verify


def test_image_video_text_and_unparsable_rows_keep_their_order_and_have_the_same_keys(verify):
    video = WITHOUT_IMAGE | {"id": "007", "video": "a.mp4", "response": response(point("cup", 30, 30, t=0.5))}
    rows = [
        ROW,
        video,
        WITHOUT_IMAGE | {"id": 1.5, "topic": "cups"},
        ROW | {"id": "junk", "response": "<point <answer"},
    ] * 20
    out = verify(rows, "weights.reasoning=0")
    assert [(row["id"], row["reward"], row["grounding"]) for row in out] == [
        (7, 1, 1),
        ("007", 1, 1),
        (1.5, 1, None),
        ("junk", 0, None),
    ] * 20
    assert {tuple(row) for row in out} == {
        ("id", "reward", "accuracy", "grounding", "reasoning", "route", "claims", "ill_formed", "error")
    }
    assert (out[0]["claims"][0]["label"], out[0]["claims"][0]["score"], out[1]["route"]["visual"]) == (
        "cup",
        1,
        "video",
    )


def test_plans_and_actions_are_marked_by_rule_whatever_the_hints(verify):
    row = {key: value for key, value in ROW.items() if key != "answer"}
    plan = row | {"plan": ["turn left", "go on until you are at the cup"], "scorer": "judge"}
    action = row | {"action": [10, 0], "tolerance": 0.1, "scorer": "within_5_percent"}
    answers = [(plan, "1. Turn left 2. Go on until you are at the cup"), (plan, "turn left")]
    answers += [(action, "10.1, -0.1"), (action, "10.2, 0")]
    out = verify([row | {"response": response(point("cup", 30, 30), answer=answer)} for row, answer in answers])
    assert [(row["reward"], row["grounding"]) for row in out] == [(1, 1), (0, None)] * 2


def test_a_reward_function_runs_a_plan_behind_the_gate(verify, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    (tmp_path / "walk.py").write_text(manual.partition("# walk.py\n")[2].partition("```")[0])
    row = {key: value for key, value in ROW.items() if key != "answer"}
    row |= {"plan": ["right", "up"], "extra_info": {"start": [0, 0], "goal": [1, 1]}}
    answers = ["Up, right", "right, up, left", "fly"]
    rows = [row | {"response": response(point("cup", 30, 30), answer=answer)} for answer in answers]
    out = verify(rows, f"reward.custom_reward_function.path={tmp_path / 'walk.py'}")
    assert [(row["reward"], row["grounding"]) for row in out] == [(1, 1), (0, None), (0, None)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"id": 7, "question"', "not JSON"),
        ("[1]", "must be an object"),
        (ROW | {"image": "gone.png"}, "gone.png"),
        (ROW | {"image": "in.jsonl"}, "not a known image"),
        (WITHOUT_IMAGE | {"video": "cut.mp4"}, "cut.mp4"),
        (WITHOUT_IMAGE | {"img_path": "a.png"}, "img_path"),
        (ROW | {"answer": ""}, "`answer`"),
        (ROW | {"response": None}, "`response`"),
    ],
)
def test_bad_row_gets_its_error_and_no_score_and_the_rest_go_on(verify, bad, message):
    first, broken, last = verify([ROW, bad, ROW])
    assert first == last and first["reward"] > 0.8 and first["error"] is None and list(broken) == list(first)
    assert broken["reward"] is None and "in.jsonl, line 2" in broken["error"] and message in broken["error"]


def test_claims_are_weighed_unless_the_plain_mean_is_asked_for(verify):
    row = ROW | {"response": response(point("spoon", 130, 30))}
    (plain,), (weighed,) = verify([row], "bearing=none"), verify([row])
    assert plain["grounding"] == 1 and "bearing" not in plain["claims"][0]
    assert weighed["grounding"] == weighed["claims"][0]["bearing"] == 0


def test_picture_is_decoded_once_however_its_rows_are_scattered(verify, tmp_path, monkeypatch):
    decoded, load = [], scenes.load_image
    monkeypatch.setattr(scenes, "load_image", lambda path: decoded.append(path) or load(path))
    monkeypatch.setattr(files, "AT_ONCE", 2)
    for n in range(4):
        TABLE.resize((400, 200)).save(tmp_path / f"{n}.png")  # the cache holds two
    rows = [ROW | {"id": n, "image": f"{n % 4}.png"} for n in range(12)]
    assert [row["id"] for row in verify(rows, "cache_mb=1")] == list(range(12)) and len(decoded) == 4


def test_position_that_could_be_a_value_is_refused(verify):
    assert verify([ROW, ROW | {"choices": [4, 3, 2, 1], "answer": 1}])[1]["error"]


def test_file_saved_on_windows_gives_the_same_verdicts(verify):
    typed = {f" {key.title()}": value for key, value in ROW.items()}
    assert verify([typed, "", typed], start="\ufeff", end="\r\n") == verify([ROW, ROW])


def test_run_that_scores_nothing_fails_and_the_input_is_never_overwritten(verify, tmp_path):
    assert "line 1" in verify(["{"], code=1) and "JSON array" in verify([[ROW, ROW]], code=1)
    assert "the input itself" in verify([ROW], "--out", str(tmp_path / "in.jsonl"), code=1)
    assert json.loads((tmp_path / "in.jsonl").read_text()) == ROW


def test_drawing_shows_the_points_and_the_masks(verify, tmp_path):
    verify([ROW | {"response": response(point("cup", 30, 30), point("spoon", 90, 80))}], "--draw", str(tmp_path / "d"))
    drawn = Image.open(tmp_path / "d/line-1-1.png")
    hit, miss, spoon, table = (drawn.getpixel(at) for at in [(30, 30), (90, 80), (150, 22), (195, 3)])
    assert hit[1] > hit[0] and miss[0] > miss[1] and spoon != TABLE.getpixel((150, 22)) and table == (255, 255, 255)


def test_teacher_that_cannot_load_stops_the_run_but_one_that_refuses_a_row_does_not(verify, monkeypatch):
    async def refuse(*_):
        raise ConfigError("too many images")

    monkeypatch.setattr(Painted, "segment", refuse)
    assert [row["reward"] is None for row in verify([ROW, WITHOUT_IMAGE])] == [True, False]
    monkeypatch.setattr(Painted, "ready", refuse)
    assert "too many images" in verify([ROW, WITHOUT_IMAGE], "weights.reasoning=0", code=1)


def test_term_of_your_own_joins_the_mean_behind_the_gate(verify):
    term = "terms.brevity._target_=examples/custom_term.py:Brevity", "terms.brevity.weight=2"
    right, wrong = verify([ROW, ROW | {"answer": "spoon"}], "weights.reasoning=0", *term)
    brevity = 1 - len(ROW["response"]) / 400
    assert (right["terms"], right["reward"]) == ({"brevity": brevity}, pytest.approx((2 + 2 * brevity) / 4))
    assert (wrong["terms"], wrong["reward"]) == (None, 0)


def test_reward_function_gives_the_accuracy_term_for_a_ground_truth_of_any_type(verify, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def compute_score(data_source, solution_str, ground_truth, extra_info, **_):\n"
        "    return {'score': ground_truth['worth'] * ('<answer>cup' in solution_str)}"
    )
    rows = [ROW | {"answer": answer} for answer in ({"worth": 0.8}, {"worth": 0.2}, {})]
    high, low, failed = verify(
        rows, f"reward.custom_reward_function.path={tmp_path}/mine.py", "argos.weights.reasoning=0", "max_retries=0"
    )
    assert (high["accuracy"], high["grounding"], high["reward"]) == (0.8, 1, 0.9)
    assert (low["accuracy"], low["grounding"], low["reward"]) == (0.2, None, 0.1)
    assert failed["reward"] is None and "line 3" in failed["error"]


def test_verls_scorers_mark_the_rows_that_they_know(verify):
    row = WITHOUT_IMAGE | {"response": "<think>So.</think><answer>1,234</answer>", "answer": "1234"}
    known, unknown = verify([row | {"data_source": "openai/gsm8k"}, row], "outcome=verl", "weights.reasoning=0")
    assert known["accuracy"] == 1 and "verl has no scorer" in unknown["error"]
