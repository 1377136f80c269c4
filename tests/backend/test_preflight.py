# SPDX-License-Identifier: Apache-2.0
"""A wrong config value or data row stops the run before any model loads, and says what to change."""

import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from recipe.taco.recipe import Taco
from taco_reward.backend.rl.dataset import ProblemDataset, Problems
from taco_reward.backend.rl.preflight import _name_seams, check_config, preflight
from taco_reward.data.files import ProblemFiles
from taco_reward.errors import ConfigError, DataError
from taco_reward.rewards.config import TacoConfig
from taco_reward.tokens.prompt import load_template, save_template
from tests.support import picture, rl_config

ROW = {"image": "a.png", "question": "Which letter?", "answer": "B"}
PATCHES = "taco_reward.backend.patches"


@pytest.fixture
def configure(qwen, tmp_path):
    shutil.copytree(qwen, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))  # no weights to load
    (tmp_path / "a.png").write_bytes(picture())
    (tmp_path / "cut.png").write_bytes(picture()[:60])

    def configure(*overrides, rows=(ROW, ROW)):
        (tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        paths = f"actor_rollout_ref.model.path={tmp_path}/model", f"data.train_files={tmp_path}/q.jsonl"
        paths += (f"trainer.default_local_dir={tmp_path}/run",)
        return rl_config("backend=cpu", "data.train_batch_size=2", *paths, *overrides)

    return configure


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_shipped_config_passes_and_has_the_defaults_of_the_code(backend):
    config = rl_config(f"backend={backend}", "data.train_files=q.jsonl")
    check_config(Taco(config))  # which compares the verifier's defaults
    assert Taco(config).settings.model_dump(exclude={"verifier"}) == TacoConfig().model_dump(exclude={"verifier"})
    assert TacoConfig.model_fields.keys() == config.taco.keys()
    assert config.taco.verifier.profile == backend


def test_every_field_is_in_the_docs():
    docs = Path(__file__).parents[2] / "docs"
    fields = TacoConfig().model_dump()
    assert [name for name in fields if f"`taco.{name}" not in (docs / "config.md").read_text()] == []
    assert [name for name in fields["sandbox"] if f"`{name}`" not in (docs / "sandbox.md").read_text()] == []


@pytest.mark.parametrize(
    "override",
    [
        "taco.max_calls=-1",
        "taco.probe_max_tokens=many",
        "taco.process_weight=nan",
        "taco.max_failure_rate=1",
        "taco.probes=false",
        "taco.redundant_call_cost=1",
        "taco.sandbox.timeout=0",
        "taco.sandbox.isolation=docker",
        "+taco.max_call=2",
        "algorithm.adv_estimator=orga",
        "reward.reward_manager.name=naive",
        "actor_rollout_ref.rollout.n=1",
        "actor_rollout_ref.rollout.max_model_len=12288",
        "actor_rollout_ref.actor.policy_loss.loss_mode=geo_mean",
        "actor_rollout_ref.model.path=/no/such/model",
        "data.train_batch_size=4",
        "data.train_files=null",
        "trainer.test_freq=5",
    ],
)
def test_wrong_value_is_refused_by_its_name(configure, override):
    with pytest.raises(ConfigError, match=re.escape(override.lstrip("+").partition("=")[0])):
        preflight(Taco(configure(override)))


def test_preload_that_fails_is_refused(configure):
    with pytest.raises(ConfigError, match="preload"):
        preflight(Taco(configure("taco.sandbox.preload='import no_such_module'")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "gone.png"}, "gone.png"),
        ({"image": "cut.png"}, "cut.png"),
        ({"question": "why " * 200}, "data.max_prompt_length"),
        ({"answer": " "}, "`answer`"),
        ({"image": None, "video": "a.mp4"}, "TACO works on images"),
    ],
)
def test_bad_row_is_refused_with_its_line(configure, change, message):
    with pytest.raises(DataError, match=f"q.jsonl, line 3: .*{message}"):
        preflight(Taco(configure("data.max_prompt_length=100", rows=[ROW, ROW, ROW | change])))


def test_sentences_and_long_truths_are_reported_with_a_count(configure, caplog):
    sentence = ROW | {"answer": "The car is parked to the left of the tree."}
    config = configure("trainer.total_training_steps=7", rows=[sentence, ROW, sentence, ROW | {"answer": "9" * 20}])
    preflight(Taco(config))
    assert re.search(r"sentence: 2 of 4 rows, such as .*line 1", caplog.text)
    assert re.search(r"probe_max_tokens=16.*1 of 4 rows, such as .*line 4", caplog.text)
    assert config.trainer.total_epochs == 7 and config.actor_rollout_ref.rollout.max_model_len > 8192 + 4096 + 16


@pytest.mark.parametrize("option", ["redundant_call_cost=0.1", "use_dapr=false"])
def test_credit_option_that_grpo_would_ignore_is_refused(configure, option):
    check_config(Taco(configure("algorithm.adv_estimator=grpo", "taco.probes=false")))
    with pytest.raises(ConfigError, match="Only algorithm.adv_estimator=ogar"):
        check_config(Taco(configure("algorithm.adv_estimator=grpo", f"taco.{option}")))


@pytest.mark.parametrize(
    ("outcome", "override"),
    [
        ("rules", "taco.verifier.bearing=words"),
        ("verifier", "taco.verifier.gate=0"),
        ("verifier", "+taco.verifier.coordinates=shown"),
        ("verifier", "taco.verifier.weights.grounding=-1"),
    ],
)
def test_verifier_setting_that_cannot_be_honoured_is_refused(configure, outcome, override):
    with pytest.raises(ConfigError, match=re.escape(override.lstrip("+").partition("=")[0])):
        check_config(Taco(configure(f"taco.outcome={outcome}", override)))


def test_policy_is_asked_for_the_points_that_the_verifier_scores(configure, tmp_path):
    def template(*overrides):
        preflight(Taco(config := configure("taco.outcome=verifier", *overrides, rows=[ROW | {"visual": "photo"}] * 2)))
        roles = config.trainer.v1.sampler.sampler_kwargs.teacher_roles
        assert roles == ["bearing", "detector", "reasoning", "segmenter"]
        return load_template(config.actor_rollout_ref.model.path, config.taco.prompt_template)

    (tmp_path / "model/taco_prompt.txt").unlink(missing_ok=True)
    asking = template()
    assert "<point" in asking and asking.startswith(load_template(str(tmp_path / "model")))
    save_template("$question", tmp_path / "model")
    with pytest.raises(ConfigError, match="taco.prompt_template=points"):
        template()
    assert template("taco.prompt_template=points") == asking


def test_dataset_leaves_out_what_the_preflight_did_and_its_rows_lead_back_to_their_images(configure, tmp_path):
    rows = [ROW | {"question": "why " * 200}, ROW, ROW | {"answer": "The car is parked to the left of the tree."}, ROW]
    (tmp_path / "v.jsonl").write_text(json.dumps(ROW | {"answer": "C"}))
    given = ("data.max_prompt_length=100", "data.filter_overlong_prompts=true", f"data.val_files={tmp_path}/v.jsonl")
    preflight(Taco(config := configure(*given, rows=rows)))
    train, val = (ProblemDataset(config.data[key], config.data) for key in ("train_files", "val_files"))
    found = [Problems(config.data).of(row) for row in (*train, *val)]
    assert [(each.index, each.truth) for each in found] == [(1, "B"), (3, "B"), (0, "C")]
    assert found[0].images == [tmp_path / "a.png"] and "PNG" not in repr(train[0])


def test_groups_that_start_together_open_the_files_once(configure, monkeypatch):
    opened = []

    def slowly(paths, data):
        opened.append(paths)
        time.sleep(0.05)
        return ProblemFiles(paths)

    problems = Problems(configure().data)
    monkeypatch.setattr("taco_reward.backend.rl.dataset.open_files", slowly)
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(problems.of, [{"files": "train_files", "index": 0}] * 8))
    assert len(opened) == 1 and {each.truth for each in found} == {"B"}


@pytest.mark.parametrize(
    ("override", "fix"),
    [
        ("reward.custom_reward_function.path=none.py", "custom_reward_function cannot be loaded.*none.py"),
        (
            "reward.custom_reward_function.path=MINE",
            r"def compute_score\(data_source, solution_str, ground_truth, extra_info",
        ),
        ("taco.credit=MINE:no_rule", "taco.credit._target_=.*no_rule"),
        ("taco.credit=MINE:compute_score", r"taco.credit.*def __call__\(rewards, episodes, groups\)"),
        ("+taco.terms.short._target_=MINE:compute_score", r"taco.terms.short.*async def __call__\(sample\)"),
        ("+taco.terms.short.weight=-1", "taco.terms.short.weight"),
        ("taco.outcome_threshold=0.9", "Only a reward function"),
    ],
)
def test_wrong_target_or_signature_stops_the_run_and_names_the_fix(configure, tmp_path, override, fix):
    (tmp_path / "mine.py").write_text("def compute_score(answer): ...")
    with pytest.raises(ConfigError, match=fix):
        preflight(Taco(configure(override.replace("MINE", str(tmp_path / "mine.py")))))


def test_rows_that_the_rules_cannot_mark_are_kept_for_a_function_and_for_the_judge(configure):
    sentence, box = ROW | {"answer": "The car is parked to the left of the tree."}, ROW | {"answer": [1, 2, 3, 4]}
    preflight(
        Taco(config := configure("reward.custom_reward_function.path=examples/custom_reward.py", rows=[sentence, box]))
    )
    assert len(ProblemDataset(config.data.train_files, config.data)) == 2
    preflight(Taco(config := configure("taco.outcome=judge", rows=[sentence, ROW])))
    assert len(ProblemDataset(config.data.train_files, config.data)) == 2
    assert config.trainer.v1.sampler.sampler_kwargs.teacher_roles == ["equivalence"]


def test_data_source_that_verl_cannot_score_is_refused_with_its_line(configure):
    with pytest.raises(DataError, match="line 2: verl has no scorer for the data_source 'q'"):
        preflight(Taco(configure("taco.outcome=verl", rows=[ROW | {"data_source": "openai/gsm8k"}, ROW])))


def test_users_own_external_lib_and_dataset_are_kept(configure):
    preflight(Taco(config := configure("actor_rollout_ref.model.external_lib=json", "data.custom_cls.path=mine.py")))
    assert config.actor_rollout_ref.model.external_lib == [PATCHES, f"{PATCHES}.shared_prefix.by_default", "json"]
    assert config.data.custom_cls.path == "mine.py"


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("field", "named"), [("null", ["shared_prefix.by_default"]), ("true", ["shared_prefix"]), ("false", [])]
)
def test_shared_prefix_is_on_by_default_and_then_may_step_aside(backend, field, named):
    _name_seams(config := rl_config(f"backend={backend}", f"trainer.shared_prefix={field}"))
    assert config.actor_rollout_ref.model.external_lib == [PATCHES, *(f"{PATCHES}.{name}" for name in named)]


def test_gpu_defaults_leave_a_group_room_in_a_micro_batch():
    actor = rl_config().actor_rollout_ref.actor
    assert actor.use_dynamic_bsz and actor.ppo_max_token_len_per_gpu >= 2200 + 8 * 1000


@pytest.mark.parametrize(
    ("override", "size"), [("n=1", 256), ("n=32", 8), ("n=1000", 1), ("n=32 data.val_batch_size=50", 50)]
)
def test_validation_is_played_in_batches(override, size):
    _name_seams(config := rl_config(*f"actor_rollout_ref.rollout.val_kwargs.{override}".split()))
    assert config.data.val_batch_size == size


@pytest.mark.parametrize(
    "override", ["taco.use_ogar=false", "taco.process_weight=0.3", "actor_rollout_ref.rollout.name=sglang"]
)
def test_likelihood_probes_refuse_what_their_rule_would_ignore_or_their_engine_get_wrong(override):
    given = ["data.train_files=q.jsonl", "taco.likelihood_probes=true", "taco.redundant_call_cost=0.4"]
    check_config(recipe := Taco(rl_config(*given)))
    assert type(recipe.credit()).__name__ == "CallValue"
    with pytest.raises(ConfigError, match=f"{override.partition('=')[0]}=.*Likelihood probes"):
        check_config(Taco(rl_config(*given, override)))
