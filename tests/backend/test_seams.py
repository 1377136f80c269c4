# SPDX-License-Identifier: Apache-2.0
"""What our sampler leans on in verl, and failures that a short real run cannot be made to show. No Ray is started."""

import asyncio
import inspect
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from omegaconf import OmegaConf
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.workers.rollout.replica import TokenOutput

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend.patches.file_logger import tracking
from taco_reward.backend.rl import foreign, rollouts, sampler
from taco_reward.backend.rl.agent_loop import Shared
from taco_reward.backend.rl.policy import ServerPolicy
from taco_reward.episode.policy import GREEDY, Request
from taco_reward.errors import ConfigError, Fault
from tests.support import rl_config


@pytest.fixture
def trainer(qwen, tmp_path, monkeypatch):
    """verl's own, as far as it gets before it loads anything."""
    monkeypatch.setattr(sampler, "check_nodes", Mock())
    monkeypatch.setattr(tracking, "FileLogger", tracking.FileLogger)  # to be put back

    def trainer(*overrides):
        paths = f"actor_rollout_ref.model.path={qwen}", f"trainer.default_local_dir={tmp_path}"
        config = rl_config(
            "+trainer.v1.sampler.sampler_kwargs.checked=true", "data.train_batch_size=20", *paths, *overrides
        )
        built = PPOTrainerSync(config)
        built.agent_loop_manager, built.val_dataset = Mock(), range(30)
        return built

    return trainer


def test_verl_still_lets_a_sampler_reach_its_trainer_and_hands_an_estimator_each_rows_uid(trainer):
    built = trainer("algorithm.filter_groups.enable=true", "algorithm.filter_groups.metric=acc")
    assert built.replay_buffer._trainer is built and built.replay_buffer.filter_groups_metric == "acc"
    assert isinstance(built.checkpoint_callback, sampler.SaveSettings)
    assert "self.checkpoint_callback.on_save(" in inspect.getsource(PPOTrainer._save_checkpoint)
    assert 'data.non_tensor_batch["uid"] = ' in inspect.getsource(PPOTrainer._compute_advantage)


def test_groups_that_keep_failing_are_not_replaced_for_ever(trainer, monkeypatch):
    buffer, groups = trainer("trainer.v1.trainer_mode=colocate_async").replay_buffer, iter(range(99))
    buffer._submit = Mock()
    monkeypatch.setattr(rollouts, "take_failures", lambda _: {str(next(groups)): "Fault: the sandbox is down"})
    with pytest.raises(Fault, match="(?s)3 of 22 train groups.*3 × Fault: the sandbox is down"):
        for _ in range(99):
            buffer.refill_fn(1)
    assert isinstance(buffer, sampler.ReplayBufferAsync) and buffer._submit.call_count == 2


def test_validation_is_judged_as_a_whole_however_its_losses_fall_into_batches(trainer, monkeypatch):
    buffer, batches = trainer().replay_buffer, iter([dict.fromkeys("abc", "down"), {}, {"d": "down"}])
    monkeypatch.setattr(rollouts, "take_failures", lambda _: next(batches))
    buffer._check_losses("val")
    buffer._check_losses("val")
    with pytest.raises(Fault, match="4 of 30 val groups"):
        buffer._check_losses("val")


@pytest.mark.parametrize("samples", [1, 2])
def test_verls_validation_metrics_count_neither_a_lost_group_nor_the_placeholder(trainer, samples):
    uids, right = [*["a", "b"] * samples, sampler.NO_GROUP], [*[1.0, 0.0] * samples, None]
    sources, turns = [*["mine"] * 2 * samples, "lost"], [*[2] * 2 * samples, 0]
    values = {"acc": right, "reward": [value or 0.0 for value in right]}
    expected = {("mine", uid): samples for uid in "abcd"}
    metrics = trainer()._val_metrics_update(sources, uids, values, turns, expected_acc_counts=expected)
    assert (metrics[f"val-core/mine/acc/mean@{samples}"], metrics["val-aux/num_turns/min"]) == (0.5, 2)
    assert not [name for name in metrics if "lost" in name]
    assert "return self._val_metrics_update(" in inspect.getsource(PPOTrainer._validate)


def test_our_loop_without_our_sampler_names_it():
    with pytest.raises(ConfigError, match="custom_sampler.path=pkg://recipe.taco.recipe"):
        Shared(Taco(rl_config()), None)


def served(stop_reason, engine="vllm", **fields):
    async def generate(*_, sampling_params, **__):
        sent.update(sampling_params)
        return TokenOutput(token_ids=[5], stop_reason=stop_reason)

    sent, rollout = {}, OmegaConf.create(dict(name=engine, full_determinism=True, skip_tokenizer_init=True, **fields))
    policy = ServerPolicy(SimpleNamespace(generate=generate), rollout, {}, str)
    return asyncio.run(policy.generate(Request([1], [], 4, ("</code>",), GREEDY, ((5, 100.0),)))).token_ids, sent


def test_only_an_abort_is_a_failure_and_an_engine_is_sent_nothing_that_it_lacks():
    assert [served(reason)[0] for reason in ("completed", "stop", "length")] == [[5]] * 3
    for reason in ("abort", "aborted"):
        with pytest.raises(Fault, match="aborted"):
            served(reason)
    vllm, sglang = served("completed")[1], served("stop", "sglang")[1]
    assert (vllm["stop"], vllm["logit_bias"], sglang["stop"]) == (["</code>"], {5: 100}, [])
    speculating = served("completed", mtp={"enable": True, "enable_rollout": True})[1]
    assert "logit_bias" not in sglang | speculating


def test_outage_without_our_sampler_ends_by_failing_every_rollout(qwen, monkeypatch):
    async def verify(sample):
        if "right" in sample.response:  # a wrong answer never meets a teacher
            raise Fault("the teacher is down")

    async def outage():
        fields = {"uid": "a", "raw_prompt": [{"role": "user", "content": "Q"}], "reward_model": {"ground_truth": "1"}}
        await scorer.verify(fields, ["wrong"])
        for response in ("right", "wrong"):
            with pytest.raises(Fault, match="have been down.*the teacher is down"):
                await scorer.verify(fields, [response])

    for name, value in {"check_layout": Mock(), "WAIT_SECONDS": 0.01, "OUTAGE_SECONDS": 0.03}.items():
        monkeypatch.setattr(foreign, name, value)
    recipe = Argos(rl_config("backend=cpu", f"actor_rollout_ref.model.path={qwen}", recipe="argos"))
    scorer = foreign.ForeignScorer(recipe, Mock(verify=verify), Mock(decode="".join))
    asyncio.run(outage())


def test_on_the_cpu_a_batch_has_one_order_whatever_its_keys_and_timing(monkeypatch):
    def ordered(groups):
        rows = {f"{name}_{n}_0": torch.tensor(ids) for name, group in groups.items() for n, ids in enumerate(group)}
        found = {"input_ids": SimpleNamespace(unbind=lambda: list(rows.values()))}
        monkeypatch.setattr(sampler.tq, "kv_batch_get", lambda *_: found)
        batch = KVBatchMeta(partition_id="train", keys=list(rows), tags=[{"key": key} for key in rows])
        batch = sampler._in_repeatable_order(batch)
        assert [tag["key"] for tag in batch.tags] == batch.keys and batch.keys[0][0] == batch.keys[1][0]
        return [rows[key].tolist() for key in batch.keys]

    assert ordered({"a": [[1, 2], [1, 3]], "b": [[4], [4, 5]]}) == ordered({"c": [[4, 5], [4]], "d": [[1, 3], [1, 2]]})
