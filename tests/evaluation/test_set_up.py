# SPDX-License-Identifier: Apache-2.0
"""What both commands settle before any model loads, and episodes with the tool off."""

import asyncio
from copy import deepcopy
from functools import cache
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import open_dict
from transformers import AutoProcessor

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend.launch import offer_trainer_config
from taco_reward.backend.rl.dataset import ProblemDataset
from taco_reward.backend.rl.evaluation import set_up
from taco_reward.data.problem import Problem
from taco_reward.demo.stages import overrides
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import GREEDY
from taco_reward.errors import ConfigError, DataError
from taco_reward.evaluation.records import Plan, losses_allowed
from taco_reward.evaluation.toolless import TEMPLATE, ToollessRunner, toolless_template
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import load_template, save_template
from tests.data.preparing import save
from tests.support import Scripted, call, ending, picture

ROOT = Path(__file__).parents[2]
ROW = {"image": "a.png", "question": "Q", "answer": "1"}
ROWS = [ROW, ROW | {"answer": "The cup is to the left of the plate."}, ROW | {"scorer": "judge"}]


@cache
def composed(recipe):
    offer_trainer_config(recipe)
    teachers = ["verifier@argos=gpu"] * (recipe == "argos")
    with initialize_config_module(f"recipe.{recipe}.config", version_base=None):
        return compose(f"{recipe}_evaluate", ["backend=cpu", *teachers])


@pytest.fixture
def configure(qwen, tmp_path):
    def configure(recipe, *more):
        path = save(tmp_path / "mine.jsonl", ROWS)
        settings = {"actor_rollout_ref.model.path": qwen, "data.val_files": path, "evaluate.out": tmp_path / "out"}
        config = deepcopy(composed(recipe))
        config.merge_with_dotlist([*overrides(settings), *more])
        return config

    return configure


def test_saved_config_holds_no_secret(configure, tmp_path):
    config = configure("argos", "reward.sandbox_fusion.url=https://example.org/hunter2/run")
    with open_dict(config):
        config.ray_kwargs.ray_init.runtime_env.env_vars = {"DB": "hunter2"}
    set_up(Argos(config))
    saved = (tmp_path / "out/config.yaml").read_text()
    assert "hunter2" not in saved and "DB: '(hidden" in saved and "adv_estimator: grpo" in saved


def test_argos_needs_no_teacher_and_no_gpu_for_one(configure):
    config = configure("argos", "trainer.n_gpus_per_node=8")
    set_up(Argos(config))
    settings = Argos(config).settings
    settings.layout.check(settings, [8], 1, 8)
    assert (config.trainer.v1.sampler.sampler_kwargs.teacher_roles, settings.layout.gpus_each(settings)) == ([], 0)
    assert [row["index"] for row in ProblemDataset(config.data.val_files, config.data)] == [0, 2]


def test_argos_asks_its_judge_about_sentences_on_request(configure):
    config = configure("argos", "evaluate.judge=true", "argos.profile=cpu")
    set_up(Argos(config))
    assert config.trainer.v1.sampler.sampler_kwargs.teacher_roles == ["equivalence"]
    assert len(ProblemDataset(config.data.val_files, config.data)) == 3


@pytest.mark.parametrize("recipe", [Taco, Argos])
def test_reward_function_scores_every_row(configure, tmp_path, recipe):
    config = configure(recipe.name, f"reward.custom_reward_function.path={ROOT / 'examples/custom_reward.py'}")
    set_up(recipe(config))
    assert len(ProblemDataset(config.data.val_files, config.data)) == 3
    assert [benchmark.preset for benchmark in Plan.read(tmp_path / "out").benchmarks] == ["reward function"]


def test_taco_asks_its_judge_about_sentences_as_in_training(configure):
    config = configure("taco", "taco.outcome=judge")
    set_up(Taco(config))
    assert config.trainer.v1.sampler.sampler_kwargs.teacher_roles == ["equivalence"]
    assert len(ProblemDataset(config.data.val_files, config.data)) == 3


def test_taco_is_greedy_without_probes_and_can_turn_the_tool_off(configure, qwen):
    config = configure("taco", "evaluate.tools=false")
    set_up(Taco(config))
    assert (config.taco.probes, config.actor_rollout_ref.rollout.val_kwargs.temperature) == (False, 0)
    assert (config.taco.max_calls, load_template(str(qwen), config.taco.prompt_template)) == (
        0,
        load_template(str(qwen)),
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.resume_mode=auto", "set it to disable"),
        ("trainer.val_only=false", "never trains"),
        ("actor_rollout_ref.rollout.agent.default_agent_loop=tool_agent", "No other loop logs"),
        ("taco.outcome=verl", "verl has no scorer for the data_source 'mine'"),
        ("data.val_max_samples=2", "evaluate.limit"),
        ("actor_rollout_ref.model.path=null", "Name the checkpoint"),
        ("actor_rollout_ref.rollout.val_kwargs.n=4", "temperature is 0"),
        ("evaluate.presets={mine: chartqa}", "no `split`"),
    ],
)
def test_refusal_leaves_no_folder(configure, tmp_path, setting, message):
    with pytest.raises((ConfigError, DataError), match=message):
        set_up(Taco(configure("taco", setting)))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("key", ["evaluate.out", "trainer.default_local_dir"])
def test_folder_that_holds_anything_is_refused_and_untouched(configure, tmp_path, key):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/plan.json").write_text("earlier")
    with pytest.raises(ConfigError, match="not empty"):
        set_up(Taco(configure("taco", *overrides({key: tmp_path / "run"}))))
    assert [path.read_text() for path in (tmp_path / "run").iterdir()] == ["earlier"]


def test_small_evaluation_may_lose_one_item_unless_none_is_allowed():
    assert [losses_allowed(*case) for case in ((3, 0.1), (30, 0.1), (3, 0))] == [1, 3, 0]


def test_no_template_offers_a_tool_that_is_off(tmp_path):
    save_template(load_template(str(tmp_path)), tmp_path)
    assert toolless_template(str(tmp_path)) == TEMPLATE and "<code>" not in TEMPLATE
    pointing = toolless_template(str(tmp_path), "points")
    assert "<point" in pointing and "code" not in pointing
    save_template("$question Be brief.", tmp_path)
    assert toolless_template(str(tmp_path)) == "$question Be brief."
    save_template("$question Use <code>.", tmp_path)
    with pytest.raises(ConfigError, match="taco.prompt_template"):
        toolless_template(str(tmp_path))


@pytest.mark.parametrize(
    ("turn", "expected"), [(call(), "C"), (ending("B", "<think>"), "B"), (ending("B", "<think>") + call(), "B")]
)
def test_model_that_reaches_for_a_tool_that_is_off_still_answers(qwen, turn, expected):
    config = EpisodeConfig(max_calls=0)
    codec = Codec(AutoProcessor.from_pretrained(qwen), TEMPLATE, config)
    prompt, policy = codec.prompt(Problem("Q", "C", [picture()])), Scripted(codec, [turn], a1="C")
    episode, _ = asyncio.run(ToollessRunner(codec, config, 200).run(policy, prompt, GREEDY))
    assert (episode.answer, episode.calls) == (expected, [])
