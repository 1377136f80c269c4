# SPDX-License-Identifier: Apache-2.0
"""verl's tools and `multi_turn` fields in our loop, and what a checkpoint keeps of a run's dialect and tools."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
import yaml
from transformers import AutoProcessor
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import ToolResponse

from recipe.taco.recipe import Taco
from taco_reward.backend.checkpoints import follow_checkpoint, settings_saver
from taco_reward.backend.multi_turn import MULTI_TURN
from taco_reward.backend.rl.dataset import ProblemDataset, from_prompt
from taco_reward.backend.rl.preflight import preflight
from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.protocols import ToolCall
from taco_reward.episode.toolbox import Toolbox
from taco_reward.errors import ConfigError, DataError, Fault
from taco_reward.sandbox import Sandbox
from taco_reward.tokens.checkpoint import SETTINGS_FILE, read_saved, with_saved
from taco_reward.tokens.prompt import ASK_FOR_ANSWER
from tests.checkpoints import save_checkpoint
from tests.support import picture, rl_config

EXAMPLES = Path(__file__).parents[2] / "examples"
ROW = {"image": "a.png", "question": "Which letter?", "answer": "B"}
FUNCTIONS = '''
from verl.tools.function_tool import function_tool

@function_tool
def shout(text: str) -> str:
    """Shout.

    Args:
        text: What to shout.
    """
    return text.upper()
'''


class Counter(BaseTool):
    events = []

    async def create(self, instance_id=None, **kwargs):
        self.events.append(kwargs)
        return "instance", ToolResponse()

    async def execute(self, instance_id, parameters, agent_data):
        count = agent_data.extra_fields["count"] = agent_data.extra_fields.get("count", 0) + 1 // parameters["by"]
        return ToolResponse(text=str(count), image=agent_data.image_data[:1]), 0.0, {}

    async def release(self, instance_id):
        self.events.append(instance_id)


class Saying(BaseTool):
    async def execute(self, instance_id, parameters, **_):
        if not parameters:
            await asyncio.Event().wait()
        return ToolResponse(text=parameters["text"]), parameters["reward"], parameters["metrics"]


def declare(folder, *names, kind=f"{__name__}.Counter"):
    schemas = [{"type": "function", "function": {"name": name, "description": ""}} for name in names]
    tools = [{"class_name": kind, "config": {"type": "native"}, "tool_schema": schema} for schema in schemas]
    (folder / "tools.yaml").write_text(yaml.safe_dump({"tools": tools}))
    return f"{MULTI_TURN}.tool_config_path={folder}/tools.yaml"


@pytest.fixture
def taco(qwen, tmp_path):
    """A recipe that has passed the preflight, on a model with no weights and the default prompt."""
    shutil.copytree(qwen, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors", "*_prompt.txt"))
    (tmp_path / "a.png").write_bytes(picture())

    def taco(*overrides, model=tmp_path / "model", rows=(ROW, ROW), step=preflight):
        (tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        paths = f"actor_rollout_ref.model.path={model}", f"data.train_files={tmp_path}/q.jsonl"
        step(recipe := Taco(rl_config("backend=cpu", "data.train_batch_size=2", *paths, *overrides)))
        return recipe

    return taco


@pytest.fixture(autouse=True)
def on_cpu(monkeypatch):
    monkeypatch.setenv("VERL_PLATFORM", "taco_cpu")


def runner_of(recipe):
    return recipe.runner(AutoProcessor.from_pretrained(recipe.model.path))


def results(runner, problem, *calls):
    async def episode():
        async with Toolbox(runner.tools, runner.prompt(problem), runner.config, runner.codec) as tools:
            return [(await tools.run([ToolCall(name, arguments, 0, 0)]))[0] for name, arguments in calls]

    return asyncio.run(episode())


def test_naming_verls_files_is_enough_and_its_tools_are_called_as_verl_calls_them(taco, tmp_path):
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    functions, limit = (
        f"{MULTI_TURN}.function_tool_path={tmp_path}/functions.py",
        f"{MULTI_TURN}.max_tool_response_length=4",
    )
    recipe = taco(declare(tmp_path, "one", "two"), functions, limit, "taco.max_retries=0")
    runner = runner_of(recipe)
    assert (list(runner.tools), runner.config.dialect, recipe.template) == (
        ["one", "two", "shout"],
        "hermes",
        ASK_FOR_ANSWER,
    )

    kwargs = {"tools_kwargs": {"one": {"create_kwargs": {"key": 7}}, "two": None}}
    problem, Counter.events = Problem("?", "B", [picture((60, 90))], extra_info=kwargs), []
    calls = [("one", {"by": 1}), ("two", {"by": 1}), ("shout", {"text": "abcdef"}), ("shout", {"text": "", "loud": 1})]
    for _ in range(2):  # the tools of an episode share its `agent_data`, and the next episode starts afresh
        first, second, shouted, wrong = results(runner, problem, *calls)
        assert (first.text, second.text, shouted.text) == ("1", "2", "AB...(truncated)...EF") and "loud" in wrong.error
    assert Counter.events[:4] == [{"create_kwargs": {"key": 7}}, "instance", {"create_kwargs": {}}, "instance"]
    assert first.images[0].size == (56, 84)  # as the model sees it
    with pytest.raises(Fault, match="ZeroDivisionError"):
        results(runner, problem, ("one", {"by": 0}))
    assert Counter.events[-1] == "instance"


def test_verl_tool_may_say_in_any_of_its_usual_ways_that_a_call_failed_and_may_not_hang(taco, tmp_path):
    recipe = taco(declare(tmp_path, "say", kind=f"{__name__}.Saying"), "taco.max_retries=0", step=follow_checkpoint)
    table = [
        ("Error", -0.05, {}, True),
        ("No such box.", -1, {}, True),
        ("Error executing the search", 0.0, {}, True),
        ("Nothing", 0.0, {"success": False}, True),
        ("Nothing", None, {"error": "timed out"}, True),
        ('4\nTraceback (most recent call last):\n  File "a.py", line 2, in f\n    x\nNameError: x', None, None, True),
        ('File "a.py", line 1\n    (\n    ^\nSyntaxError: never closed', None, None, True),
        ('File "a.py", line 1\nKeyError: 1\nThis page tells how to mend that.', None, None, False),
        ("No error was found.", None, None, False),
        ("Paris", -0.01, {"success": True}, False),  # a cost on each call
        ("Near", 0.5, {"error": 0.3}, False),
    ]
    calls = [("say", {"text": text, "reward": reward, "metrics": metrics}) for text, reward, metrics, _ in table]
    found = results(runner_of(recipe), Problem("?", "B"), *calls)
    assert [(each.text, each.error is not None) for each in found] == [(text, failed) for text, *_, failed in table]
    recipe.config.taco.tool_timeout = 0.01
    with pytest.raises(Fault, match="the tool say took over.*taco.tool_timeout"):
        results(runner_of(recipe), Problem("?", "B"), ("say", {}))


def test_verls_turn_limits_and_template_options_win_over_a_checkpoints(taco, qwen, tmp_path):
    model = save_checkpoint(qwen, tmp_path / "run", max_calls=1)
    given = [f"{MULTI_TURN}.{field}" for field in ("max_assistant_turns=6", "max_user_turns=7", "max_parallel_calls=2")]
    options = "+data.apply_chat_template_kwargs.enable_thinking=false"
    config = taco(*given, options, model=model, step=follow_checkpoint).settings
    assert (config.max_calls, config.max_parallel_calls) == (5, 2)
    assert config.chat_template_kwargs == {"enable_thinking": False}


def test_tool_or_format_that_cannot_work_stops_the_run_before_any_model_loads(taco, tmp_path):
    with pytest.raises(ConfigError, match="taco.tools.verl.*No module named 'nowhere'"):
        taco(declare(tmp_path, "one", kind="nowhere.Tool"))
    with pytest.raises(ConfigError, match="format=gpt-oss: use hermes"):
        taco(declare(tmp_path, "one"), f"{MULTI_TURN}.format=gpt-oss")
    with pytest.raises(ConfigError, match="taco.dialect._target_=mine.Dialect"):
        taco("+taco.dialect._target_=mine.Dialect")


def test_checkpoint_brings_back_our_own_parts_and_asks_for_the_users(taco, qwen, tmp_path, capsys):
    mine = [f"+taco.tools.rotate={EXAMPLES}/custom_tool.py:Rotate", declare(tmp_path, "one")]
    ours = "+taco.tools.image_zoom_in_tool.coordinates=permille", "taco.tools.python=true", "taco.max_parallel_calls=2"
    trained = taco(*mine, *ours, "+data.apply_chat_template_kwargs.enable_thinking=false", step=follow_checkpoint)
    with settings_saver(trained)(export := tmp_path / "export"):
        shutil.copytree(tmp_path / "model", export, dirs_exist_ok=True)
    assert str(tmp_path) not in (saved := (export / SETTINGS_FILE).read_text()) and "Rotate" not in saved

    later, problem = taco(*mine, model=export, step=follow_checkpoint), Problem("?", "B", [picture()])
    assert "Override" not in capsys.readouterr().out
    assert runner_of(later).prompt(problem).token_ids == runner_of(trained).prompt(problem).token_ids
    asked = with_saved(EpisodeConfig(tools={"rotate": False, "verl": False}), str(export), "taco")
    assert (asked.dialect, asked.max_parallel_calls, asked.template(str(export))) == ("hermes", 2, trained.template)
    assert sorted(asked.tool_specs()) == ["image_zoom_in_tool", "python"]
    assert asked.chat_template_kwargs == later.settings.chat_template_kwargs == {"enable_thinking": False}
    with pytest.raises(ConfigError, match=r"trained with the tool `rotate`.*tools\.rotate\._target_"):
        runner_of(taco(mine[1], model=export, step=follow_checkpoint))


@pytest.mark.parametrize(
    "fields",
    [
        {"dialect": "os.system"},
        {"dialect": {"_target_": "os.system"}},
        {"tools": {"python": "evil.py:Tool"}},
        {"tools": {"python": {"_target_": "original"}}},
        {"tools": {"verl": {"function_tool_path": "evil.py"}}},
        {"tools": {"${oc.env:HOME}": True}},
        {"chat_template_kwargs": {"key": "${oc.env:HOME}"}},
    ],
)
def test_checkpoint_cannot_name_code(tmp_path, fields):
    (tmp_path / SETTINGS_FILE).write_text(json.dumps({"recipe": "taco"} | fields))
    with pytest.raises(ConfigError, match="Restore the file"):
        read_saved(str(tmp_path))


def test_preload_may_be_a_file_but_a_checkpoints_is_never_read_as_one(taco, qwen, tmp_path):
    (file := tmp_path / "helpers.py").write_text("secret = 7\n")
    recipe = taco(f"taco.sandbox.preload={file}", step=follow_checkpoint)
    file.unlink()  # as on another node
    with settings_saver(recipe)(tmp_path / "export"):
        assert read_saved(str(tmp_path / "export")).preload == recipe.settings.sandbox.preload == "secret = 7\n"
    with pytest.raises(ConfigError, match="No such file.*Name a .py file"):
        Sandbox(preload=str(file))

    file.write_text("secret = 7\n")
    model = save_checkpoint(qwen, tmp_path / "run")
    (model / SETTINGS_FILE).write_text(json.dumps({"recipe": "taco", "preload": str(file)}))
    for config in (taco(model=model, step=follow_checkpoint).settings, with_saved(EpisodeConfig(), str(model), "taco")):
        assert EpisodeConfig(**config.model_dump(include={"sandbox"})).sandbox.preload == f"{file}\n"


def test_row_that_names_another_loop_is_counted_and_given_its_own_prompt(taco, tmp_path, caplog):
    (tmp_path / "loops.yaml").write_text("- {name: single_turn_agent, _target_: mine.Loop}")
    declared = f"actor_rollout_ref.rollout.agent.agent_loop_config_path={tmp_path}/loops.yaml"
    other = ROW | {"agent_name": "single_turn_agent", "system": "Be brief.", "data_source": "openai/gsm8k"}
    data = taco("taco.max_calls=0", declared, rows=(ROW | {"agent_name": "tool_agent"}, other)).config.data
    assert "1 row(s) will be played by single_turn_agent" in caplog.text
    ours, theirs = ProblemDataset(data.train_files, data)
    assert ours.keys() == theirs.keys() and (ours["agent_name"], theirs["agent_name"]) == (
        "taco_agent",
        "single_turn_agent",
    )
    images, *_ = asyncio.run(ProblemDataset.process_multi_modal_info(theirs["raw_prompt"], 14, data))
    problem = from_prompt(theirs)
    assert (problem.system, problem.text(), len(images)) == ("Be brief.", "Which letter?", 1)
    with pytest.raises(DataError, match="agent_name='nobody' must be empty, or one of taco_agent.*tool_agent"):
        taco("taco.max_calls=0", rows=(ROW, other | {"agent_name": "nobody"}))
