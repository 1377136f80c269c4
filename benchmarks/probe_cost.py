# SPDX-License-Identifier: Apache-2.0
"""What the probes add to a training step: the same step with and without them, in turns, on the CPU.

    python -m benchmarks.probe_cost

Every rollout calls once, which is the worst case. So that both steps do the same work, the model decodes for real but
is made to write a script. A step is the rollouts, their scores, the log-probability pass and the update, without
verl's own work around them, which would be the same in both and lower the ratio.
"""

import asyncio
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

import torch
import typer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from examples import train_smolvlm
from taco_reward.credit import clipped_loss
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.decoding.decoder import Decoder
from taco_reward.demo import tiny_taco
from taco_reward.demo.tasks import zoom
from taco_reward.demo.tasks.photos import write_photo_questions
from taco_reward.dialects.traces import encode_output
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Completion, Request, Sampling
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import load_template
from taco_reward.tokens.vision import PixelInputs, position_ids

TARGET, ROLLOUTS, VLLM_BLOCK = 1.15, 8, 16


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
        self.optimiser = torch.optim.AdamW([p for p in self.model.parameters() if p.requires_grad], lr=1e-6)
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
        with torch.no_grad():
            old, _ = self.log_probs(trajectories)
        new, written = self.log_probs(trajectories)
        clipped_loss(new, old, torch.ones_like(old), written, 0.2).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.policy.decoder.prefixes.clear()
        return [episode for episode, _ in played]

    def log_probs(self, trajectories: list[Trajectory]) -> tuple[Tensor, Tensor]:
        wholes = [trajectory.context() for trajectory in trajectories]
        pixels = [self.pixels(whole.views) for whole in wholes]
        positions = [
            position_ids(self.model.model, whole.token_ids, self.codec.image_token_id, inputs.get("image_grid_thw")).t()
            for whole, inputs in zip(wholes, pixels, strict=True)
        ]
        ids = pad_sequence([torch.tensor(whole.token_ids) for whole in wholes], batch_first=True)
        placed = pad_sequence(positions, batch_first=True)
        logits = self.model(
            input_ids=ids,
            position_ids=placed.permute(2, 0, 1) if placed.dim() == 3 else placed,
            use_cache=False,
            **{name: torch.cat([inputs[name] for inputs in pixels]) for name in pixels[0]},
        ).logits
        segments = [torch.tensor([0] * len(t.prompt.token_ids) + t.segments) for t in trajectories]
        chosen = logits[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
        return chosen, pad_sequence(segments, batch_first=True)[:, 1:] > 0


async def measure(name: str, folder: Path, repeats: int) -> float:
    rng = random.Random(0)
    if name == "tiny":
        tiny_taco.build(folder, seed=0)
        config, problems = tiny_taco.EPISODE, zoom.problems(16, "probe cost")
        thought, codes = (
            "Red is top left. The letters are tiny.",
            [f"zoom({n % 2},{n // 2 % 2})" for n in range(ROLLOUTS)],
        )
    else:
        train_smolvlm.save_base(folder)
        config = EpisodeConfig(**{key.removeprefix("taco."): size for key, size in train_smolvlm.SHOWN.items()})  # type: ignore[arg-type]
        problems = list(ProblemFiles(write_photo_questions(folder / "photos", 1, seed=0)))
        boxes = [(x, x, x + 256, x + 256) for x in rng.sample(range(256), ROLLOUTS)]  # no two crops alike
        thought, codes = "I need a better look.\n", [f"Image.open(image_path).crop({box}).show()" for box in boxes]
    turns = [f"<think>{thought}<code>\n```python\n{code}\n```\n</code>" for code in codes]

    seconds: dict[bool, list[float]] = {False: [], True: []}
    bench = Bench(folder, config, frozen_vision=name != "tiny")
    async with bench.runner:
        episodes = await bench.step(problems, turns, probes=True)  # also the warm-up
        for probes in [False, True] * repeats:
            started = time.perf_counter()
            await bench.step(problems, turns, probes)
            seconds[probes].append(time.perf_counter() - started)

    without, with_probes = median(seconds[False]), median(seconds[True])
    print(f"{name}: {len(episodes)} rollouts, {without:.1f} s without probes, {with_probes:.1f} s with: ", end="")
    print(f"{with_probes / without:.2f}×")
    for title, probes_taken in {"a1": [e.a1 for e in episodes], "a2": [e.a2 for e in episodes]}.items():
        counts = [(p.context_tokens or 0, p.cached_tokens or 0) for p in probes_taken if p]
        length, missed = fmean(n for n, _ in counts), fmean(n - cached for n, cached in counts)
        by_block = fmean(n - cached // VLLM_BLOCK * VLLM_BLOCK for n, cached in counts)
        print(f"  {title}: {missed:.1f} of {length:.0f} tokens not cached; {by_block:.1f} in blocks of {VLLM_BLOCK}")
    return with_probes / without


def main(repeats: Annotated[int, typer.Option(min=1)] = 3) -> None:
    ratios = {}
    for name in ("tiny", "SmolVLM"):
        with tempfile.TemporaryDirectory() as folder:
            ratios[name] = asyncio.run(measure(name, Path(folder), repeats))
    if ratios["SmolVLM"] > TARGET:
        raise SystemExit(f"SmolVLM misses the target of {TARGET}×.")


if __name__ == "__main__":
    typer.run(main)
