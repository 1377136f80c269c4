# SPDX-License-Identifier: Apache-2.0
"""What the probes add to a training step: the same step with and without them, in turns, on the CPU.

Every rollout calls once, which is the worst case. So that both steps do the same work, the model decodes for real but
is made to write a script. A step is the rollouts, their scores and the in-process learner's update, on SmolVLM.
verl's own work around them would be the same in both, and lower the ratio.
"""

import asyncio
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import Figures, run, scratch
from examples import train_smolvlm
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.decoding.decoder import Decoder
from taco_reward.demo.learner import Learner
from taco_reward.demo.smolvlm import save_base
from taco_reward.demo.tasks.photos import write_photo_questions
from taco_reward.dialects.traces import encode_output
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Completion, Request, Sampling
from taco_reward.episode.record import Episode
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import load_template
from taco_reward.tokens.vision import PixelInputs

ROLLOUTS, VLLM_BLOCK = 8, 16


@dataclass(frozen=True)
class Script(Sampling):
    token_ids: Iterator[int] = field(kw_only=True)


class ScriptedDecoder(Decoder):
    def choose(self, logits: Tensor, samplings: list[Any], draws: Tensor) -> tuple[Tensor, Tensor]:
        _, scores = super().choose(logits, [Sampling()] * len(samplings), draws)
        return torch.tensor([next(script.token_ids) for script in samplings]), scores


class Actor:
    """Plays one rollout's script."""

    def __init__(self, policy: LocalPolicy, codec: Codec, turn: str, answer: str) -> None:
        rest = encode_output(codec, "").rest  # the `>` of a tag, where the model is left to write it
        self.policy, self.codec, self.probe = policy, codec, codec.text(f"{rest}{answer}</answer>")
        ending = codec.text(f"{rest}</think>\n<answer>{answer}</answer>")
        self.response = iter([*codec.text(turn), *ending, codec.end_id])

    async def generate(self, request: Request) -> Completion:
        script = Script(token_ids=iter(self.probe) if request.sampling == GREEDY else self.response)
        return await self.policy.generate(replace(request, sampling=script))


class Bench:
    def __init__(self, model: Path, config: EpisodeConfig, frozen_vision: bool) -> None:
        self.policy = LocalPolicy(str(model), prefix_cache=True)
        self.policy.decoder.__class__ = ScriptedDecoder
        self.model, processor = self.policy.decoder.model, self.policy.processor
        self.model.get_encoder(modality="image").requires_grad_(not frozen_vision)
        self.learner = Learner(self.policy)
        self.optimiser = self.learner.optimiser(1e-6)
        self.codec, self.pixels = Codec(processor, load_template(str(model)), config), PixelInputs(processor)
        self.runner = EpisodeRunner(self.codec, config, 512)

    async def step(self, problems: Sequence[Problem], turns: list[str], probes: bool) -> list[Episode]:
        runner, scorer = self.runner, Scorer(self.runner.config)
        runner.config = runner.config.model_copy(update={"probes": probes})
        played = await asyncio.gather(
            *(
                runner.run(Actor(self.policy, self.codec, turn, prompt.problem.truth), prompt, Sampling())
                for prompt in map(self.codec.prompt, problems)
                for turn in turns
            )
        )
        for episode, _ in played:
            episode.score = await scorer.score(episode)
            assert episode.score.reward == 1.5 and [call.images for call in episode.calls] == [1], episode
        trajectories = [trajectory for _, trajectory in played]
        self.learner.update(self.optimiser, trajectories, [torch.ones(len(each.segments)) for each in trajectories])
        return [episode for episode, _ in played]


async def measure(repeats: int = 3) -> Figures:
    folder = scratch()
    save_base(folder)
    config = EpisodeConfig.model_validate(
        {key.removeprefix("taco."): size for key, size in train_smolvlm.SHOWN.items()}
    )
    problems = list(ProblemFiles(write_photo_questions(folder / "photos", 1, seed=0)))
    boxes = [(x, x, x + 256, x + 256) for x in random.Random(0).sample(range(256), ROLLOUTS)]  # no two crops alike
    codes = [f"Image.open(image_path).crop({box}).show()" for box in boxes]
    turns = [f"<think>I need a better look.\n<code>\n```python\n{code}\n```\n</code>" for code in codes]

    seconds: dict[bool, list[float]] = {False: [], True: []}
    bench = Bench(folder, config, frozen_vision=True)
    async with bench.runner:
        episodes = await bench.step(problems, turns, probes=True)  # also the warm-up
        for probes in [False, True] * repeats:
            started = time.perf_counter()
            await bench.step(problems, turns, probes)
            seconds[probes].append(time.perf_counter() - started)

    def uncached(probe: Any) -> int:
        return probe.context_tokens - probe.cached_tokens // VLLM_BLOCK * VLLM_BLOCK

    return {
        "step_seconds": median(seconds[False]),
        "ratio": median(seconds[True]) / median(seconds[False]),
        "a1_uncached_tokens": fmean(uncached(episode.a1) for episode in episodes),
        "a2_uncached_tokens": fmean(uncached(episode.a2) for episode in episodes),
    }


if __name__ == "__main__":
    run(measure, at_most={"ratio": 1.15})
