# SPDX-License-Identifier: Apache-2.0
"""What a row holds for the user's own reward function, tools and prompt reaches them unchanged."""

import json
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.data import writing
from taco_reward.data.files import ProblemFiles, write_parquet
from taco_reward.data.problem import Problem
from taco_reward.data.screening import matchable_rows
from taco_reward.errors import DataError
from taco_reward.prepare.run import Options, prepare
from tests.data.preparing import RED, convert, problems, save

ROW = {"image": "a.png", "question": "Q", "answer": "5"}
EXTRA = {"index": "17", "Box": [1, 250], "w": 0.25, "id": 7, "tools_kwargs": {"zoom": {"create_kwargs": {"on": True}}}}
TOOLS = (
    'Be brief.\n\n# Tools\nSignatures are in <tools></tools>:\n<tools>{"name": "image_zoom_in_tool"}</tools>\n\n'
    '# How to call a tool\n<tool_call>\n{"name": "image_zoom_in_tool"}\n</tool_call>\n\nAnswer in French.'
)


def verl(ground_truth="5", content="Q", system=None, **columns):
    prompt = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": content}]
    return {"prompt": prompt, "reward_model": {"ground_truth": ground_truth}, "data_source": "d", **columns}


def exactly(value):
    """1, 1.0 and True are equal in Python, and are not here."""
    return json.dumps(value, sort_keys=True, default=repr)


def directly(folder, name, rows):
    return list(ProblemFiles(save(folder / name, rows)))


def twice(folder, name, rows):
    convert(folder, name, rows)
    prepare(str(folder / "out.parquet"), folder / "again.parquet", Options())
    return list(ProblemFiles(folder / "again.parquet"))


@pytest.fixture(params=[directly, twice])
def read(request, tmp_path):
    return lambda name, rows: request.param(tmp_path, name, rows)


@pytest.mark.parametrize("name", ["q.jsonl", "q.parquet"])
@pytest.mark.parametrize("row", [verl(system="S"), ROW | {"system": "S"}], ids=["verl", "plain"])
def test_system_agent_name_and_extra_info_are_kept(read, name, row):
    (problem,) = read(name, [row | {"agent_name": "tool_agent", "extra_info": EXTRA}])
    assert (problem.system, problem.agent_name, exactly(problem.extra_info)) == ("S", "tool_agent", exactly(EXTRA))


@pytest.mark.parametrize("cell", [json.dumps(EXTRA), repr(EXTRA)])
def test_extra_info_in_a_tables_cell(tmp_path, cell):
    own, empty = convert(tmp_path, "q.csv", [ROW | {"extra_info": cell}, ROW | {"extra_info": ""}])
    assert exactly(own.extra_info) == exactly(EXTRA) and empty.extra_info["index"] == 1
    with pytest.raises(DataError, match="line 2: `extra_info` is 'hard'"):
        convert(tmp_path, "q.csv", [ROW | {"extra_info": "hard"}])


def test_users_keys_and_our_labels_of_the_same_name_both_survive(read):
    extra = {"choices": ["p", "q"], "category": 3, "scorer": "bleu", "visual": True}
    foreign = extra | {"choices": {"text": ["p"], "label": ["A"]}}
    rows = [ROW | {"extra_info": extra}, ROW | {"extra_info": extra, "choices": ["5", "6"], "category": "c"}]
    found = read("q.jsonl", [*rows, verl(extra_info=foreign)])
    assert [(p.choices, p.category, p.scorer) for p in found] == [
        (None, None, None),
        (["5", "6"], "c", None),
        (None, "3", None),
    ]
    assert exactly([p.extra_info for p in found]) == exactly([extra, extra, foreign])


TRUTHS = [[5, 5, 5, 5], [0.5, 1], ["cat", "dog"], [], {"target": ["a"]}, None, "", 72, 1.5, True, " <answer>3</answer>"]


def test_ground_truth_of_any_type_is_the_rows_own(read):
    found = read(
        "q.jsonl", [*map(verl, TRUTHS), ROW | {"answer": [1, 250]}, ROW | {"answer": ["a"]}, ROW | {"answer": 7}]
    )
    assert exactly([p.ground_truth for p in found]) == exactly([*TRUTHS, [1, 250], ["a"], "7"])
    assert [p.truth for p in found if not p.unusable] == ["cat<OR>dog", "72", "1.5", "True", "3", "a", "7"]


@pytest.mark.parametrize(
    "row",
    [
        *map(verl, TRUTHS[:2] + TRUTHS[3:7]),
        {"prompt": verl()["prompt"]},
        verl(1, extra_info={"choices": ["4", "3", "2", "1"]}),
        ROW | {"answer": ["a", "b"], "choices": ["a", "b"]},
        {"image": "a.png", "question": "Q", "extra_info": EXTRA},
    ],
)
def test_what_only_the_users_function_can_score_loads_and_the_rules_refuse_it(tmp_path, row):
    report = prepare(str(save(tmp_path / "q.jsonl", [row])), tmp_path / "out.parquet", Options())
    assert (report.written, report.own_reward.count) == (1, 1)
    for name in ("q.jsonl", "out.parquet"):
        with pytest.raises(DataError, match=r"(line|row) 1: .*custom_reward_function"):
            matchable_rows(ProblemFiles(tmp_path / name))


@pytest.mark.parametrize("mixed", [False, True])
def test_stock_verl_gives_a_reward_function_the_sources_values(tmp_path, monkeypatch, mixed):
    from omegaconf import OmegaConf
    from verl.utils.dataset.rl_dataset import RLHFDataset

    monkeypatch.setattr(writing, "GROUP_ROWS", 1)
    rows = [verl([1, 2], extra_info=EXTRA | {"late": None}), verl([3, 4], extra_info=EXTRA | {"late": b"image"})]
    if mixed:
        rows = [
            verl("007", extra_info=EXTRA),
            verl([0, 0.5], extra_info={"index": 2}),
            verl(None, extra_info={"a": {}}),
        ]
    convert(tmp_path, "q.jsonl" if mixed else "q.parquet", rows)
    config = OmegaConf.create({"filter_overlong_prompts": False})
    loaded = list(RLHFDataset(str(tmp_path / "out.parquet"), None, config))
    for row, source in zip(loaded, rows, strict=True):
        assert exactly(row["extra_info"]) == exactly(source["extra_info"]) and "agent_name" not in row
        assert exactly(row["reward_model"]["ground_truth"]) == exactly(source["reward_model"]["ground_truth"])
    assert loaded[0]["tools_kwargs"] == EXTRA["tools_kwargs"]


leaves = st.sampled_from([None, True, 0, 1, 2**70, 1.0, 0.1, "", "1"])
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner), max_leaves=3
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(values, min_size=1, max_size=4), st.integers(1, 2))
def test_any_values_read_back_exactly_however_the_groups_fall(tmp_path_factory, given_values, rows_in_a_group):
    path = tmp_path_factory.getbasetemp() / "any.parquet"
    extras = [{"x": value} for value in given_values]
    names = [None] * (len(extras) - 1) + ["last"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "GROUP_ROWS", rows_in_a_group)
        write_parquet((Problem("Q", "1", agent_name=n, extra_info=e) for n, e in zip(names, extras, strict=True)), path)
    found = problems(path)
    assert exactly([p.extra_info for p in found]) == exactly(extras) and [p.agent_name for p in found] == names


def test_values_that_no_column_can_hold_are_refused(tmp_path):
    with pytest.raises(DataError, match="`extra_info` differ.*bytes"):
        write_parquet([Problem("Q", "1", extra_info={key: b"1"}) for key in "ab"], tmp_path / "p.parquet")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("image", "columns"),
    [
        ({"type": "image"}, {"images": [{"bytes": RED}]}),
        ({"type": "image", "image": RED}, {}),
        ({"type": "image_url", "image_url": {"url": "red.png"}}, {}),
    ],
)
def test_content_may_be_a_list_of_parts(tmp_path, read, image, columns):
    (tmp_path / "red.png").write_bytes(RED)
    parts = [{"type": "text", "text": "Is "}, image, {"type": "text", "text": " red?"}]
    (problem,) = read("q.parquet", [verl("yes", parts, [{"type": "text", "text": "S"}], **columns)])
    assert (problem.question, problem.system) == ("Is <image> red?", "S")
    assert problem.images in ([RED], [tmp_path / "red.png"])
    with pytest.raises(DataError, match="line 1: .*type 'audio'"):
        read("q.jsonl", [verl("yes", [{"type": "audio", "audio": "a.wav"}])])


def test_another_projects_tools_and_format_go_with_a_word_and_can_be_kept(tmp_path):
    asked = "How many? Put your final answer within \\boxed{}."
    source, out = str(save(tmp_path / "q.jsonl", [verl("5", asked, TOOLS, agent_name="mine")])), tmp_path / "o.parquet"
    said = "\n".join(prepare(source, out, Options()).lines())
    assert said.count("--keep-prompts") == 2 and "'mine' (1)" in said
    (problem,) = problems(out)
    assert (problem.system, problem.question, problem.raw_question) == (
        "Be brief.\n\nAnswer in French.",
        "How many?",
        asked,
    )
    assert "--keep-prompts" not in "\n".join(prepare(source, out, Options(keep_prompts=True)).lines())
    assert pq.read_table(out)["prompt"].to_pylist() == [verl("5", asked, TOOLS)["prompt"]]
    prepare(source, out, Options({"system": "", "agent_name": ""}))
    assert problems(out) == [Problem("How many?", "5", data_source="d")]


def test_row_that_was_set_aside_keeps_its_numbers(tmp_path):
    convert(tmp_path, "q.jsonl", [ROW, verl([100, 0.5], "<image>Q", extra_info=EXTRA)], skip_bad=True)
    row = json.loads((tmp_path / "out.rejected.jsonl").read_text())
    assert exactly([row["extra_info"], row["reward_model"]]) == exactly([EXTRA, {"ground_truth": [100, 0.5]}])


def test_format_3_opens_whole():
    files = ProblemFiles(Path(__file__).parents[1] / "cases/prepared-format-3.parquet")
    box, choice = files
    assert (box.system, box.agent_name, box.ground_truth, box.question) == ("S", "tool_agent", [1, 2, 30, 40], "Where?")
    assert exactly([box.extra_info, choice.extra_info]) == exactly([EXTRA, {"choices": "mine"}])
    assert "boxed" in box.raw_question and files.labels(1) == {"id": "007"}
    assert replace(choice, images=[]) == Problem("<image>Q", "B", [], ["x", "y"], "q", index=1)
