# SPDX-License-Identifier: Apache-2.0
"""Other projects' layouts become neutral problems. The rows are ours, in the shape that each project's code reads."""

import json

import pyarrow.parquet as pq
import pytest

from taco_reward import Sandbox
from taco_reward.answers import check_answer
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.errors import ConfigError, DataError
from taco_reward.prepare.neutral import bare_options, with_constant_paths
from taco_reward.prepare.rows import parse_map
from taco_reward.tokens.grammar import requested_code
from tests.data.preparing import RED, TEAL, b64, convert, film, save

THEIR_PATH = "/mllm_hdd/data/teal_0042.jpg"
THYME_QUESTION = (
    f'<image>\nWhat colour?\n\n### User Image Path:** "{THEIR_PATH}"\n### User Image Size:** "56x56"\n\n'
    "### **Output Format (strict adherence required):**\n\n<think>Reasoning.</think>\n<answer>Answer.</answer>\n"
)
THYME_RESPONSE = (
    f'<think>Crop.\n<code>\n```python\nfrom PIL import Image\nimage_path = "{THEIR_PATH}"\n'
    'out = f"/mnt/data/temp_processed_images/teal_0042_{7}.jpg"\n'
    "Image.open(image_path).crop((0, 0, 30, 30)).save(out)\nprint(out)\n```\n</code>\n"
    "<sandbox_output><image></sandbox_output>So.</think><answer>teal</answer>"
)


def extras(folder):
    return pq.read_table(folder / "out.parquet")["extra_info"].to_pylist()


@pytest.mark.parametrize(
    ("question", "solution"), [("What colour?", "teal"), (THYME_QUESTION, "<answer> teal </answer>")]
)
def test_thyme_rl(tmp_path, question, solution):
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": THYME_QUESTION}]
    row = {"messages": messages, "images": [b64(TEAL)], "question": question, "solution": solution}
    assert convert(tmp_path, "q.parquet", [row]) == [Problem("<image>What colour?", "teal", [TEAL], data_source="q")]


def test_thyme_sft_trace_loses_its_file_name_and_runs_in_our_sandbox(tmp_path):
    rows = [
        {"image": [b64(TEAL), b64(RED)], "question": THYME_QUESTION, "response": THYME_RESPONSE},
        {"image": None, "question": "2 + 2?", "response": "<think>Add.</think><answer>4</answer>"},
    ]
    trace, sum_ = convert(tmp_path, "q.parquet", rows)
    assert (trace.question, trace.truth) == ("<image>What colour?", "teal")
    assert (trace.images, trace.response_images, sum_.images, sum_.truth) == ([TEAL], [RED], [], "4")
    assert "teal_0042" not in trace.response and "mllm_hdd" not in trace.response
    with Sandbox() as sandbox, sandbox.session(trace.images) as session:
        assert [crop.size for crop in session.run(requested_code(trace.response)).images] == [(30, 30)]


def test_trace_may_hold_function_calls_and_no_thought(tmp_path):
    call = '<tool_call>{"name": "zoom"}</tool_call><tool_response><answer>no</answer><image></tool_response>'
    rows = [
        {"image": [b64(TEAL), b64(RED)], "question": "Q", "response": f"Look.{call}So. <answer>red</answer>"},
        {"image": [], "question": "Q", "response": "So. <answer>4</answer>"},
    ]
    called, plain = convert(tmp_path, "q.jsonl", rows)
    assert (called.truth, called.images, called.response_images, plain.truth) == ("red", [TEAL], [RED], "4")
    with pytest.raises(DataError, match="ill-formed"):
        convert(tmp_path, "q.jsonl", [rows[0] | {"response": call}])


def test_only_the_authors_file_is_renamed():
    code = '<code>open("/old/1.png"); save("/tmp/1_crop.png", "/tmp/11.png", "/mnt/data/input_1.png", "1")</code> 1'
    assert with_constant_paths(code, '### User Image Path:** "/data/1.png"', 1) == (
        '<code>open("/mnt/data/input_1.png"); save("/tmp/input_1_crop.png", "/tmp/11.png", "/mnt/data/input_1.png", '
        '"1")</code> 1'
    )


@pytest.mark.parametrize(
    ("images", "response", "message"),
    [(1, THYME_RESPONSE, "shows 1 <image>"), (2, THYME_RESPONSE.replace("</think>", ""), "ill-formed")],
)
def test_trace_that_training_would_stop_at_is_a_bad_row(tmp_path, images, response, message):
    with pytest.raises(DataError, match=f"line 1: .*{message}"):
        convert(tmp_path, "q.jsonl", [{"image": ["a.png"] * images, "question": "Q", "response": response}])


def test_argos_trace_and_hints_pass_unchanged_and_preparing_twice_changes_nothing(tmp_path):
    response = '<think>The <point x="3" y="9" t="0.5">ball</point> <event start="0" end="1">rolls</event></think><answer>A</answer>'  # noqa: E501
    hints = {"scorer": "exact", "visual": "video", "category": "c", "data_source": "d", "choices": ["x", "y"]}
    row = {"video": b64(film()), "question": "Q", "answer": "A", "response": response, "id": "007", "split": "dev"}
    first = convert(tmp_path, "q.jsonl", [row | hints])
    assert first == [Problem("Q", "A", response=response, video=film(), **hints)]
    assert convert(tmp_path / "again", "q.parquet", (tmp_path / "out.parquet").read_bytes()) == first
    assert extras(tmp_path / "again") == extras(tmp_path) and extras(tmp_path)[0]["id"] == "007"


@pytest.mark.parametrize(
    "instruction",
    [
        "\nThink first, call **image_zoom_in_tool** if needed, then answer. Format strictly as:  <think>...</think> ",
        " Let's think step by step and output the final answer within \\boxed{}.",
    ],
)
def test_deepeyes(tmp_path, instruction):
    row = {
        "prompt": [
            {"role": "system", "content": "# Tools\n<tools>{}</tools>\n<tool_call>{}</tool_call>"},
            {"role": "user", "content": f"<image>\nWhere?{instruction}"},
        ],
        "images": [{"bytes": TEAL, "path": "left.png"}],
        "data_source": "vstar",
        "env_name": "visual_toolbox_v2",
        "reward_model": {"style": "model", "ground_truth": "The car is on the left."},
        "extra_info": {"index": "17", "question": "Where?"},
    }
    assert convert(tmp_path, "q.parquet", [row]) == [
        Problem("<image>Where?", "The car is on the left.", [TEAL], data_source="vstar")
    ]
    assert extras(tmp_path) == [row["extra_info"]] and ProblemFiles(tmp_path / "out.parquet").labels(0)["id"] == "17"


def test_video_r1(tmp_path):
    clip = save(tmp_path / "media/STAR/v.mp4", film())

    def row(kind, solution, **more):
        media = {"data_type": "video", "path": "./STAR/v.mp4"}
        return (
            {"problem": "Q", "problem_type": kind, "options": [], "solution": f"<answer>{solution}</answer>"}
            | media
            | more
        )

    rows = [
        row("multiple choice", "B", options=["A. cup", "B. A. Lincoln"], problem_id=9),
        row("regression", "1.50", data_type="image", path="./STAR/a.png"),
        row("free-form", "It falls.", process="<think>Hm.</think>", answer="the teacher's"),
    ]
    choice, number, prose = convert(tmp_path, "q.json", rows, media_root=tmp_path / "media")
    assert choice == Problem("Q", "B", [], ["cup", "A. Lincoln"], "q", "multiple choice", video=clip, scorer="exact")
    assert (number.truth, number.images, number.video, number.scorer) == ("1.50", [TEAL], None, "within_5_percent")
    assert (prose.truth, prose.scorer) == ("It falls.", "judge")
    assert prose.response == "<think>Hm.</think>\n<answer>It falls.</answer>" and extras(tmp_path)[0]["id"] == "9"
    with pytest.raises(DataError, match="row 1: no such video file.*--media-root"):
        convert(tmp_path, "q.json", rows)


def benchmark_row(index, image, **more):
    options = {"A": "None", "B": "NA", "C": "", "D": ""}
    row = {"index": index, "image": image, "question": "Q", "hint": "", "answer": "B", "category": "c"}
    return row | options | {"l2-category": "fine"} | more


def test_vlmevalkit(tmp_path):
    rows = [
        benchmark_row(1000002, 2, hint="Look."),
        benchmark_row(2, b64(RED), C="007"),
        benchmark_row(3, [b64(TEAL), b64(RED)], A="", B="", answer=["exit", "exit"]),
        benchmark_row(4, 3.0),
        benchmark_row(5, 1000002),
    ]
    first, second, third, *_ = found = convert(tmp_path, "q.tsv", rows)
    assert [problem.images for problem in found] == [[RED], [RED], [TEAL, RED], [TEAL, RED], [RED]]
    assert first == Problem("<image>Hint: Look.\nQ", "B", [RED], ["None", "NA"], "q", "c")
    assert (second.choices, third.choices, third.truth) == (["None", "NA", "007"], None, "exit")
    extra = extras(tmp_path)[0]
    assert (extra["index"], extra["id"], json.loads(extra["source"])) == (0, "1000002", {"l2-category": "fine"})


def test_any_annotators_answer_is_right(tmp_path):
    (problem,) = convert(tmp_path, "q.tsv", [benchmark_row(1, b64(RED), A="", B="", answer=["cat", "kitten", "cat"])])
    assert [check_answer(said, problem.truth) for said in ("cat", "kitten", "dog")] == [1, 1, -1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([benchmark_row(1, 2)], "index 2, but no row"),
        ([benchmark_row(1, 2), benchmark_row(2, 1)], "index 2, but no row"),
        ([benchmark_row(1, 2), benchmark_row(2, b64(RED)), benchmark_row(2, b64(TEAL))], "several rows have"),
        ([benchmark_row(1, b64(RED), D="x")], "option C is empty"),
        ([benchmark_row(1, b64(RED), answer=["a", "b"])], "several answers"),
    ],
)
def test_ambiguous_benchmark_row_is_refused(tmp_path, rows, message):
    with pytest.raises(DataError, match=f"line 2: .*{message}"):
        convert(tmp_path, "q.tsv", rows)


@pytest.mark.parametrize("options", [["A. Lincoln", "Nobody"], ["A.M.", "B.C."], ["A", "B"], ["B. x", "A. y"]])
def test_options_keep_what_only_looks_like_a_letter(options):
    assert bare_options(options) == options


def test_map_names_other_columns_and_beats_the_usual_ones(tmp_path):
    row = {"File Name": "a.png", "q": "Q", "answer": "long", "meta": {"gold": "5"}, "response": "x", "hint": "It is 5"}
    columns = parse_map(["images=file name", "Question=Q", "answer=meta.gold", "response="])
    assert convert(tmp_path, "q.jsonl", [row], columns=columns) == [Problem("<image>Q", "5", [TEAL], data_source="q")]
    with pytest.raises(DataError, match="--map choices=optoins: no row has"):
        convert(tmp_path, "q.jsonl", [row], columns=columns | {"choices": "optoins"})
    with pytest.raises(ConfigError, match="FIELD=COLUMN"):
        parse_map(["truth=gold"])
