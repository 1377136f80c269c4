# SPDX-License-Identifier: Apache-2.0
"""A setting that would train wrongly, or a cluster that cannot hold the run, is refused with its field's name."""

import re
from copy import deepcopy
from functools import cache

import pytest
import yaml
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from recipe.taco.recipe import Taco
from taco_reward.backend import checks
from taco_reward.backend.rl import checks as rl_checks
from taco_reward.backend.rl.nodes import check_cluster
from taco_reward.backend.rl.preflight import check_config
from taco_reward.backend.sft import trainer as sft
from taco_reward.errors import ConfigError
from tests.support import rl_config

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{name}" for name in ("actor", "model", "rollout"))
BYPASS = "algorithm.rollout_correction.bypass_mode=true"


@cache
def composed(name, backend):
    with initialize_config_module("recipe.taco.config", version_base=None):
        return compose(name, [f"backend={backend}", "data.train_files=q.jsonl"])


MULTI_TURN = composed("taco_trainer", "gpu").actor_rollout_ref.rollout.multi_turn


def configure(settings="", name="taco_trainer", backend="gpu"):
    """Composing takes a second, so each case changes a copy."""
    config = deepcopy(composed(name, backend))
    for key, _, value in (setting.partition("=") for setting in settings.split()):
        OmegaConf.update(config, key.lstrip("+"), yaml.safe_load(value), merge=False, force_add=key[0] == "+")
    return config


def check_sft_config(config, gpus):
    checks.refuse(lambda: sft.config_problems(config, gpus))


def refused(settings):
    """By the last setting's name."""
    return pytest.raises(ConfigError, match=re.escape(settings.split()[-1].lstrip("+").partition("=")[0]))


@pytest.mark.parametrize(
    "settings",
    [
        "trainer.use_v1=false",
        "reward.reward_model.enable=true",
        "reward.custom_reward_function.path=examples/custom_reward.py taco.outcome=judge",
        "+reward_model.reward_kwargs={max_resp_len:8}",
        "+reward.reward_kwargs.gate=0",
        "algorithm.filter_groups.enable=true algorithm.filter_groups.metric=null",
        "+reward.reward_kwargs.overlong_buffer_cfg.enable=true +reward.reward_kwargs.overlong_buffer_cfg.len=0",
        "+data.mm_processor_kwargs={max_pixels:9}",
        "data.image_key=pictures",
        f"{ACTOR}.ulysses_sequence_parallel_size=2 +{MODEL}.override_config.attn_implementation=sdpa",
        f"{MODEL}.use_fused_kernels=true",
        f"{MODEL}.lora_rank=8 {MODEL}.exclude_modules=null",
        f"{MODEL}.lora_rank=8 {MODEL}.exclude_modules=.*merger.*",
        f"{MODEL}.lora_rank=8 {MODEL}.target_modules=[q_proj,lm_head]",
        f"{ROLLOUT}.logprobs_mode=raw_logprobs",
        f"+{ROLLOUT}.agent.agent_loop_manager_class=my.Manager",
    ],
)
def test_setting_that_would_train_wrongly_is_refused(settings):
    with refused(settings):
        check_config(Taco(configure(settings)))


def test_all_problems_come_in_one_message():
    wrong = ["taco.max_calls=-1", "taco.rel_tol=2", f"{ROLLOUT}.n=1", f"{MODEL}.use_fused_kernels=true"]
    wrong += [f"{ACTOR}.policy_loss.loss_mode=geo_mean", "reward.reward_manager.name=dapo"]
    with pytest.raises(ConfigError) as error:
        check_config(
            Taco(configure(" ".join([*wrong, f"{ACTOR}.ppo_mini_batch_size=256 {ACTOR}.use_dynamic_bsz=false"])))
        )
    assert all(each.partition("=")[0] in str(error.value) for each in wrong) and "verl refuses" in str(error.value)


@pytest.mark.parametrize(
    "settings", [f"{MODEL}.use_remove_padding=true", f"{MODEL}.lora.merge=true", "trainer.nnodes=2"]
)
def test_what_needs_a_gpu_is_refused_on_the_cpu(settings):
    with refused(settings):
        check_config(Taco(configure(settings, backend="cpu")))


@pytest.mark.parametrize(
    "settings",
    [
        BYPASS,
        "algorithm.rollout_correction.rollout_is=token",
        "algorithm.filter_groups.enable=true algorithm.filter_groups.metric=acc",
        "trainer.v1.trainer_mode=separate_async",
        "trainer.v1.sampler.sync_refill_failed_groups=true",
        "algorithm.adv_estimator=rloo",
        f"{ACTOR}.policy_loss.loss_mode=kl_cov",
        f"{ROLLOUT}.name=sglang",
        f"{ROLLOUT}.full_determinism=true",
        f"{ACTOR}.use_dynamic_bsz=true {ACTOR}.ulysses_sequence_parallel_size=2 {ACTOR}.ppo_max_token_len_per_gpu=6144",
    ],
)
def test_all_else_is_verls_business(settings, caplog):
    check_config(Taco(configure(settings)))
    assert "no effect" not in caplog.text


def test_megatron_is_verls_business_too(capsys):
    config = rl_config("model_engine=megatron", f"{ACTOR}.strategy=megatron", "data.train_files=q.jsonl")
    check_config(Taco(config))
    assert "checks passed" in capsys.readouterr().out and "megatron" in config.actor_rollout_ref.actor


READ = ("tool_config_path", "function_tool_path", "max_assistant_turns", "max_user_turns", "max_parallel_calls")


@pytest.mark.parametrize(
    "setting",
    [
        "algorithm.filter_groups.max_num_gen_batches=10",
        "data.truncation=left",
        "algorithm.adv_estimator=grpo taco.process_weight=0.3",
        "taco.credit=examples/custom_credit.py:code_bonus taco.use_ogar=false",
        "taco.outcome=verl taco.rel_tol=0.05",
        f"{ACTOR}.freeze_vision_tower=true",
        *(f"{ROLLOUT}.multi_turn.{name}=7" for name in sorted(MULTI_TURN.keys() - {"_target_", "enable", *READ})),
    ],
)
def test_setting_that_nothing_reads_is_named(setting, caplog):
    check_config(Taco(configure(setting)))
    assert f"no effect. {setting.split()[-1].partition('=')[0]}=" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        "data.train_batch_size=100",
        "model.lora_adapter_path=adapter",
        "model.use_fused_kernels=true",
    ],
)
def test_cold_start_that_does_not_fit_8_gpus_is_refused(settings):
    with refused(settings):
        check_sft_config(configure(settings, "taco_sft"), gpus=8)


def test_run_never_resumes_without_its_weights(tmp_path):
    config = configure(f"checkpoint.save_contents=[hf_model] trainer.default_local_dir={tmp_path}", "taco_sft")
    check_sft_config(config, gpus=1)
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("20")
    with refused("checkpoint.load_contents"):
        check_sft_config(config, gpus=1)


def test_missing_flash_attention_names_a_way_round_that_passes(monkeypatch):
    for module in (checks, rl_checks):
        monkeypatch.setattr(module, "find_spec", lambda name: None if name == "flash_attn" else name)
    (problem,) = rl_checks.machine_problems(configure())
    assert not list(rl_checks.machine_problems(configure(" ".join(re.findall(r"\S+=\w+", problem)))))


@pytest.mark.parametrize(
    ("settings", "nodes", "named"),
    [
        ("trainer.nnodes=2", [(8, 64), (4, 64), (4, 64)], "trainer.nnodes=2"),
        ("", [(8, 16), (0, 64)], "3 CPUs for each GPU"),
        ("trainer.n_gpus_per_node=1", [(1, 8)], "num_cpus=13"),
    ],
)
def test_cluster_for_which_ray_would_wait_for_ever_is_refused(settings, nodes, named):
    check_cluster(configure(settings), [{"GPU": 8, "CPU": 64}] * 2)
    with pytest.raises(ConfigError, match=named):
        check_cluster(configure(settings), [{"GPU": gpus, "CPU": cpus} for gpus, cpus in nodes])
