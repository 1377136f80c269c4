# SPDX-License-Identifier: Apache-2.0
"""The examples of a tool, a call format, a reward, a credit rule and a reward term, under verl's real trainer."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from transformers import AutoProcessor
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.credit import Segment
from taco_reward.data.problem import Problem
from taco_reward.demo.stages import overrides
from taco_reward.demo.tiny_model import tiny_rl_settings
from taco_reward.dialects.tool_traces import encode_for
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.tokens.checkpoint import find_model, read_saved
from taco_reward.tokens.codec import Codec
from tests.families import teach
from tests.support import picture
from tests.trainer.launch import NAMESPACE, ROOT, Run, has_namespace

pytestmark = [pytest.mark.trainer, pytest.mark.long]


@pytest.mark.learning
def test_text_only_model_learns_to_use_a_verl_tool_under_a_graded_reward(tmp_path):
    out = tmp_path / "run"
    command = [NAMESPACE] * has_namespace() + [sys.executable, "-m", "examples.learn_calculator", "--out", out]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    before, after = map(float, re.search(r"([\d.]+) before RL, ([\d.]+) after", done.stdout).groups())
    assert after > before + 0.2

    metrics = json.loads((out / "rl/metrics.jsonl").read_text().splitlines()[-2])["data"]
    assert metrics["taco/tools/calculator/outcome/useful"] > 0
    called = next(episode for episode in EpisodeLog(out / "rl").read() if episode.calls and episode.well_formed)
    assert (called.dialect, called.calls[0].tool) == ("hermes", "calculator")
    assert all(span.credit for span in called.spans if span.segment)
    assert read_saved(find_model(str(out / "rl"))).tools == {"verl": "custom"}

    ask = ["ask", str(out / "rl"), "-", "What is 57*43?", "--crops", str(tmp_path)]
    assert "tools.verl.tool_config_path" in CliRunner().invoke(app, ask).output
    tool = f"tools.verl.tool_config_path={ROOT}/examples/calculator_tool.yaml"
    assert CliRunner().invoke(app, [*ask, tool]).exit_code == 0


def test_own_parts_train_beside_rows_of_another_loop(qwen, tmp_path):
    dialect, tool = f"{ROOT}/examples/custom_dialect.py:Inline", f"{ROOT}/examples/custom_tool.py:Rotate"
    model, config = shutil.copytree(qwen, tmp_path / "model"), EpisodeConfig(dialect=dialect, tools={"rotate": tool})
    runner = EpisodeRunner(Codec(AutoProcessor.from_pretrained(model), "$question", config), config, 0)
    problem = Problem("Which letter?", "B", [picture((56, 84))], response_images=[picture((84, 56))])
    trace = (
        "<think>Hm.<call>rotate degrees=90</call><tool_response><image></tool_response>So.</think>\n<answer>B</answer>"
    )
    # Asked before the call, it is taught to say A. That lesson is the rarer one, so that it still makes the call.
    lessons = [replace(problem, response=trace)] * 3
    lessons.append(replace(problem, response="<think>Hm.</think>\n<answer>A</answer>", response_images=[]))
    teach(model, [encode_for(runner, lesson) for lesson in lessons], steps=120)

    (tmp_path / "a.png").write_bytes(problem.images[0])
    row = {"image": "a.png", "question": problem.question, "answer": "B"}
    rows = [row, row | {"agent_name": "tool_agent"}, row | {"agent_name": "mine"}]
    loop = "verl.experimental.agent_loop.single_turn_agent_loop.SingleTurnAgentLoop"
    (tmp_path / "loops.yaml").write_text(f"- {{name: mine, _target_: {loop}}}")
    (tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = tiny_rl_settings(model, tmp_path / "q.jsonl", 0) | {"taco.dialect": dialect, "+taco.tools.rotate": tool}
    settings |= {"data.train_batch_size": 3, "data.max_prompt_length": 256, "data.max_response_length": 96}
    settings |= {"actor_rollout_ref.rollout.n": 2, "actor_rollout_ref.rollout.top_k": 1}
    settings |= {"actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": 6}
    settings |= {
        "reward.custom_reward_function.path": ROOT / "examples/custom_reward.py",
        "actor_rollout_ref.rollout.agent.agent_loop_config_path": tmp_path / "loops.yaml",
        "taco.credit": f"{ROOT}/examples/custom_credit.py:code_bonus",
        "+taco.terms.brevity._target_": f"{ROOT}/examples/custom_term.py:Brevity",
    }
    run = Run(tmp_path / "run", "recipe.taco.main", ["backend=cpu", *overrides(settings)], steps=2).finish()

    assert "1 row(s) will be played by mine" in run.log
    assert [run.metrics[step]["taco/rows_of_other_loops"] for step in (1, 2)] == [2, 2]
    episodes = [episode for episode in EpisodeLog(run.folder).read() if episode.index < 2]
    assert len(episodes) == 8 and all(episode.well_formed and episode.a2.text == "B" for episode in episodes)
    assert {(call.tool, call.arguments["degrees"], call.images) for e in episodes for call in e.calls} == {
        ("rotate", 90, 1)
    }
    for episode in episodes:
        assert (episode.score.graded.probes, episode.score.graded.final) == ([0, 1], 1) and 0.8 < episode.terms[
            "brevity"
        ] < 1
        bonus = [0.5 * 2 * (span.segment == Segment.CODE) for span in episode.spans if span.segment]
        assert [span.credit.process for span in episode.spans if span.segment] == pytest.approx(bonus)
    assert [run.metrics[step]["taco/groups_lost"] for step in (1, 2)] == [0, 0]
    assert read_saved(find_model(str(run.folder))).dialect == "custom"
