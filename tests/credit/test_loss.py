# SPDX-License-Identifier: Apache-2.0
"""The `ogar` estimator and the library's two-channel loss, against verl's own functions."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from verl import DataProto
from verl.trainer.ppo.v1.utils import compute_advantage_for_multi_trajectories
from verl.utils import tensordict_utils as tu
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.utils.losses import ppo_loss

from recipe.taco.recipe import Taco
from taco_reward.backend.rl import rollouts
from taco_reward.backend.rl.credit import BatchCredit
from taco_reward.credit import ogar_loss
from taco_reward.episode.record import Span
from taco_reward.errors import ConfigError
from tests.report.made import bare
from tests.support import rl_config

LENGTHS = [3, 5, 2, 4, 5]
REWARDS = [1.5, -0.5, 1.5, -1.5, 0.5]
GROUPS = ["a", "a", "b", "a", "b"]
KEYS = [f"{group}_{row}_0" for row, group in enumerate(GROUPS)]
MASK = (torch.arange(5) < torch.tensor(LENGTHS)[:, None]).long()


def ragged(padded):
    return torch.nested.as_nested_tensor([row[:n] for row, n in zip(padded, LENGTHS, strict=True)], layout=torch.jagged)


def estimate(name, by_std=True, index=KEYS, given=REWARDS):
    rewards = torch.zeros(5, 5)
    rewards[:, 0] = torch.tensor(given)
    data = DataProto.from_dict({"token_level_rewards": rewards, "response_mask": MASK}, {"uid": np.array(index)})
    options = {"norm_adv_by_std_in_grpo": by_std}
    config = OmegaConf.create(options)
    return compute_advantage_for_multi_trajectories(data, KEYS, name, config=config, **options).batch["advantages"]


def evaluate(config, log_probs, old, advantages):
    """verl's loss, and its gradient in the log-probabilities, with the tensors laid out as verl's engine has them."""
    log_probs = log_probs.clone().requires_grad_()
    # One prompt token a row, so position t predicts response token t.
    sequences = [torch.cat([row[:n], row[:1] * 0]) for row, n in zip(log_probs, LENGTHS, strict=True)]
    output = torch.nested.as_nested_tensor(sequences, layout=torch.jagged)
    fields = {"responses": MASK, "response_mask": MASK, "old_log_probs": old, "ref_log_prob": old - 0.2}
    fields |= {"advantages": advantages}
    tensors = {k: ragged(v) for k, v in fields.items()}
    tensors["prompts"] = torch.nested.as_nested_tensor([torch.zeros(1)] * len(output), layout=torch.jagged)
    data = tu.get_tensordict(tensors, {"dp_size": 1, "batch_num_tokens": sum(LENGTHS), "global_batch_size": 5})
    loss, _ = ppo_loss(config, {"log_probs": output, "entropy": output * output}, data)
    return loss.detach(), torch.autograd.grad(loss, log_probs)[0]


def actor(*overrides):
    config = rl_config(*(f"actor_rollout_ref.actor.{override}" for override in overrides))
    return omega_conf_to_dataclass(config.actor_rollout_ref.actor)


@pytest.fixture
def drift():
    """New and old log-probabilities, far enough apart for both clips to bite."""
    noise = torch.rand(2, 5, 5, generator=torch.Generator().manual_seed(0))
    return -noise[0], -noise[0] + noise[1] - 0.5


@pytest.fixture
def draw(monkeypatch):
    """As our sampler does, for rollouts without calls."""
    monkeypatch.setattr(rollouts, "index_by_key", Mock())
    monkeypatch.setattr(BatchCredit, "latest", None)

    def draw(*overrides, rows=5):
        episodes = [bare([], "", group=GROUPS[row], terms={"all": REWARDS[row]}) for row in range(5)]
        for episode, length in zip(episodes, LENGTHS, strict=True):
            episode.spans = [Span(segment=1, tokens=length, text="")]
        played = [*map(rollouts.Rollout, KEYS, episodes, [[]] * rows)]
        BatchCredit(Taco(rl_config(*overrides))).give(KEYS, played)
        return episodes

    return draw


@pytest.mark.parametrize("by_std", [True, False])
def test_without_calls_the_advantages_are_grpos_times_their_weight(draw, by_std):
    draw("taco.accuracy_weight=2", f"algorithm.norm_adv_by_std_in_grpo={by_std}")
    torch.testing.assert_close(estimate("ogar", by_std), 2 * estimate("grpo", by_std, GROUPS))


def test_rows_that_another_loop_played_get_grpos_advantage(draw):
    draw(rows=0)
    torch.testing.assert_close(estimate("ogar"), estimate("grpo", index=GROUPS))


def noise(rewards, episodes, groups):
    return {"accuracy": torch.rand(len(rewards), 1).expand(-1, 5)}


def test_log_and_loss_get_the_same_credit_even_from_a_rule_that_never_repeats_itself(draw):
    episodes = draw(f"taco.credit={__file__}:noise")
    logged = [episode.spans[0].credit.accuracy for episode in episodes]
    assert estimate("ogar")[:, 0].tolist() == pytest.approx(logged, rel=1e-5)


def test_with_kl_in_the_reward_the_rule_gets_verls_rewards_and_the_log_no_credit(draw):
    episodes, penalised = draw("algorithm.use_kl_in_reward=true"), [0.5, -0.5, 0.0, 1.0, 0.5]
    torch.testing.assert_close(estimate("ogar", given=penalised), estimate("grpo", index=GROUPS, given=penalised))
    assert not any(episode.spans[0].credit for episode in episodes)


def test_library_clips_each_channel_by_itself_and_verl_clips_their_sum():
    """At a ratio of 1.5, an advantage of 1 is clipped to 1.2, while one of -2 is not clipped."""
    old = torch.full((5, 5), -1.0)
    new, accuracy, process = old + np.log(1.5), MASK * 1.0, MASK * -2.0
    assert ogar_loss(new, old, accuracy, process, MASK) == pytest.approx(-1.2 + 0.15 * 2 * 1.5)
    assert evaluate(actor(), new, old, accuracy + 0.15 * process)[0] == pytest.approx(-1.2 * 0.7)


def test_verls_gradient_is_the_papers_wherever_the_ratio_is_in_range_or_the_channels_agree(drift):
    accuracy, process = torch.randn(2, 5, 5, generator=torch.Generator().manual_seed(1)) * MASK
    new, old = drift[0].clone().requires_grad_(), drift[1]
    (papers,) = torch.autograd.grad(ogar_loss(new, old, accuracy, process, MASK), new)
    _, verls = evaluate(actor(), *drift, accuracy + 0.15 * process)
    exact = (((new - old).exp() - 1).abs() < 0.2) | (accuracy * process >= 0)
    torch.testing.assert_close(verls[exact], papers[exact])
    assert not torch.allclose(verls[~exact], papers[~exact])


def test_ogar_without_our_sampler_names_it(monkeypatch):
    monkeypatch.setattr(BatchCredit, "latest", None)
    with pytest.raises(ConfigError, match="custom_sampler.path=pkg://recipe.taco.recipe"):
        estimate("ogar", index=GROUPS)
