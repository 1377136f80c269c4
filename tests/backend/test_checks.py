# SPDX-License-Identifier: Apache-2.0
"""A mode of verl that we cannot serve, or a cluster that cannot hold the run, is refused with its field's name."""

import re
from copy import deepcopy
from functools import cache

import pytest
import yaml
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from taco_reward.backend import checks
from taco_reward.backend.rl import checks as rl_checks
from taco_reward.backend.rl.nodes import check_cluster
from taco_reward.backend.sft.trainer import check_sft_config
from taco_reward.errors import ConfigError

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{name}" for name in ("actor", "model", "rollout"))
BYPASS = "algorithm.rollout_correction.bypass_mode=true"


@cache
def composed(name, backend):
    with initialize_config_module("recipe.taco.config", version_base=None):
        return compose(name, [f"backend={backend}", "data.train_files=q.jsonl"])


def configure(settings="", name="taco_trainer", backend="gpu"):
    """Composing takes a second, so each case changes a copy."""
    config = deepcopy(composed(name, backend))
    for key, _, value in (setting.partition("=") for setting in settings.split()):
        OmegaConf.update(config, key.lstrip("+"), yaml.safe_load(value), merge=False, force_add=key[0] == "+")
    return config


def refused(settings):
    """By the last setting's name."""
    return pytest.raises(ConfigError, match=re.escape(settings.split()[-1].lstrip("+").partition("=")[0]))


@pytest.mark.parametrize(
    "settings",
    [
        "trainer.v1.trainer_mode=separate_async",
        "trainer.critic_warmup=5",
        "algorithm.adv_estimator=gae",
        "algorithm.adv_estimator=optimal_token_baseline",
        "algorithm.filter_groups.enable=true",
        "skip.rollout_tq.enable=true",
        "data.val_files=v.jsonl trainer.val_only=true trainer.val_before_train=false",
        f"{ACTOR}.strategy=megatron",
        f"{ACTOR}.checkpoint.async_save=true",
        f"{ACTOR}.loss_agg_mode=seq-mean-token-sum-norm {ACTOR}.loss_scale_factor=null",
        f"{ACTOR}.ulysses_sequence_parallel_size=3",
        f"{ACTOR}.ulysses_sequence_parallel_size=2 +{MODEL}.override_config.attn_implementation=sdpa",
        f"{ACTOR}.use_dynamic_bsz=true {ACTOR}.ppo_max_token_len_per_gpu=12287",
        f"{ACTOR}.use_dynamic_bsz=true {ROLLOUT}.log_prob_max_token_len_per_gpu=8192",
        f"{ACTOR}.use_dynamic_bsz=true {ROLLOUT}.log_prob_use_dynamic_bsz=false",
        f"{ACTOR}.use_dynamic_bsz=true {ACTOR}.ppo_mini_batch_size=256",
        f"{ACTOR}.use_kl_loss=true actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=3",
        f"{MODEL}.use_fused_kernels=true",
        f"{MODEL}.lora.rank=8",
        f"{MODEL}.lora_adapter_path=adapter",
        f"{MODEL}.lora_rank=8 {MODEL}.exclude_modules=null",
        f"{MODEL}.lora_rank=8 {MODEL}.exclude_modules=.*merger.*",
        f"{MODEL}.lora_rank=8 {MODEL}.target_modules=[q_proj,lm_head]",
        f"{ROLLOUT}.name=sglang",
        f"{ROLLOUT}.logprobs_mode=raw_logprobs",
        f"+{ROLLOUT}.engine_kwargs.vllm.limit_mm_per_prompt.image=1",
        f"{ROLLOUT}.agent.agent_loop_manager_class=null",
        f"trainer.n_gpus_per_node=1 {ROLLOUT}.tensor_model_parallel_size=2",
        f"{BYPASS} {ROLLOUT}.calculate_log_probs=false",
        f"{BYPASS} algorithm.rollout_correction.rollout_is=token",
    ],
)
def test_rl_mode_that_would_fail_late_or_be_ignored_is_refused(settings):
    with refused(settings):
        rl_checks.check_rl_config(configure(settings))


@pytest.mark.parametrize(
    "settings", [f"{MODEL}.use_remove_padding=true", f"{MODEL}.lora.merge=true", "trainer.nnodes=2"]
)
def test_what_needs_a_gpu_is_refused_on_the_cpu(settings):
    with refused(settings):
        rl_checks.check_rl_config(configure(settings, backend="cpu"))


@pytest.mark.parametrize(
    "settings",
    [
        BYPASS,
        "algorithm.rollout_correction.rollout_is=token",
        f"{ACTOR}.loss_agg_mode=seq-mean-token-sum-norm",
        f"{ACTOR}.use_dynamic_bsz=true {ACTOR}.ulysses_sequence_parallel_size=2 {ACTOR}.ppo_max_token_len_per_gpu=6144",
    ],
)
def test_what_we_serve_passes(settings, capsys):
    rl_checks.check_rl_config(configure(settings))
    assert "checks passed" in capsys.readouterr().out


@pytest.mark.parametrize(
    "settings",
    [
        "data.train_batch_size=100",
        "data.max_token_len_per_gpu=4096",
        "data.use_dynamic_bsz=false data.micro_batch_size_per_gpu=32",
        "engine.ulysses_sequence_parallel_size=3",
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
    with pytest.raises(ConfigError, match="flash-attn") as error:
        rl_checks.check_rollout_engine(configure())
    rl_checks.check_rollout_engine(configure(" ".join(re.findall(r"\S+=\w+", str(error.value)))))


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
