# SPDX-License-Identifier: Apache-2.0
"""`taco-reward evaluate`, through the real loop and sandbox."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.episode.log import EpisodeLog
from taco_reward.errors import ConfigError
from taco_reward.evaluation.scores import score_folder
from taco_reward.policies.loading import Checkpoint
from taco_reward.verifier.teachers.protocols import Teachers
from tests.checkpoints import save_checkpoint
from tests.serve.serving import Obedient, eventually
from tests.support import picture

QUESTIONS = ["say{7}", "say{8}", "run{print(3 + 4)}", "think{Hm.} say{7}"]
LOG = Path("out/episodes/val-000000.jsonl")


def write_rows(questions, name="sums.jsonl", answer="7", **fields):
    rows = ({"question": question, "answer": answer, "image": "a.png", **fields} for question in questions)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def evaluate(qwen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.png").write_bytes(picture())
    write_rows(QUESTIONS)
    save_checkpoint(qwen, tmp_path / "run", max_calls=0, max_response_length=300)  # a sandbox is slow to start

    async def load(_, codec):
        evaluate.policy = Obedient(codec)
        return evaluate.policy

    def evaluate(*arguments, start=("run", "sums.jsonl", "--out", "out"), code=0):
        evaluate.policy = None
        result = CliRunner().invoke(app, ["evaluate", *start, "max_retries=0", *arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    monkeypatch.setattr(Checkpoint, "policy", load)
    return evaluate


def scores(name="sums"):
    return json.loads(Path("out/scores.json").read_text())["benchmarks"][name]


def test_folder_is_that_of_the_recipes_and_the_checkpoints_settings_are_used(evaluate):
    assert "75.0" in evaluate("max_calls=1") and {request.max_tokens for request in evaluate.policy.requests[:1]} == {
        300
    }
    assert (scores()["score"]["accuracy"], scores()["wrong_items"], scores()["calls"]) == (0.75, [1], 0.25)
    assert score_folder(Path("out")).benchmarks["sums"].model_dump(mode="json") == scores()
    for episode in EpisodeLog("out").read("val"):
        assert episode.step == 0 and episode.a1 is None and Image.open(LOG.parent / episode.image_files[0]).width == 56


def test_report_names_the_checkpoint_and_the_setting_that_differs_and_any_flipped_item_has_its_picture(evaluate):
    write_rows(["say{7}"] * 65)
    evaluate()
    evaluate("max_tokens=4", start=("run", "sums.jsonl", "--out", "short"))
    output = CliRunner().invoke(app, ["report", "out", "short"]).output
    assert "run/global_step_2\n" in output and "one checkpoint, and what changed is max_tokens from 300 to 4." in output
    flips = Path("report.html").read_text().partition('<h2 id="terms')[0]
    assert flips.count('class="flip"') == flips.count('alt="input"') == 65


def test_plans_and_actions_are_marked_by_their_own_rules(evaluate):
    write_rows(
        ["say{1. Go to the door 2. it is open}", "say{it is open}"], answer=None, plan=["go to door", "it is open"]
    )
    write_rows(["say{0.9 0.1}", "say{1.2 0}"], "arm.jsonl", None, action=[1, 0], tolerance=0.1)
    evaluate("arm.jsonl")
    assert (scores()["wrong_items"], scores("arm")["wrong_items"]) == ([1], [3])


def test_preset_is_chosen_by_the_files_name(evaluate):
    write_rows(["say{104}", "say{106}"], "ChartQA_TEST.jsonl", "100", source=json.dumps({"split": "human_test"}))
    evaluate("ChartQA_TEST.jsonl")
    assert (scores("ChartQA_TEST")["preset"], scores("ChartQA_TEST")["wrong_items"]) == ("chartqa", [5])


@pytest.mark.parametrize(("samples", "whole_lines", "bytes_more"), [(1, 2, 0), (1, 0, 9), (2, 3, 0), (2, 5, -1)])
def test_kill_in_mid_write_loses_only_the_item_that_was_being_written(evaluate, samples, whole_lines, bytes_more):
    write_rows(["say{7}", "say{8}", "say{7} ", "say{7}."])
    arguments = (f"n={samples}", "temperature=1")
    evaluate(*arguments)
    lines, kept = LOG.read_bytes().splitlines(keepends=True), (whole_lines - (bytes_more < 0)) // samples * samples
    os.truncate(LOG, len(b"".join(lines[:whole_lines])) + bytes_more)
    Path("out/scores.json").unlink()

    evaluate(*arguments, "max_concurrent=3")
    assert LOG.read_bytes().splitlines(keepends=True)[:kept] == lines[:kept]
    assert len(evaluate.policy.requests) == 4 * samples - kept
    assert sorted(episode.index for episode in EpisodeLog("out").read("val")) == sorted([0, 1, 2, 3] * samples)
    assert scores()["score"]["accuracy"] == 0.75


def test_same_command_finds_its_folder_and_loads_no_model_when_all_is_played(evaluate):
    write_rows(["say{7}"])
    for arguments, is_played in (((), True), ((), False), (("max_tokens=99",), True)):
        assert "100.0" in evaluate(*arguments, start=("run", "sums.jsonl")) and bool(evaluate.policy) == is_played
    assert len(list(Path("runs/evaluate").iterdir())) == 2


def test_resume_is_refused_with_another_model_other_data_or_other_settings(evaluate):
    write_rows(["say{7}", "say{8}"])
    evaluate()
    before, export = LOG.read_bytes(), Path("run/global_step_2/actor/huggingface")
    weights = (export / "model.safetensors").read_bytes()
    for file, content, message in [
        (export / "model.safetensors", weights[:-1] + bytes([weights[-1] ^ 1]), "its model differs"),
        (Path("a.png"), picture(colour="red"), "its data differs"),
        (Path("sums.jsonl"), Path("sums.jsonl").read_bytes().replace(b"{8}", b"{9}"), "its data differs"),
    ]:
        original = file.read_bytes()
        file.write_bytes(content)
        assert message in evaluate(code=1)
        file.write_bytes(original)
    Path("mine.txt").write_text("Now: $question")
    for setting in ("max_tokens=99", "evaluate.tools=false", "sandbox.timeout=1", "prompt_template=mine.txt"):
        assert "cannot be resumed" in evaluate(setting, code=1)
    shutil.move("run", "moved")
    assert "2 items are played" in evaluate(start=("moved", "sums.jsonl", "--out", "out"))
    assert LOG.read_bytes() == before


def test_folder_that_is_not_ours_or_is_in_use_is_left_alone(evaluate):
    assert "holds something other" in evaluate(start=("run", "sums.jsonl", "--out", "run"), code=1)
    Path("out").mkdir()
    fcntl.flock(lock := os.open("out", os.O_RDONLY), fcntl.LOCK_EX)
    assert "Another evaluation is writing" in evaluate(code=1) and not os.listdir("out")
    os.close(lock)


def test_failure_is_a_lost_item_that_the_next_run_plays(evaluate, monkeypatch):
    write_rows(["say{7}", "fail{} say{8}", "say{7}."])
    assert "the engine is down" in evaluate()
    assert (scores()["score"]["accuracy"], scores()["lost_items"], scores()["wrong_items"]) == (1, [1], [])

    generate = Obedient.generate

    def recovered(policy, request):
        text = policy.codec.decode(request.token_ids).replace("fail{}", "")
        return generate(policy, type(request)(**vars(request) | {"token_ids": policy.codec.text(text)}))

    monkeypatch.setattr(Obedient, "generate", recovered)
    assert "Lost" not in evaluate() and len(evaluate.policy.requests) == 1
    assert (scores()["lost_items"], scores()["wrong_items"]) == ([], [1])


def test_too_many_failures_stop_it_and_fail_the_command(evaluate):
    write_rows(["say{7}", *["fail{}"] * 9])
    assert "Do not rely on these scores" in evaluate("max_concurrent=1", code=1)
    assert len(evaluate.policy.requests) == 3 and (scores()["lost"], scores()["wrong_items"]) == (9, [])


def test_wrong_set_up_stops_it_at_once(evaluate, monkeypatch):
    async def refuse(*_):
        raise ConfigError("Serve the model with a larger --max-model-len.")

    monkeypatch.setattr(Obedient, "generate", refuse)
    assert "--max-model-len" in evaluate(code=1) and not Path("out/scores.json").exists()


def test_with_the_tool_off_no_code_runs(evaluate):
    write_rows(["run{print(7)}"])
    evaluate("max_calls=1", "evaluate.tools=false")
    assert scores()["calls"] == 0
    assert evaluate.policy.codec.decode(evaluate.policy.requests[1].token_ids).endswith("I look.</think>\n<answer")


def test_argos_checkpoint_is_scored_by_the_verifier(evaluate, qwen):
    save_checkpoint(qwen, Path("argos"), "argos", template="$images $question", coordinates="permille")
    write_rows(["Roughly how many? say{104}", "How many? say{104}"], answer="100")
    evaluate(start=("argos", "sums.jsonl", "--out", "out"))
    assert scores()["wrong_items"] == [1] and all(episode.verdict for episode in EpisodeLog("out").read("val"))
    assert "x from 0 to 1000" in evaluate.policy.codec.decode(evaluate.policy.requests[0].token_ids)


class Synonyms:
    async def ready(self):
        pass

    async def equivalent(self, question, truth, answer):
        return "feline" in answer


def with_judge(_):
    return Teachers(equivalence=Synonyms())


@pytest.mark.parametrize("asked", ["evaluate.judge=true", "taco.outcome=judge"])
@pytest.mark.parametrize("model", ["argos", "run"])
def test_judge_marks_a_ground_truth_that_is_a_sentence(evaluate, qwen, model, asked):
    save_checkpoint(qwen, Path("argos"), "argos", template="$question", coordinates="permille")
    write_rows(["say{A feline naps.}", "say{A dog barks.}"], answer="The cat is fast asleep on the warm window sill.")
    start = (model, "sums.jsonl", "--out", "out")
    assert "evaluate.judge=true" in evaluate(start=start, code=1)
    evaluate(asked, f"verifier.teachers.loader={__name__}:with_judge", start=start)
    assert (scores()["wrong_items"], scores()["left_out"]) == ([1], 0)


OVERLAP = """
import re
async def overlap(data_source, solution_str, ground_truth, extra_info, scale=1):
    assert data_source == "vstar" and extra_info["split"] == "a" and "<|im_end|>" not in solution_str
    said = set(re.search("<answer>(.*)</answer>", solution_str)[1].split())
    return scale * len(said & set(ground_truth["words"])) / len(ground_truth["words"])
"""
FUNCTION = ("reward.custom_reward_function.path=mine.py", "reward.custom_reward_function.name=overlap")


def write_graded():
    Path("mine.py").write_text(OVERLAP)
    rows = {"answer": {"words": [*"abcd"]}, "data_source": "vstar", "extra_info": {"split": "a"}}  # a preset's name
    write_rows(["say{a b c d}", "say{a b c}", "say{a}", "say{z}"], **rows)


@pytest.mark.parametrize("model", ["argos", "run"])
def test_reward_function_grades_a_ground_truth_of_any_type(evaluate, qwen, model):
    save_checkpoint(qwen, Path("argos"), "argos", template="$question", coordinates="permille")
    write_graded()
    start = (model, "sums.jsonl", "--out", "out")
    assert "reward.custom_reward_function" in evaluate("evaluate.presets=plain", start=start, code=1)
    assert "reward function: mean score" in evaluate(*FUNCTION, start=start)
    found = scores("vstar")
    assert (found["score"]["accuracy"], found["other_metrics"]["accuracy"]["score"]["accuracy"]) == (0.5, 0.5)
    assert found["wrong_items"] == [2, 3] and found == score_folder(Path("out")).benchmarks["vstar"].model_dump(
        mode="json"
    )


def test_scores_past_1_stay_as_they_are_and_an_edited_function_is_not_resumed(evaluate):
    write_graded()
    arguments = (*FUNCTION, "+reward.custom_reward_function.reward_kwargs.scale=3", "taco.outcome_threshold=2.5")
    evaluate(*arguments)
    score = scores("vstar")["score"]
    assert score["low"] < score["accuracy"] == 1.5 < score["high"] and scores("vstar")["wrong_items"] == [1, 2, 3]
    assert "scale: '(hidden" in Path("out/config.yaml").read_text()
    assert "4 items are played" in evaluate(*arguments)
    Path("mine.py").write_text(OVERLAP + "# edited")
    assert "its reward function differs" in evaluate(*arguments, code=1)


def test_report_lists_each_graded_item_that_moved_and_says_that_the_function_is_another(evaluate):
    write_graded()
    evaluate(*FUNCTION)
    Path("other.py").write_text(OVERLAP.replace("scale=1", "scale=4"))
    evaluate(FUNCTION[0].replace("mine", "other"), FUNCTION[1], start=("run", "sums.jsonl", "--out", "scaled"))
    output = CliRunner().invoke(app, ["report", "out", "scaled"]).output
    low, high = map(float, re.search(r"\+150.0 points \(95% interval (\S+) to (\S+)\)", output).groups())
    assert low < 150 < high and "3 scored higher and 0 lower" in output and "is reward function's file from" in output
    assert "a b c (3)" in Path("report.html").read_text()


def test_verls_scorers_mark_by_data_source(evaluate):
    assert "verl has no scorer for the data_source 'sums'" in evaluate("taco.outcome=verl", code=1)
    write_rows(["say{7}", "think{#### 7} say{8}"], data_source="openai/gsm8k")
    evaluate("taco.outcome=verl")
    assert scores("openai/gsm8k")["wrong_items"] == [1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["n=2"], "temperature is 0"),
        (["max_pixel=1"], "max_pixel=1"),
        (["max_prompt_tokens=5"], "sums.jsonl, line 1: the prompt takes"),
        (["evaluate.presets=chartqa"], "it has no `split`"),
        (["verifier.gate=0"], "Argos's"),
        (["reward.custom_reward_function.path=no.py"], "reward.custom_reward_function cannot be loaded"),
        (["reward.custom_reward_function={path: pkg://os.path, name: isdir}"], "def isdir(data_source"),
        (["outcome_threshold=0.9"], "only to a reward function"),
        (["no.parquet"], "no.parquet cannot be read"),
    ],
)
def test_bad_input_is_named_before_the_model_loads_and_leaves_the_folder_free(evaluate, arguments, message):
    assert message in evaluate(*arguments, code=1) and not evaluate.policy and not list(Path().glob("out/*"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_check_finds_a_prompt_one_token_too_long_and_an_image_that_is_cut_short(evaluate, kind):
    Image.effect_noise((1200, 90), 50).save("a.png", kind)
    Path("mine.txt").write_text("$images $question")
    write_rows(["say{7}"])
    shown = ("prompt_template=mine.txt", "max_pixels=20000")
    evaluate(*shown)
    length = len(evaluate.policy.requests[0].token_ids)
    shutil.rmtree("out")
    assert f"takes {length} tokens" in evaluate(*shown, f"max_prompt_tokens={length - 1}", code=1)
    evaluate(*shown, f"max_prompt_tokens={length}")
    shutil.rmtree("out")
    os.truncate("a.png", 20_000)
    assert "line 1: Cannot use image" in evaluate(*shown, code=1) and not evaluate.policy


class Search:
    schema = {"type": "function", "function": {"name": "search", "parameters": {}}}

    def __init__(self, **_):
        pass

    def open(self, prompt):
        pass


def test_folder_holds_no_argument_of_a_tool_yet_resumes_only_with_the_same(evaluate, monkeypatch):
    async def fail(*_):
        raise RuntimeError("401 for hunter2")

    write_rows(["say{7}"])
    tool = ("max_calls=1", "dialect=hermes", f"tools.search._target_={__name__}.Search")
    with monkeypatch.context() as patch:
        patch.setattr(Obedient, "generate", fail)
        assert "RuntimeError" in evaluate(*tool, "tools.search.pw=hunter2", code=1)
    assert not [file for file in Path("out").rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
    refusal = evaluate(*tool, "tools.search.pw=hunter3", code=1)
    assert "cannot be resumed" in refusal and "hunter" not in refusal

    config = Path("out/config.yaml")  # as an earlier release wrote it
    config.write_text(re.sub("pw: .*", "pw: hunter2", config.read_text()))
    evaluate(*tool, "tools.search.pw=hunter2")
    assert "pw: '(hidden" in config.read_text()


@pytest.mark.long
def test_killed_command_resumes_a_real_model_without_ray_or_verl(evaluate):
    write_rows([f"Is it {number}?" for number in range(30)])
    program = "import sys; sys.modules.update(ray=None, verl=None); from taco_reward.cli import app; app()"
    command = [sys.executable, "-c", program, "evaluate", "run", "sums.jsonl", "--out", "out", "max_tokens=8"]
    with subprocess.Popen([*command, "max_concurrent=1"]) as process:
        eventually(lambda: process.poll() is not None or (LOG.exists() and b"\n" in LOG.read_bytes()))
        process.kill()
    first = LOG.read_bytes().splitlines()[0]
    subprocess.run(command, check=True)
    assert sorted(episode.index for episode in EpisodeLog("out").read("val")) == list(range(30))
    assert LOG.read_bytes().startswith(first) and (scores()["items"], scores()["lost"]) == (30, 0)


def test_named_encoding_is_read_and_the_question_reaches_the_checker(evaluate):
    row = {"question": "Łódź's sales, in millions? say{7 million}", "answer": ["7", "seven"], "image": "a.png"}
    Path("sums.jsonl").write_bytes(json.dumps(row, ensure_ascii=False).encode("cp1250"))
    evaluate("--encoding", "cp1250")
    (episode,) = map(json.loads, LOG.read_text().splitlines())
    assert (episode["question"], episode["score"]["final"]) == (row["question"], 1)
