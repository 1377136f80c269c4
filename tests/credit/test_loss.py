# SPDX-License-Identifier: Apache-2.0
"""The registered estimator and the two-channel loss, against verl's own functions."""

import numpy as np
import pytest
import torch
from recipe.taco.loss import PROCESS_ADVANTAGES, two_channel_loss
from verl import DataProto
from verl.trainer.config import AlgoConfig
from verl.trainer.ppo.v1.utils import compute_advantage_for_multi_trajectories
from verl.utils import tensordict_utils as tu
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.utils.losses import ppo_loss

from recipe.taco.estimator import gates
from taco_reward.credit import clipped_loss, ogar_loss, process_advantages
from taco_reward.episode.evidence import Evidence
from taco_reward.errors import ConfigError
from tests.support import rl_config

LENGTHS = [3, 5, 2, 4, 5]
GROUPS = ["a", "a", "b", "a", "b"]
MASK = (torch.arange(5) < torch.tensor(LENGTHS)[:, None]).long()


def ragged(padded):
    return torch.nested.as_nested_tensor([row[:n] for row, n in zip(padded, LENGTHS, strict=True)], layout=torch.jagged)


def estimate(name, by_std=True):
    rewards = torch.zeros(5, 5)
    rewards[:, 0] = torch.tensor([1.5, -0.5, 1.5, -1.5, 0.5])
    data = DataProto.from_dict({"token_level_rewards": rewards, "response_mask": MASK}, {"uid": np.array(GROUPS)})
    keys = [f"{group}_{row}_0" for row, group in enumerate(GROUPS)]
    options = {"norm_adv_by_std_in_grpo": by_std}
    return compute_advantage_for_multi_trajectories(data, keys, name, config=AlgoConfig(**options), **options).batch[
        "advantages"
    ]


def evaluate(loss_function, log_probs, old, accuracy, process, rows=slice(None)):
    """The loss, and its gradient in the log-probabilities, with the tensors laid out as verl's engine has them."""
    log_probs = log_probs.clone().requires_grad_()
    # One prompt token a row, so position t predicts response token t.
    sequences = [torch.cat([row[:n], row[:1] * 0]) for row, n in zip(log_probs, LENGTHS, strict=True)]
    output = torch.nested.as_nested_tensor(sequences[rows], layout=torch.jagged)
    fields = {"responses": MASK, "response_mask": MASK, "old_log_probs": old, "ref_log_prob": old - 0.2}
    fields |= {"advantages": accuracy, PROCESS_ADVANTAGES: process}
    tensors = {
        k: torch.nested.as_nested_tensor(ragged(v).unbind()[rows], layout=torch.jagged) for k, v in fields.items()
    }
    tensors["prompts"] = torch.nested.as_nested_tensor([torch.zeros(1)] * len(output), layout=torch.jagged)
    data = tu.get_tensordict(tensors, {"dp_size": 1, "batch_num_tokens": sum(LENGTHS), "global_batch_size": 5})
    loss, _ = loss_function({"log_probs": output, "entropy": output * output}, data)
    return loss.detach(), torch.autograd.grad(loss, log_probs)[0]


def actor(*overrides):
    config = rl_config(*(f"actor_rollout_ref.actor.{override}" for override in overrides))
    return omega_conf_to_dataclass(config.actor_rollout_ref.actor)


def ours(config, weights=(1.0, 0.15)):
    return lambda output, data: two_channel_loss(config, *weights, output, data)


@pytest.fixture
def drift():
    """New and old log-probabilities, far enough apart for both clips to bite."""
    noise = torch.rand(2, 5, 5, generator=torch.Generator().manual_seed(0))
    return -noise[0], -noise[0] + noise[1] - 0.5


@pytest.mark.parametrize("by_std", [True, False])
@pytest.mark.parametrize(
    "overrides",
    [
        (),
        ("use_kl_loss=true", "kl_loss_coef=0.3", "entropy_coeff=0.2"),
        ("loss_agg_mode=seq-mean-token-mean", "clip_ratio_high=0.28"),
        *[(f"policy_loss.loss_mode={mode}",) for mode in ("gspo", "sapo", "gpg", "cispo", "dppo_tv", "dppo_kl")],
    ],
)
def test_without_calls_advantages_and_gradients_equal_verls_grpo(drift, overrides, by_std):
    with gates(Evidence(MASK, torch.zeros(5))):
        accuracy = estimate("ogar", by_std)
    grpo, process = estimate("grpo", by_std), process_advantages(torch.zeros(5), MASK, GROUPS)
    torch.testing.assert_close(accuracy, grpo)
    config = actor(*overrides)
    stock = evaluate(lambda output, data: ppo_loss(config, output, data), *drift, grpo, process)
    torch.testing.assert_close(evaluate(ours(config), *drift, accuracy, process), stock)
    assert stock[1].abs().sum() > 0


def test_each_channel_is_clipped_by_itself():
    """At a ratio of 1.5, A1 = 1 is clipped to 1.2 and has no gradient, while A2 = -2 is not clipped."""
    old = torch.full((5, 5), -1.0)
    new, accuracy, process = old + np.log(1.5), MASK * 1.0, MASK * -2.0
    loss, gradient = evaluate(ours(actor()), new, old, accuracy, process)
    assert loss == pytest.approx(-1.2 + 0.15 * 2 * 1.5)
    torch.testing.assert_close(gradient, MASK * 0.15 * 2 * 1.5 / sum(LENGTHS))
    assert clipped_loss(new, old, accuracy + 0.15 * process, MASK.bool(), 0.2) == pytest.approx(-1.2 * 0.7)


def test_library_loss_and_any_micro_batching_give_the_same_update(drift):
    accuracy, process = torch.randn(2, 5, 5, generator=torch.Generator().manual_seed(1)) * MASK
    loss, gradient = evaluate(ours(actor()), *drift, accuracy, process)
    torch.testing.assert_close(ogar_loss(*drift, accuracy, process, MASK), loss)
    parts = [evaluate(ours(actor()), *drift, accuracy, process, rows)[1] for rows in (slice(2), slice(2, 5))]
    torch.testing.assert_close(sum(parts), gradient)


def test_weights_scale_their_own_channel(drift):
    one, zero = MASK * 1.0, MASK * 0.0
    first = evaluate(ours(actor(), (0.5, 0.0)), *drift, one, -one)
    torch.testing.assert_close(first, evaluate(ours(actor(), (1.0, 0.5)), *drift, zero, one))


def test_ogar_without_its_segments_names_the_entry_point():
    with pytest.raises(ConfigError, match="recipe.taco.main"):
        estimate("ogar")
