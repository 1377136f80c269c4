# SPDX-License-Identifier: Apache-2.0
"""Thousands of scripted episodes on distinct images: memory, descriptors, processes and scratch files must level off.

Each ratio is the peak in the last quarter of the run over the peak in its second quarter.
"""

import asyncio
import os
import tempfile
from pathlib import Path

import numpy as np
import psutil
import typer
from PIL import Image
from transformers import AutoProcessor

from benchmarks.harness import Figures, family_mb, growth, run, scratch
from taco_reward.data.problem import Problem
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.dialects.traces import encode_output
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Completion, Request, Sampling
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.vision import PixelInputs

WAVE = 50
WATCHED = ("memory", "descriptors", "processes", "scratch_entries")
CODES = (
    "Image.open(image_path).crop((0, 0, 300, 200)).save('crop.png'); print('crop.png')",
    "cv2.imwrite('/mnt/data/out/c.jpg', cv2.imread(image_path)[:200])",
    "open('notes.txt', 'w').write('x' * 100000); 1 / 0",
    "os._exit(3)",
)


class OneCall:
    def __init__(self, codec: Codec, code: str) -> None:
        self._codec, self._rest = codec, encode_output(codec, "").rest  # the `>` of a tag, if the model writes it
        self._turns = iter([f"<think>Look.<code>{code}</code>", f"{self._rest}So.</think>", "<answer>7</answer>"])

    async def generate(self, request: Request) -> Completion:
        text = f"{self._rest}7</answer>" if request.sampling == GREEDY else next(self._turns)
        return Completion(self._codec.text(text))


def usage(folder: Path) -> tuple[float, ...]:
    """In the order of `WATCHED`."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return family_mb(), sum(process.num_fds() for process in family), len(family), len(list(folder.rglob("*")))


async def soak(episodes: int = typer.Option(5000, min=4 * WAVE)) -> Figures:
    model, temporary = scratch(), scratch()
    build_tiny_model(model, ["How many?"])
    os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
    config, processor = EpisodeConfig(), AutoProcessor.from_pretrained(model)
    codec, pixels = Codec(processor, "$question", config), PixelInputs(processor)
    samples = []
    async with EpisodeRunner(codec, config, max_tokens=4096) as runner:

        async def play(number: int) -> None:
            noise = np.random.default_rng(number).integers(0, 256, (480, 640, 3), dtype=np.uint8)
            prompt = codec.prompt(Problem("How many?", "7", [Image.fromarray(noise)]))
            episode, trajectory = await runner.run(OneCall(codec, CODES[number % len(CODES)]), prompt, Sampling())
            pixels(trajectory.context().views)  # as a rollout worker does
            assert len(episode.calls) == 1 and (await Scorer(config).score(episode)).final == 1

        for start in range(0, episodes, WAVE):
            await asyncio.gather(*map(play, range(start, start + WAVE)))
            samples.append(usage(temporary))
    return dict(zip(WATCHED, map(growth, zip(*samples, strict=True)), strict=True))


if __name__ == "__main__":
    run(soak, at_most=dict.fromkeys(WATCHED, 1.1))
