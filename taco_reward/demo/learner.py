# SPDX-License-Identifier: Apache-2.0
"""A model and its optimiser in this process, for experiments that two cores could not afford under Ray.

Its update is that of verl with our recipes' settings: one on-policy step of AdamW for a batch, on the mean over all
the tokens that the model wrote. A test holds the two together.
"""

from collections.abc import Sequence
from itertools import chain, count, islice
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import get_cosine_schedule_with_warmup

from taco_reward.credit import Segment
from taco_reward.episode.trajectory import Trajectory
from taco_reward.policies.local import LocalPolicy
from taco_reward.tokens.vision import PixelInputs, fingerprint, position_ids

MICRO_BATCH = 32


class Learner:
    """`policy` samples from the very model that is updated. It trains the weights that require a gradient."""

    def __init__(self, policy: LocalPolicy) -> None:
        self.policy, self.model, self._pixels = policy, policy.decoder.model, PixelInputs(policy.processor)

    def optimiser(self, lr: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW([weight for weight in self.model.parameters() if weight.requires_grad], lr, fused=True)

    def imitate(self, traces: Sequence[Trajectory], steps: int, size: int, lr: float, seed: int) -> None:
        """A cold start, in batches of `size`."""
        optimiser, rng = self.optimiser(lr), Random(seed)
        schedule = get_cosine_schedule_with_warmup(optimiser, min(20, steps // 10), steps)
        epochs = chain.from_iterable(rng.sample(traces, len(traces)) for _ in count())
        for _ in range(steps):
            batch = list(islice(epochs, size))
            self.update(optimiser, batch, [torch.ones(len(trace.segments)) for trace in batch])
            schedule.step()

    def update(self, optimiser: torch.optim.Optimizer, batch: Sequence[Trajectory], advantages: Any) -> None:
        """`advantages` has a row for each trajectory, with a value for each token of its response."""
        # On-policy, the gradient is linear in the advantages, so equal rollouts need one pass and those with 0 none.
        merged: dict[Any, tuple[Trajectory, Tensor]] = {}
        tokens = 0
        for trajectory, row in zip(batch, advantages, strict=True):
            whole, written = trajectory.context(), torch.tensor(trajectory.segments) != Segment.OTHER
            key = tuple(whole.token_ids), len(written), tuple(map(fingerprint, whole.views))
            merged[key] = trajectory, row[: len(written)] * written + (merged[key][1] if key in merged else 0)
            tokens += int(written.sum())
        rows = [row for row in merged.values() if row[1].any()] or [*merged.values()][:1]  # Adam steps even then
        rows.sort(key=lambda row: len(row[1]))

        optimiser.zero_grad()
        for start in range(0, len(rows), MICRO_BATCH):
            (-self._weighted_log_prob(rows[start : start + MICRO_BATCH]) / tokens).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        optimiser.step()
        self.policy.decoder.prefixes.clear()

    def _weighted_log_prob(self, rows: Sequence[tuple[Trajectory, Tensor]]) -> Tensor:
        ids, weights, positions, views = [], [], [], []
        for trajectory, row in rows:
            whole = trajectory.context()
            grids = self._pixels(whole.views).get("image_grid_thw")
            ids.append(torch.tensor(whole.token_ids))
            weights.append(torch.cat([torch.zeros(len(trajectory.prompt.token_ids)), row]))
            placed = position_ids(self.model.model, whole.token_ids, self.model.config.image_token_id, grids)
            positions.append(placed.t())
            views += whole.views
        tokens, weight = pad_sequence(ids, batch_first=True), pad_sequence(weights, batch_first=True)[:, 1:]
        columns = pad_sequence(positions, batch_first=True)
        hidden = self.model.model(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),  # the padding is on the right, where no token looks
            position_ids=columns.movedim(2, 0) if columns.dim() == 3 else columns,
            use_cache=False,
            **self._pixels(views),
        ).last_hidden_state
        counted = weight != 0
        log_probs = self.model.lm_head(hidden[:, :-1][counted]).float().log_softmax(-1)
        return log_probs.gather(1, tokens[:, 1:][counted][:, None])[:, 0] @ weight[counted]
