# SPDX-License-Identifier: Apache-2.0
"""TACO in a plain PyTorch loop, with neither verl nor Ray: the zoom task, a tiny model and the real sandbox.

    python examples/plain_pytorch.py

To sample with an engine of your own, give `EpisodeRunner.run` any `taco_reward.episode.policy.Policy`.
"""

import asyncio
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import get_cosine_schedule_with_warmup
from transformers.utils import logging as transformers_logging

from taco_reward import ogar_advantages
from taco_reward.credit import Segment, ogar_loss
from taco_reward.demo import tiny_taco
from taco_reward.demo.stages import fresh_folder
from taco_reward.demo.tasks import zoom
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.evidence import Evidence
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.metrics import summarise
from taco_reward.episode.policy import Sampling
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import plain_errors
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.vision import PixelInputs, position_ids

GROUP = 8  # rollouts of one prompt
SFT_BATCH, MAX_TRACES = 32, 3200


def forward(model: Any, pixels: PixelInputs, batch: Sequence[Trajectory]) -> tuple[Tensor, Tensor]:
    """Each token's log-probability and segment, both [B, T]. Prompts, observations and padding are segment 0."""
    ids, segments, positions, views = [], [], [], []
    for trajectory in batch:
        whole = trajectory.context()
        grids = pixels(whole.views)["image_grid_thw"]
        ids.append(torch.tensor(whole.token_ids))
        segments.append(torch.tensor([Segment.OTHER] * len(trajectory.prompt.token_ids) + trajectory.segments))
        positions.append(position_ids(model.model, whole.token_ids, model.config.image_token_id, grids)[1:].T)
        views += whole.views
    tokens = pad_sequence(ids, batch_first=True)  # on the right, so causal attention needs no mask
    logits = model(input_ids=tokens, position_ids=pad_sequence(positions).permute(2, 1, 0), **pixels(views)).logits
    log_probs = logits[:, :-1].log_softmax(-1).gather(2, tokens[:, 1:, None])[..., 0]
    return log_probs, pad_sequence(segments, batch_first=True)[:, 1:]


def taco_loss(log_probs: Tensor, segments: Tensor, episodes: Sequence[Episode]) -> Tensor:
    rewards = torch.tensor([episode.score.reward for episode in episodes if episode.score])
    evidence, groups = Evidence.of(episodes, CreditConfig()), [row // GROUP for row in range(len(episodes))]
    accuracy, process = ogar_advantages(rewards, groups=groups, **vars(evidence))
    # These rows hold a prompt too, and the advantages only a response. The tokens that the model wrote are the same.
    written = evidence.segments != Segment.OTHER
    log_probs = log_probs.new_zeros(written.shape).masked_scatter(written, log_probs[segments != Segment.OTHER])
    # There is one update a batch, so the old policy is this one.
    return ogar_loss(log_probs, log_probs.detach(), accuracy, process, evidence.segments)


def descend(model: Any, optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()


def cold_start(model: Any, pixels: PixelInputs, codec: Codec, steps: int, seed: int) -> None:
    traces = [encode_trace(codec, trace) for trace in zoom.traces(min(steps * SFT_BATCH, MAX_TRACES), f"sft {seed}")]
    optimiser, rng = torch.optim.AdamW(model.parameters(), lr=3e-3), random.Random(seed)
    schedule = get_cosine_schedule_with_warmup(optimiser, 20, steps)
    for _ in range(steps):
        log_probs, segments = forward(model, pixels, rng.sample(traces, SFT_BATCH))
        descend(model, optimiser, -log_probs[segments != Segment.OTHER].mean())
        schedule.step()


async def reinforce(policy: LocalPolicy, pixels: PixelInputs, codec: Codec, steps: int, size: int, seed: int) -> None:
    model, scorer = policy.decoder.model, Scorer(tiny_taco.EPISODE)  # the policy samples from the model that we update
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-4)
    async with EpisodeRunner(codec, tiny_taco.EPISODE, tiny_taco.MAX_RESPONSE_TOKENS) as runner:
        for step in range(1, steps + 1):
            prompts = map(codec.prompt, zoom.problems(size, f"rl {seed} {step}"))
            plays = [runner.run(policy, prompt, Sampling()) for prompt in prompts for _ in range(GROUP)]
            episodes, trajectories = zip(*await asyncio.gather(*plays), strict=True)
            for episode in episodes:
                episode.score = await scorer.score(episode)
            log_probs, segments = forward(model, pixels, trajectories)
            descend(model, optimiser, taco_loss(log_probs, segments, episodes))
            rates = summarise(episodes)
            print(f"step {step}: accuracy {rates['accuracy']:.2f}, calls {rates['call_rate']:.2f}", flush=True)


@plain_errors()
def train(
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/plain-pytorch"),
    seed: Annotated[int, typer.Option(min=0)] = 0,
    sft_steps: Annotated[int, typer.Option(min=1)] = 500,
    rl_steps: Annotated[int, typer.Option(min=1)] = 20,
    prompts: Annotated[int, typer.Option(min=1, help="In each RL step.")] = 16,
) -> None:
    """Cold-start a tiny model, then teach it when to zoom in."""
    transformers_logging.disable_progress_bar()
    folder = fresh_folder(out) / "model"
    tiny_taco.build(folder, seed)
    policy = LocalPolicy(str(folder), seed=seed)
    codec, pixels = Codec(policy.processor, tiny_taco.TEMPLATE, tiny_taco.EPISODE), PixelInputs(policy.processor)
    print(f"Cold start: {sft_steps} steps", flush=True)
    cold_start(policy.decoder.model, pixels, codec, sft_steps, seed)
    asyncio.run(reinforce(policy, pixels, codec, rl_steps, prompts, seed))
    policy.decoder.model.save_pretrained(folder)
    print(f"Model: {folder}")


if __name__ == "__main__":
    typer.run(train)
