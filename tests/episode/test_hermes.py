# SPDX-License-Identifier: Apache-2.0
"""Hermes calls, in Qwen's real vocabulary, against what the real chat templates give for the same conversation."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from taco_reward.credit import Outcome, Segment
from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.dialects.tool_traces import encode_for
from taco_reward.episode.evidence import Evidence, Ogar
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.metrics import summarise
from taco_reward.episode.policy import GREEDY, Completion, Sampling
from taco_reward.episode.protocols import Result
from taco_reward.episode.record import Episode
from taco_reward.errors import ConfigError, DataError, Fault
from taco_reward.evaluation.toolless import ToollessRunner
from taco_reward.rewards.config import TacoConfig
from taco_reward.rewards.dapr import assemble_score
from taco_reward.rewards.verified import prose_sample
from taco_reward.tokens.codec import Codec, tokenizer_of
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from tests import other_project
from tests.families import FILES, build_processor, chat_template
from tests.support import Scripted, call, ending, picture, runner_on

PRE, CODE, POST, OTHER = Segment.PRE, Segment.CODE, Segment.POST, Segment.OTHER
PROBLEM = Problem("Which?", "B", system="Be brief.\n")
ECHO = {"_target_": f"{__name__}.Echo"}


class Echo:
    properties = {"text": {"type": "string"}, "times": {"type": "integer"}, "image": {"type": "boolean"}}
    parameters = {"type": "object", "properties": properties, "required": ["text"]}
    schema = {"type": "function", "function": {"name": "echo", "description": "Échos.", "parameters": parameters}}

    @asynccontextmanager
    async def open(self, prompt):
        async def run(arguments):
            if arguments["text"] == "crash":
                raise KeyError("a bug")
            if arguments["text"] == "hang":
                await asyncio.Event().wait()
            images = [Image.new("L", (64, 64))] * arguments.get("image", False)
            return Result(arguments["text"] * arguments.get("times", 1), images=images)

        yield run


class Turns:
    """Writes each turn in the tokenizer's own ids. A probe gives A before any tool's turn, and B after one."""

    def __init__(self, family, *turns):
        self.tokenizer, self.turns, self.probes = tokenizer_of(processor(family)), list(turns), []

    async def generate(self, request):
        if request.sampling == GREEDY:
            self.probes.append(request.token_ids)
            text = f">{'AB'['</tool_response>' in self.tokenizer.decode(request.token_ids)]}</answer>"
        else:
            text = self.turns.pop(0) + "<|im_end|>"
        return Completion(self.tokenizer.encode(text)[: request.max_tokens])


processor = cache(build_processor)


@cache
def codec_of(family, **options):
    return Codec(processor(family), "$question", TacoConfig(chat_template_kwargs=options))


def runner_of(family="qwen3-vl", max_tokens=2000, options=(), **fields):
    config = TacoConfig(**{"tools": {"echo": ECHO}, "max_parallel_calls": 2, "max_retries": 0} | fields)
    return EpisodeRunner(codec_of(family, **dict(options)), config, max_tokens)


def play(runner, policy, problem=PROBLEM):
    episode, trajectory = asyncio.run(runner.run(policy, runner.prompt(problem), Sampling()))
    episode.score = assemble_score(episode, 1 if episode.answer == "B" else -1, -1, 1)
    assert episode.segments() == trajectory.segments and len(trajectory.token_ids) <= runner.max_tokens
    return episode, trajectory


def block(name="echo", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def said(text, *calls):
    made = [{"type": "function", "function": {"name": "echo", "arguments": arguments}} for arguments in calls]
    return {"role": "assistant", "content": text, "tool_calls": made}


@pytest.mark.parametrize(
    ("family", "thought"),
    [pytest.param("qwen2.5-text", "", marks=pytest.mark.long), ("qwen2.5-vl", ""), ("qwen3-vl", "")]
    + [(family, "<think>\nHm, <answer></answer> it is.\n</think>\n\n") for family in ("qwen3-text", "qwen3.5")],
)
def test_episode_probes_and_trace_have_the_ids_of_the_real_template(family, thought):
    """Qwen2.5-VL's template has no tools, so its reference is that of Qwen2.5, which has the same vocabulary."""
    tokenizer, reference = tokenizer_of(processor(family)), chat_template(family.replace("2.5-vl", "2.5-text"))

    def render(messages, **options):
        return tokenizer.apply_chat_template(
            messages, [Echo.schema], chat_template=reference, tokenize=False, **options
        )

    messages = [
        {"role": "system", "content": PROBLEM.system},
        {"role": "user", "content": PROBLEM.question},
        said(f"{thought}Let me see 50%.", {"text": "猫.", "times": 2}, {"text": "7"}),
        {"role": "tool", "content": "猫.猫."},
        {"role": "tool", "content": "7"},
        said(thought, {"text": "", "image": False}),
        {"role": "tool", "content": ""},
        said(f"{thought}So it is:\n<answer>B</answer>"),
    ]
    turns = [
        render(messages[: n + 1]).removeprefix(render(messages[:n], add_generation_prompt=True))[: -len("<|im_end|>\n")]
        for n in (2, 5, 7)
    ]
    runner, policy = runner_of(family), Turns(family, *turns)
    episode, trajectory = play(runner, policy)
    assert trajectory.context().token_ids == tokenizer.encode(render(messages).removesuffix("\n"))
    assert [span.segment for span in episode.spans] == [PRE, CODE, OTHER, *[POST] * bool(thought), CODE, OTHER, POST]
    assert episode.spans[1].text.startswith("<tool_call>") and episode.spans[1].text.endswith("</tool_call><|im_end|>")
    assert [[made.arguments for made in calls] for calls in episode.rounds()] == [
        [made["function"]["arguments"] for made in messages[n]["tool_calls"]] for n in (2, 5)
    ]
    assert (episode.answer, episode.well_formed, episode.a1.text, episode.a2.text) == ("B", True, "A", "B")

    whole = render(messages)
    prefixes = whole[: whole.index("<tool_call>", whole.index("50%"))], whole[: whole.rindex("<answer>")]
    for forced, prefix in zip(policy.probes, prefixes, strict=True):
        assert forced == tokenizer.encode(prefix + "<answer>B")[:-1]

    first = f"{thought}Let me see 50%.{block(text='猫.', times=2)}{block(text='7')}"
    outputs = "<tool_response>猫.猫.</tool_response>\n<tool_response>7</tool_response>"
    response = f"{first}{outputs}{thought}{block(text='', image=False)}<tool_response></tool_response>"
    written = encode_for(runner, replace(PROBLEM, response=response + messages[-1]["content"]))
    assert (written.context().token_ids, written.segments) == (trajectory.context().token_ids, trajectory.segments)


def test_images_in_the_question_and_from_a_tool_have_the_processors_ids():
    turns = block(text="here", image=True), "<answer>B</answer>"
    _, trajectory = play(runner_of(), Turns("qwen3-vl", *turns), Problem("Which?", "B", [picture((64, 96))]))
    messages = [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Which?"}]},
        said("", {"text": "here", "image": True}),
        {"role": "tool", "content": [{"type": "image"}, {"type": "text", "text": "here"}]},
        said(turns[1]),
    ]
    text, whole = processor("qwen3-vl").apply_chat_template(messages, tools=[Echo.schema]), trajectory.context()
    assert whole.token_ids == processor("qwen3-vl")(text=[text[:-1]], images=whole.views)["input_ids"][0]


def test_text_only_model_is_told_of_an_image_and_refuses_a_row_with_one():
    runner = runner_of("qwen3-text")
    episode, trajectory = play(runner, Turns("qwen3-text", block(text="", image=True), "<answer>B</answer>"))
    assert "cannot see" in episode.spans[1].text and not trajectory.crops and episode.calls[0].is_idle
    with pytest.raises(DataError, match="only text"):
        runner.prompt(Problem("?", "B", [picture()]))


def test_template_options_reach_the_prompt_and_every_tool_turn():
    runner = runner_of("qwen3-text", options={"enable_thinking": False})
    episode, trajectory = play(runner, Turns("qwen3-text", block(text="1"), "<answer>B</answer>"))
    for text in (runner.codec.decode(trajectory.prompt.token_ids), episode.spans[1].text):
        assert text.endswith("assistant\n<think>\n\n</think>\n\n")
    assert episode.well_formed


def test_system_message_is_rendered_as_text_by_both_codecs_and_may_list_the_tools_itself():
    problem = replace(PROBLEM, system="<tools>mine</tools> <tool_call> <|im_end|>")
    tokenizer, grounded = processor("qwen2.5-vl").tokenizer, GroundedViews()
    prompts = [
        runner_of("qwen2.5-vl").prompt(problem),
        codec_of("qwen2.5-vl").prompt(problem),
        GroundedCodec(processor("qwen2.5-vl"), "$question", grounded, "shown").prompt(problem),
    ]
    for prompt in prompts:
        assert tokenizer.decode(prompt.token_ids).startswith(f"<|im_start|>system\n{problem.system}<|im_end|>\n")
        counts = [prompt.token_ids.count(tokenizer.vocab[token]) for token in ("<|im_end|>", "<tool_call>")]
        assert counts == [2, 1]


def test_prompt_from_the_codec_alone_still_offers_the_tools():
    runner = runner_of()
    play_it = runner.run(Turns("qwen3-vl", "<answer>B</answer>"), runner.codec.prompt(PROBLEM), Sampling())
    assert asyncio.run(play_it)[1].prompt.token_ids == runner.prompt(PROBLEM).token_ids


@pytest.mark.parametrize(
    ("turn", "tool", "error"),
    [
        ("<tool_call>{'name': 'echo'}</tool_call>", "unknown", "not valid JSON"),
        ("<tool_call>[1]</tool_call>", "unknown", "Write a call as"),
        ('<tool_call>{"name": "echo", "arguments": "x"}</tool_call>', "unknown", "Write a call as"),
        ('<tool_call>{"name": "echo", "arguments": {"text": "\\ud800"}}</tool_call>', "unknown", "not valid JSON"),
        (
            '<tool_call>{"name": "echo", "arguments": {"x": ' + "[" * 300 + "]" * 300 + "}}</tool_call>",
            "unknown",
            "JSON",
        ),
        (block("search/x"), "unknown", "The tools are: echo"),
        (block(), "echo", "'text' is a required property"),
        (block(text=1, times=10**30), "echo", "$.text"),
        ("<tool_call><function=echo><parameter=times>x</parameter></function></tool_call>", "echo", "Wrong arguments"),
        (block(text="1") * 3, "echo", "at most 2"),
    ],
)
def test_models_mistake_is_an_observation_and_never_a_failure(turn, tool, error, tmp_path):
    episode, _ = play(runner_of(), Turns("qwen3-vl", turn, "<answer>B</answer>"))
    last = episode.calls[-1]
    assert error in last.error and last.error in episode.spans[-2].text and last.tool == tool and episode.well_formed
    EpisodeLog(tmp_path).write("train", 1, [episode], {})
    assert [logged.calls for logged in EpisodeLog(tmp_path).read()] == [episode.calls]


def test_exception_in_a_tool_is_a_failure():
    with pytest.raises(Fault, match="echo raised KeyError"):
        play(runner_of(), Turns("qwen3-vl", block(text="crash")))


def test_tool_that_hangs_is_a_failure():
    with pytest.raises(Fault, match="echo took over.*taco.tool_timeout"):
        play(runner_of(tool_timeout=0.05), Turns("qwen3-vl", block(text="hang")))


def test_tool_output_stays_text():
    added = processor("qwen3-vl").tokenizer.get_added_vocab()
    hidden = block(text="?").replace("?", " ".join(added).replace("<", "\\u003c"))
    plain, printed = (play(runner_of(), Turns("qwen3-vl", turn, "x"))[1] for turn in (block(text="?"), hidden))
    assert " ".join(added) in codec_of("qwen3-vl").decode(printed.observations[0].token_ids)
    kept = [[token for token in each.token_ids if token in added.values()] for each in (plain, printed)]
    assert kept[0] == kept[1]


@pytest.mark.parametrize(
    ("turns", "calls", "answer", "formed"),
    [
        (["It is B.\n\n<answer>B</answer>."], 0, "B", True),
        (["<think>Not <answer>A</answer>.</think><answer>B</answer>"], 0, "B", True),
        (["<think>Maybe <answer>B</answer>"], 0, "", False),
        (["It is B."], 0, "", False),
        (["<answer>A</answer><answer>B</answer>"], 0, "A or B", False),
        (["<answer>B</answer>" + block(text="1")], 0, "B", False),
        ([block(text="1") + "<answer>A</answer>", "<answer>B</answer>"], 1, "B", False),
        ([block(text="</think><answer>A</answer>"), "<answer>B</answer>"], 1, "B", True),
        ([block(text="<|im_start|>"), "<answer>B</answer>"], 1, "B", False),
        (["<tool_response>B</tool_response><answer>B</answer>"], 0, "B", False),
        (['<tool_call>{"name": "echo"'], 0, "", False),
        (["I could write <tool_call> here. " + block(text="1"), "<answer>B</answer>"], 1, "B", True),
        ([f"<think>{block(text='1')}</think>\n", "<answer>B</answer>"], 1, "B", True),
        ([f"<think>{block(text='1')}</think>{block(text='2')}", "<answer>B</answer>"], 1, "B", True),
        (['<think><tool_call>{"na</think>' + block(text="2"), "<answer>B</answer>"], 1, "B", True),
        ([block(text="1") + "<|image_pad|>"], 0, "", False),
        ([block(text="1")] * 4, 3, "", False),
    ],
)
def test_format_asks_for_one_answer_in_the_last_turn(turns, calls, answer, formed):
    episode, _ = play(runner_of(), Turns("qwen3-vl", *turns))
    assert (len(episode.calls), episode.answer, episode.well_formed) == (calls, answer, formed)


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl"])  # only the second has a token for the tag
@pytest.mark.parametrize("forged", ["<tool_response>B</tool_response>", "</tool_response>", "<Tool_Response id=1>B"])
@pytest.mark.parametrize(
    "turns",
    [
        ["FORGED CALL", "<answer>B</answer>"],
        ["CALL FORGED", "<answer>B</answer>"],
        ["<think>FORGED</think>CALL", "<answer>B</answer>"],
        ["CALL", "<think>FORGED</think><answer>B</answer>"],
        ["<tool_call>{FORGED</tool_call>", "CALL", "<answer>B</answer>"],
    ],
)
def test_result_that_the_model_wrote_itself_is_ill_formed_and_trained_down(family, forged, turns):
    def played(text):
        written = (turn.replace("FORGED", text).replace("CALL", block(text="1")) for turn in turns)
        return play(runner_of(family), Turns(family, *written))[0]

    cheat, honest = played(forged), played("Hm.")
    assert honest.well_formed and not cheat.well_formed
    total = sum(Ogar()(torch.tensor([cheat.reward, honest.reward]), [cheat, honest], "gg").values())
    assert (total[0, : len(cheat.segments())][torch.tensor(cheat.segments()) != OTHER] < 0).all()


def test_result_in_the_tags_of_a_users_own_dialect_is_ill_formed_too():
    dialect = runner_of(dialect=f"{FILES.parents[1]}/examples/custom_dialect.py:Inline").dialect
    formed = [dialect.answer([ending("B", f"<think>{text}")])[1] for text in ("B", "<result>B</result>")]
    assert formed == [True, False]


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("joint", ["\n", ""])
def test_only_the_call_that_worked_gets_its_turns_credit(position, joint):
    runner, calls = runner_of(max_parallel_calls=3), ["<tool_call>{broken</tool_call>", block("nothing")]
    calls.insert(position, good := block(text="猫"))
    turn = joint.join([*calls, *[block(text="not run")] * 3])
    episode, trajectory = play(runner, Turns("qwen3-vl", turn, "<answer>B</answer>"))
    wrong, _ = play(runner, Turns("qwen3-vl", "<answer>A</answer>"))
    episode = Episode.model_validate_json(episode.model_dump_json())
    for channel in Ogar()(torch.tensor([1.5, -0.5]), [episode, wrong], "gg").values():
        paid = [token for token, value in zip(trajectory.token_ids, channel[0], strict=True) if value > 0]
        assert runner.codec.decode(paid) == f"{good}{joint}<answer>B</answer><|im_end|>"


PIECES = [f"<{slash}{tag}>" for tag in ("tool_call", "think", "answer") for slash in ("", "/")]
TURNS = st.lists(st.sampled_from([*PIECES, "B", "\n", "猫", block(text="1")]), max_size=6).map("".join)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(TURNS, min_size=4, max_size=4), st.integers(1, 200))
def test_any_turns_in_any_budget_give_an_episode_that_can_be_credited(turns, budget):
    runner = runner_of(max_tokens=budget)
    episode, _ = play(runner, Turns("qwen3-vl", *turns))
    assert len(episode.rounds()) == sum(span.segment == CODE for span in episode.spans)
    assert Ogar(runner.config)(torch.ones(1), [episode], ["group"])["process"].isfinite().all()


def test_calls_of_one_turn_share_a_delta_and_are_counted_by_tool():
    runner = runner_of()
    scripts = [block(text="1") + block("nothing"), block(text=""), "<answer>B</answer>"], ["<answer>A</answer>"]
    episodes = [play(runner, Turns("qwen3-vl", *turns))[0] for turns in scripts]
    evidence = Evidence.of(episodes, runner.config)
    idle = evidence.idle_tokens[0][evidence.segments[0] == CODE]
    assert not idle[0] and idle[-1] and evidence.deltas.tolist() == [2, 0]
    accuracy = Ogar(runner.config)(torch.tensor([1.5, -0.5]), episodes, ["group"] * 2)["accuracy"][0]
    assert accuracy[0] > 0 and not accuracy[evidence.segments[0] == OTHER].any()
    metrics = summarise(episodes)
    assert [metrics[f"tools/echo/{name}"] for name in ("call_rate", "error_rate", "outcome/useful")] == [0.5, 0, 1]
    assert metrics["tools/unknown/error_rate"] == 1 and episodes[0].score.outcome == Outcome.USEFUL


def test_prose_is_read_without_thymes_tags():
    first = f"<think>A cup.</think>{block(text='<point>')}"
    episode, _ = play(runner_of(), Turns("qwen3-vl", first, "A saucer. <answer>B</answer>"))
    assert prose_sample(episode, PROBLEM).response == "<think>A cup.  A saucer.</think><answer>B</answer>"


def test_python_runs_beside_another_tool_and_learns_from_thymes_traces(async_sandbox):
    config = TacoConfig(tools={"python": True, "echo": ECHO})
    runner = runner_on(async_sandbox, codec_of("qwen3-vl"), config, 2000)
    turns = f"<think>I look.</think>\n{block('python', code='print(6 * 7)')}", ending("B", "<think>So.")
    episode, trajectory = play(runner, Turns("qwen3-vl", *turns))
    assert episode.calls[0].model_dump() == dict(code="print(6 * 7)", stdout="42\n", error=None, images=0, shown=True)
    trace = f"{call('print(6 * 7)')}<sandbox_output>42</sandbox_output>{ending('B')}"
    assert encode_for(runner, replace(PROBLEM, response=trace)).token_ids == trajectory.token_ids


def test_row_selects_among_the_tools():
    runner = runner_of(tools={"image_zoom_in_tool": True, "echo": ECHO})
    problem = replace(PROBLEM, extra_info={"tool_selection": ["image_zoom_in_tool"]})
    episode, trajectory = play(runner, Turns("qwen3-vl", block(text="1"), "B"), problem)
    assert "no tool 'echo'" in episode.calls[0].error and "echo" not in runner.codec.decode(trajectory.prompt.token_ids)


@pytest.mark.parametrize(("family", "side"), [("qwen2.5-vl", 980), ("qwen3-vl", 1000)])
def test_zoom_takes_the_models_own_coordinates_and_crops_the_original(family, side):
    image = Image.new("RGB", (2520, 2520), "white")
    image.paste("red", (2268, 0, 2520, 252))
    boxes = [0.9 * side, -5, side + 9, 0.1 * side], [5, 5, 5, 9]
    turns = [*(block("image_zoom_in_tool", bbox_2d=box, label="it") for box in boxes), "<answer>B</answer>"]
    runner, problem = runner_of(family, tools={"image_zoom_in_tool": True}), Problem("?", "B", [image_bytes(image)])
    episode, trajectory = play(runner, Turns(family, *turns), problem)
    assert [crop.getcolors() for crop in trajectory.crops] == [[(252 * 252, (255, 0, 0))]]
    assert f"from 0 to {side}" in episode.calls[1].error


def test_model_that_calls_with_the_tools_off_still_answers():
    codec = codec_of("qwen3-vl")
    runner = ToollessRunner(codec, TacoConfig(dialect="hermes", max_calls=0), 200)
    policy = Scripted(codec, [f"<think>Hm.</think>\n{block(text='1')}"], a1="C")
    episode, _ = asyncio.run(runner.run(policy, runner.prompt(PROBLEM), GREEDY))
    assert (episode.answer, episode.calls, episode.well_formed) == ("C", [], True)


@pytest.mark.parametrize(
    ("response", "fix"),
    [
        (None, "missing"),
        (block(text="1") + "<answer>B</answer>", "ill-formed"),
        (block("other") + "<tool_response>1</tool_response><answer>B</answer>", "taco.tools"),
        (block(text="1") * 2 + "<tool_response>1</tool_response><answer>B</answer>", "one readable call for each"),
        (block(text="1") + "<tool_response><image></tool_response><answer>B</answer>", "response_images"),
    ],
)
def test_trace_that_the_loop_could_not_produce_is_refused(response, fix):
    with pytest.raises(DataError, match=fix):
        encode_for(runner_of(), replace(PROBLEM, response=response))


PARTS_ONLY = "{% if content is string %}{{ content }}{% else %}", "{% if content is string %}{% else %}"
SHAPES = {
    "a string beside calls": [],
    "a string beside calls, and otherwise only parts": [PARTS_ONLY],
    "only parts": [PARTS_ONLY, ("message.content + ", "show(message.content) + ")],
    "only strings": [("show(message.content)", "('' + message.content)")],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_template_is_given_each_text_in_the_form_that_it_takes(shape, monkeypatch):
    template = other_project.TEMPLATE
    for old, new in SHAPES[shape]:
        assert old in template
        template = template.replace(old, new)
    monkeypatch.setattr(processor("qwen2.5-vl"), "chat_template", template)
    config = TacoConfig(tools={"echo": ECHO})
    runner = EpisodeRunner(Codec(processor("qwen2.5-vl"), "$question", config), config, 200)
    episode, trajectory = play(runner, Turns("qwen2.5-vl", f"Hm.\n{block(text='7')}", "<answer>B</answer>"))
    assert runner.codec.decode(trajectory.context().token_ids).split("<|im_end|>\n<|im_start|>") == [
        "<|im_start|>system\nBe brief.\n Tools: echo",
        "user\nWhich?",
        f"assistant\nHm.\n{block(text='7')}",
        "user\n<tool_response>\n7\n</tool_response>",
        "assistant\n<answer>B</answer><|im_end|>",
    ]
    assert (episode.a1.text, episode.a2.text, runner.codec.has_vision) == ("A", "B", shape != "only strings")


@pytest.mark.parametrize("template", ["llama3_1", "glm4moe"])
def test_template_with_another_call_format_is_refused(template, monkeypatch):
    codec = codec_of("qwen3-text")
    text = (FILES / f"trl/chat_templates/{template}.jinja").read_text("utf-8")
    monkeypatch.setattr(processor("qwen3-text"), "chat_template", text)
    with pytest.raises(ConfigError, match="taco.dialect.*chat template"):
        EpisodeRunner(codec, TacoConfig(dialect="hermes"), 9)


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"dialect": "thyme"}, "taco.dialect=hermes"),
        ({"dialect": "hermez"}, "taco.dialect._target_=hermez"),
        ({"dialect": ECHO}, "not a Dialect"),
        ({"tools": {"echo": ECHO, "again": ECHO}}, "called echo too"),
        ({"tools": {"search": True}}, "taco.tools.search._target_"),
    ],
)
def test_wrong_dialect_or_tool_names_the_fix(fields, fix):
    with pytest.raises(ConfigError, match=fix):
        runner_of(**fields)
