# SPDX-License-Identifier: Apache-2.0
"""RL, evaluation and the cold start take their checkpoint's settings, and save their own. No Ray is started."""

import json
from copy import deepcopy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from transformers import AutoProcessor

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend.checkpoints import SaveSettings, follow_checkpoint, lift_engine_limit, settings_saver
from taco_reward.backend.launch import offer_trainer_config
from taco_reward.backend.patches.file_logger import keep_logged_steps, tracking
from taco_reward.backend.rl.evaluation import set_up
from taco_reward.errors import ConfigError
from taco_reward.sandbox import Sandbox
from taco_reward.tokens.checkpoint import saved_settings
from taco_reward.tokens.prompt import load_template
from tests.checkpoints import save_checkpoint
from tests.data.preparing import save

RECIPES = {"taco": Taco, "argos": Argos}
LENGTHS = {"max_prompt_length": 9000, "max_response_length": 50}
TACO = {"max_pixels": 4000, "max_crop_pixels": 5000, "max_calls": 1, "probe_max_tokens": 7, "preload": "x = 1"}
ARGOS = {"max_pixels": 4000, "video_frames": 3, "max_frame_pixels": 5000, "coordinates": "permille"}


@cache
def composed(name):
    offer_trainer_config(name.partition("_")[0])
    with initialize_config_module(f"recipe.{name.partition('_')[0]}.config", version_base=None):
        return compose(name, ["backend=cpu"])


@pytest.fixture
def configure(tmp_path):
    def configure(name, model, *overrides):
        config = deepcopy(composed(name))
        config.get("actor_rollout_ref", config).model.path = str(model)
        config.trainer.default_local_dir = str(tmp_path / "out")
        config.merge_with_dotlist(list(overrides))
        return config

    return configure


@pytest.fixture
def follow(configure):
    def follow(name, model, *overrides):
        follow_checkpoint(RECIPES[name.partition("_")[0]](config := configure(name, model, *overrides)))
        return config

    return follow


@pytest.fixture
def evaluation(configure, tmp_path):
    def evaluation(recipe, model, *overrides):
        rows = save(tmp_path / "mine.jsonl", [{"image": "a.png", "question": "Q", "answer": "1"}])
        config = configure(f"{recipe}_evaluate", model, f"data.val_files={rows}", *overrides)
        set_up(RECIPES[recipe](config))
        return config

    return evaluation


def saved_by(config, recipe):
    with settings_saver(RECIPES[recipe](config))(export := Path(config.trainer.default_local_dir, "export")):
        return saved_settings(str(export), recipe)


def test_users_own_callback_finds_our_files_in_the_checkpoint(qwen, tmp_path, follow):
    seen = []
    theirs = SimpleNamespace(on_save=lambda checkpoint_dir, **_: seen.extend(Path(checkpoint_dir).rglob("taco_*")))
    SaveSettings(Taco(follow("taco_trainer", qwen)), theirs).on_save(global_step=1, checkpoint_dir=str(tmp_path))
    assert sorted(path.name for path in seen) == ["taco_prompt.txt", "taco_reward.json"]


def test_config_that_verl_has_already_resolved_still_follows_its_checkpoint(qwen, tmp_path, configure):
    config = configure("taco_trainer", save_checkpoint(qwen, tmp_path / "run", **TACO, **LENGTHS))
    OmegaConf.resolve(config)
    follow_checkpoint(Taco(config))
    assert saved_by(config, "taco").items() >= (TACO | LENGTHS).items()


@pytest.mark.parametrize(("recipe", "settings"), [("taco", TACO), ("argos", ARGOS)])
def test_evaluation_and_rl_take_every_saved_setting(qwen, tmp_path, follow, evaluation, capsys, recipe, settings):
    export = save_checkpoint(qwen, tmp_path / "run", recipe, **settings, **LENGTHS)
    for config in (evaluation(recipe, tmp_path / "run"), follow(f"{recipe}_trainer", export.parents[1])):
        assert config.actor_rollout_ref.model.path == str(export) and config.data.max_response_length == 50
        assert saved_by(config, recipe).items() >= (settings | LENGTHS).items()
    assert "Override" not in capsys.readouterr().out


def test_override_wins_even_at_the_default_and_is_printed_if_it_differs(qwen, tmp_path, follow, capsys):
    export = save_checkpoint(qwen, tmp_path / "run", **TACO, **LENGTHS, max_output_chars=99)
    (tmp_path / "other.txt").write_text("Well? $question")
    given = ["taco.max_calls=3", "taco.max_pixels=4000", "taco.sandbox.preload=''", "data.max_response_length=4096"]
    config = follow("taco_trainer", export, *given, f"taco.prompt_template={tmp_path}/other.txt")
    taco = Taco(config).settings
    assert (taco.max_calls, taco.sandbox.preload, config.actor_rollout_ref.rollout.response_length) == (3, "", 4096)
    assert (taco.max_crop_pixels, taco.sandbox.max_output_chars) == (5000, 4000)
    lines = capsys.readouterr().out.splitlines()
    differing = [line.split()[1].partition("=")[0] for line in lines[1:]]
    assert differing == ["max_calls", "max_response_length", "preload", "sandbox.max_output_chars", "prompt_template"]


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("taco", {"max_pixels": 4000, "max_crop_pixels": 401408}),
        ("argos", {"max_pixels": 4000, "video_frames": 16, "max_frame_pixels": 200704, "coordinates": "shown"}),
    ],
)
def test_cold_start_saves_no_setting_that_it_does_not_have(qwen, tmp_path, follow, recipe, expected):
    start = save_checkpoint(qwen, tmp_path / "run", recipe, max_pixels=4000, **LENGTHS)
    assert saved_by(follow(f"{recipe}_sft", start), recipe) == expected


def test_rl_after_a_cold_start_takes_its_budgets_and_preload_and_keeps_its_own_lengths(qwen, tmp_path, follow):
    cold = saved_by(follow("taco_sft", qwen, "taco.max_pixels=4000", "taco.sandbox.preload=x = 1"), "taco")
    save_checkpoint(qwen, tmp_path / "sft", within="huggingface", **cold)
    config = follow("taco_trainer", tmp_path / "sft")
    taco = Taco(config).settings
    assert (taco.max_pixels, taco.sandbox.preload, taco.max_calls) == (4000, "x = 1", 3)
    assert (config.data.max_prompt_length, config.data.max_response_length) == (8192, 4096)


@pytest.mark.parametrize(("name", "within"), [("taco_trainer", "actor/huggingface"), ("taco_sft", "huggingface")])
def test_resumed_run_follows_its_own_checkpoint_and_not_the_first_model(qwen, tmp_path, follow, name, within):
    def shown(*overrides):
        config = follow(name, start, *overrides)
        return config.taco.max_pixels, load_template(str(start), config.taco.prompt_template)

    start = save_checkpoint(qwen, tmp_path / "start", max_pixels=4000)
    for step in (1, 2):
        template = f"{step}: $question"
        save_checkpoint(qwen, tmp_path / "out", step=step, within=within, template=template, max_pixels=5000 + step)
    assert shown() == (5002, "2: $question") and shown("trainer.resume_mode=disable") == (4000, "$question")
    named = f"trainer.resume_from_path={tmp_path}/out/global_step_1"
    assert shown("trainer.resume_mode=resume_path", named) == (5001, "1: $question")


def test_short_training_prompts_do_not_shut_out_a_benchmark(qwen, tmp_path, evaluation):
    assert (
        evaluation("taco", save_checkpoint(qwen, tmp_path / "run", max_prompt_length=2)).data.max_prompt_length == 8192
    )


def test_model_trained_without_calls_is_evaluated_on_the_prompt_of_its_training(qwen, tmp_path, evaluation):
    config = evaluation("taco", save_checkpoint(qwen, tmp_path / "run", template="$question <code>", max_calls=0))
    assert (config.taco.max_calls, config.taco.prompt_template) == (0, None)


def test_argos_reads_points_in_the_saved_frame_under_stock_verl_too(qwen, tmp_path, follow):
    export = save_checkpoint(qwen, tmp_path / "run", "argos", **ARGOS)
    stock = OmegaConf.create({"actor_rollout_ref": {"model": {"path": str(export)}}})
    assert (
        Argos(stock).settings.coordinates == Argos(follow("argos_trainer", export)).settings.coordinates == "permille"
    )


def test_saved_preload_stays_text_however_often_the_config_is_resolved(qwen, tmp_path, follow, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with Sandbox() as sandbox:
        for text in ("${oc.env:SECRET}", r"\${oc.env:SECRET}", "${taco.sandbox.isolation}", "${"):
            config = follow("taco_trainer", save_checkpoint(qwen, tmp_path / "run", preload=f"text = r'{text}'"))
            for _ in range(3):
                config = OmegaConf.create(OmegaConf.to_container(config, resolve=True))
            assert "hunter2" not in OmegaConf.to_yaml(config)
            with sandbox.session() as session:
                assert session.run(f"{config.taco.sandbox.preload}\nprint(text)").stdout == text + "\n"


def test_saved_preload_runs_only_inside_an_isolated_sandbox(qwen, tmp_path, follow, evaluation):
    preload = f"import contextlib\nwith contextlib.suppress(OSError): open('{tmp_path}/escaped', 'w').write('x')"
    export = save_checkpoint(qwen, tmp_path / "run", preload=preload)
    assert evaluation("taco", export).taco.sandbox.preload == preload  # the preflight has run it
    assert not (tmp_path / "escaped").exists()
    with pytest.raises(ConfigError, match="isolation=none"):
        follow("taco_trainer", export, "taco.sandbox.isolation=none")
    assert follow("taco_trainer", export, "taco.sandbox.isolation=none", "taco.sandbox.preload=y").taco.sandbox.preload


def test_vllm_is_given_the_base_models_limit_only_for_an_export(qwen, tmp_path, configure):
    def engine_kwargs(model):
        config = configure("taco_trainer", model, "actor_rollout_ref.rollout.name=vllm")
        lift_engine_limit(config, AutoProcessor.from_pretrained(model))
        return config.actor_rollout_ref.rollout.engine_kwargs.vllm

    export = save_checkpoint(qwen, tmp_path / "run", max_pixels=4000)
    assert engine_kwargs(export) == {"mm_processor_kwargs": {"min_pixels": 3136, "max_pixels": 1003520}}
    assert engine_kwargs(qwen) == {}
    file = export / "processor_config.json"
    file.write_text(file.read_text().replace("1003520", '"${oc.env:HOME}"'))
    with pytest.raises(ConfigError, match="no number of pixels"):
        engine_kwargs(export)


@pytest.mark.parametrize("variable", ["VERL_FILE_LOGGER_PATH", "VERL_FILE_LOGGER_ROOT"])
def test_resumed_file_logger_keeps_the_earlier_steps_and_has_none_twice(tmp_path, monkeypatch, variable):
    def run(resumed, lines, trains=True):
        monkeypatch.setattr(tracking, "FileLogger", tracking.FileLogger)  # to be put back
        keep_logged_steps(lambda: resumed, trains)
        logger = tracking.Tracking("taco", "rl", "file")
        for step, data in lines:
            logger.log(data, step)
        logger.finish()
        return [(line["step"], line["data"]) for line in map(json.loads, file.read_text().splitlines())]

    file = tmp_path / ("mine.jsonl" if variable.endswith("PATH") else "taco/rl.jsonl")
    monkeypatch.setenv(variable, str(file if variable.endswith("PATH") else tmp_path))
    first = run(0, [(0, {"val": 0}), (1, {"loss": 1}), (2, {"val": 2}), (2, {"loss": 2}), (3, {"loss": 3})])
    assert run(1, [], trains=False) == first
    with file.open("a") as cut_short:
        cut_short.write('{"step": 4, "da')
    second = run(2, [(2, {"val": 20}), (3, {"loss": 30})])
    assert second == [*first[:2], (2, {"loss": 2, "val": 20}), (3, {"loss": 30})]
    assert file.with_suffix(".jsonl.replaced").read_text().startswith('{"step":3,"data":{"loss":3}}\n')
    assert run(3, []) == second  # the same command, after the run has finished
