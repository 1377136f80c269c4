# SPDX-License-Identifier: Apache-2.0
"""Calls as models write them: each runs as it was meant, or the model is shown an error."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from verl.experimental.agent_loop.tool_parser import ToolParser
from verl.tools.schemas import OpenAIFunctionToolSchema

from taco_reward.data.problem import Problem
from taco_reward.dialects.tool_calls import find_calls
from taco_reward.episode.arguments import Parameters
from taco_reward.episode.protocols import Result
from taco_reward.rewards.config import TacoConfig
from tests.episode.test_hermes import Turns, block, codec_of, play
from tests.support import picture, runner_on

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "cases/calls.jsonl").read_text().splitlines()]
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
TYPES = {"query": "string", "limit": "integer", "exact": "boolean", "tags": "array", "filters": "object"}
TYPES |= {"note": "str", "weight": "float"}  # as verl lets a schema name them
PROPERTIES = {name: {"type": kind} for name, kind in TYPES.items()} | {
    "tags": {"type": "array", "items": {"type": "string"}},
    "page": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "angle": {"enum": [90, 180, 270]},
    "either": {"type": ["string", "array"]},
    "box": {"$ref": "#/$defs/box"},
    "free": {},
}


def schema(properties):
    parameters = {"type": "object", "properties": properties, "required": ["query"]}
    parameters["$defs"] = {"box": {"type": "array", "items": {"type": "number"}}}
    return {"type": "function", "function": {"name": "lookup", "description": "", "parameters": parameters}}


class Lookup:
    schema = schema(PROPERTIES)

    @asynccontextmanager
    async def open(self, prompt):
        async def run(arguments):
            return Result(json.dumps(arguments))

        yield run


LOOKUP = Parameters(Lookup.schema["function"]["parameters"])


@pytest.fixture(scope="module")
def runner(async_sandbox):
    @cache
    def runner(family, **fields):
        tools = {"python": True, "image_zoom_in_tool": True, "lookup": f"{__name__}.Lookup"}
        return runner_on(async_sandbox, codec_of(family), TacoConfig(tools=tools, **fields), 4000)

    return runner


def fits(expected, call, crops):
    found = {"error": call.error is not None, "images": call.images}
    if call.tool == "lookup" and not call.error:
        found["arguments"] = {name: value for name, value in json.loads(call.stdout).items() if value is not None}
    if call.images:
        colour = next(name for name, value in COLOURS.items() if crops[0].getpixel((0, 0)) == value)
        found |= {"image": colour, "size": list(crops[0].size)}
    if expected.get("stdout", "") in call.stdout:
        found["stdout"] = expected.get("stdout")
    if call.error and expected.get("error_lacks", "") not in call.error:
        found["error_lacks"] = expected["error_lacks"]
    return all(found.get(name) == value for name, value in expected.items())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, runner, monkeypatch):
    family, crops = case["family"], []
    playing = runner(family, **case.get("settings", {}))
    observation = playing.dialect.observation

    def watched(results):
        crops.extend(image for result in results for image in result.images)  # before they are fitted to the model
        return observation(results)

    monkeypatch.setattr(playing.dialect, "observation", watched)
    images = list(map(picture, case.get("images", [(1600, 1200)]), COLOURS.values()))
    last = "So.\n</think>\n\n<answer>B</answer>" if playing.codec.thought == "opened" else "<answer>B</answer>"
    episode, _ = play(playing, Turns(family, *case["turns"], last), Problem("Which?", "B", images))
    assert episode.answer == "B" and episode.well_formed
    assert any(
        len(outcome["calls"]) == len(episode.calls)
        and all(fits(*pair, crops) for pair in zip(outcome["calls"], episode.calls, strict=True))
        for outcome in case["expect"]
    ), episode.calls


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"bbox_2d": [0, 0, 500, 500], "img_idx": -1}, "from 0 to 1"),
        ({"bbox_2d": [0, 0, 500, 500], "image": 1}, "bbox_2d, label, img_idx"),
        ({"bbox_2d": [0.5, 0.5, 1.2, 1.1]}, "from 0 to 1000"),
        ({"bbox_2d": [0, 0, 10**400, 500], "img_idx": 1.0, "label": None}, None),
    ],
)
def test_zoom_crops_the_image_that_was_named_or_says_what_it_takes(runner, arguments, error):
    problem = Problem("?", "B", [picture((2000, 2000), "red"), picture((64, 64), "blue")])
    turns = Turns("qwen3-vl", block("image_zoom_in_tool", **arguments), "<answer>B</answer>")
    episode, trajectory = play(runner("qwen3-vl"), turns, problem)
    assert error in episode.calls[0].error if error else trajectory.crops[0].getpixel((0, 0)) == COLOURS["blue"]


def test_call_that_the_budget_cut_short_never_runs(runner):
    playing, head = runner("qwen3.5"), "<tool_call><function=lookup><parameter=query>owl</parameter>"
    short = runner_on(None, playing.codec, TacoConfig(tools={"lookup": f"{__name__}.Lookup"}), 0)
    short.max_tokens = len(playing.codec.text(head + "\n"))
    episode, _ = play(short, Turns("qwen3.5", head + "\n<parameter=limit>3</parameter></function></tool_call>"))
    assert not episode.calls and not episode.well_formed


def received(turn):
    """What the tool is given for each call, or None where the model is shown an error."""
    found = []
    for call in find_calls(turn, 0, {"lookup": LOOKUP}):
        arguments = LOOKUP.tidy(call.arguments)
        found.append(None if call.error or call.name != "lookup" or LOOKUP.mistake(arguments) else arguments)
    return found


def xml(**values):
    return "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())


def in_call(body):
    return f"<tool_call>\n<function=lookup>\n{body}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("limit", " 007 ", 7),
        ("limit", "3.0", 3),
        ("weight", ".5", 0.5),
        ("exact", "FALSE", False),
        ("page", "None", None),
        ("note", "None", "None"),
        ("note", "  [1]\n", "  [1]\n"),
        ("note", "print('</function></tool_call><tool_call>')", "print('</function></tool_call><tool_call>')"),
        ("either", '["a"]', ["a"]),
        ("either", "7", "7"),
        ("box", "1, 2.5", [1, 2.5]),
        ("filters", "{'on': True, 'at': (1, None)}", {"on": True, "at": [1, None]}),
        ("free", "7", "7"),
    ],
)
def test_schema_says_what_an_xml_value_is(name, text, value):
    assert json.dumps(received(in_call(xml(query="null", **{name: text})))) == json.dumps(
        [{"query": "null", name: value}]
    )


@pytest.mark.parametrize(
    "turn",
    [
        *(in_call(xml(query="owl", limit=text)) for text in ("3.5", "1,000", "True", "", "9" * 5000)),
        *(in_call(xml(query="owl", weight=text)) for text in ("heavy", "1e999", "nan", "1j")),
        *(in_call(xml(query="owl", tags=text)) for text in ("{'a'}", "[" * 9000, "-" * 9000 + "1", "['\\ud800']")),
        in_call(xml(query="owl", exact="yes")),  # which verl reads as false
        in_call(xml(query="owl", filters='{"a": 1, "a": 2}')),
        in_call(xml(query="owl", limt=3)),
        in_call(xml(query="owl") + xml(query="hawk")),
        in_call(xml(query="owl") + "limit=3"),
        in_call(xml(query="owl") + "<limit>3</limit>"),
        in_call(xml(query="owl") + '<parameter name="limit">3</parameter>'),
        in_call("<parameter=query>owl</query>"),
        in_call(xml(query="a</parameter>b")),
        in_call(xml(query="owl") + "</function>" + xml(limit=3)),
        '<tool_call>{"name": "lookup", "arguments": {"query": "owl", "query": "hawk"}}</tool_call>',
        '<tool_call>{"name": "lookup", "arguments": {"query": "owl"}, "limit": 3}</tool_call>',
        '<tool_call>{"name": "lookup", "arguments": {"query": "owl"}}, "limit": 3}</tool_call>',
        '<tool_call>{"name": "lookup", "arguments": {"query": "owl", "weight": 1e999}}</tool_call>',
        '<tool_call>{"name": "lookup", "arguments": "{\\"query\\": \\"owl\\"} {}"}</tool_call>',
        "<tool_call>" + "[" * 9000 + "</tool_call>",
        block("lookup", query="owl", weight="heavy"),
        block("lookup", query=None),
    ],
    ids=lambda turn: turn[-70:],
)
def test_call_whose_meaning_is_in_doubt_is_an_error_and_hides_no_later_one(turn):
    assert received(turn + block("lookup", query="next")) == [None, {"query": "next"}]


words = st.lists(st.sampled_from([*"a7 \n\"'\\{}[]<>=/猫", "True", "<b>", "<tool_call>"]), max_size=5).map("".join)
meant = st.fixed_dictionaries(
    {"query": words},
    optional={
        "note": words,
        "limit": st.integers(),
        "weight": st.floats(allow_nan=False, allow_infinity=False),
        "exact": st.booleans(),
        "tags": st.lists(words, max_size=2),
        "filters": st.dictionaries(words, st.none() | st.booleans() | words, max_size=2),
    },
)


def pieces(arguments, form):
    if form == "json":
        return ["<tool_call>\n", json.dumps({"name": "lookup", "arguments": arguments}), "\n</tool_call>"]
    written = ["<tool_call>\n", "<function=lookup>\n"]
    for name, value in arguments.items():
        text = json.dumps(value) if form == "xml" and not isinstance(value, str) else str(value)
        written += [f"<parameter={name}>\n{text}\n", "</parameter>\n"]
    return [*written, "</function>\n", "</tool_call>"]


def verls(turn, form):
    parser = ToolParser.get_tool_parser("hermes" if form == "json" else "qwen3_coder", SimpleNamespace(decode=str))
    tool = OpenAIFunctionToolSchema.model_validate(schema({name: {"type": kind} for name, kind in TYPES.items()}))
    return [json.loads(call.arguments) for call in asyncio.run(parser.extract_tool_calls(turn, [tool]))[1]]


forms = st.sampled_from(["json", "xml", "xml with Python's values"])


@seeded
@given(st.lists(meant, min_size=1, max_size=3), forms)
def test_whole_calls_are_read_as_they_were_meant(calls, form):
    assert received("Let me see.\n" + "\n".join("".join(pieces(each, form)) for each in calls)) == calls


@seeded
@given(meant, forms, st.sets(st.integers(0, 16), max_size=3))
def test_call_that_lacks_closing_tags_never_runs_otherwise_and_runs_if_verl_reads_it_rightly(arguments, form, dropped):
    written = pieces(arguments, form)
    closing = [n for n, piece in enumerate(written) if piece.lstrip().startswith("</")]
    left_out = {closing[n % len(closing)] for n in dropped}
    turn = "".join(piece for n, piece in enumerate(written) if n not in left_out)
    found = [each for each in received(turn) if each]
    assert found in ([], [arguments])
    # A value that runs to the turn's end, or holds a tag and lacks its own, could be any length.
    last = list(arguments.values())[-1]
    is_open_ended = set(closing[-3:]) <= left_out or "</" in str(last) or "<tool_call>" in str(last)
    if verls(turn, form) == [arguments] and not (left_out and is_open_ended):
        assert found == [arguments]


SCRAPS = [*pieces({"query": "owl", "limit": 3}, "xml"), *pieces({"query": "a"}, "json"), "{", '"', "text", "<"]


@seeded
@given(st.lists(st.sampled_from(SCRAPS), max_size=14).map("".join))
def test_any_text_gives_calls_in_order_that_do_not_overlap(turn):
    edges = [edge for call in find_calls(turn, 0, {"lookup": LOOKUP}) for edge in (call.start, call.end)]
    assert edges == sorted(edges) and all(0 <= edge <= len(turn) for edge in edges)
