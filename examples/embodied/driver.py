# SPDX-License-Identifier: Apache-2.0
"""The closed loop: Gymnasium episodes whose policy is `taco-reward serve`, asked through the `openai` client."""

import asyncio
import base64
import subprocess
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from openai import AsyncOpenAI
from PIL.Image import Image

from examples.embodied.world import World, spell
from taco_reward.errors import TacoError
from taco_reward.verifier.teachers.protocols import Mask

TACO_REWARD = Path(sysconfig.get_path("scripts"), "taco-reward")


@dataclass(frozen=True)
class Decision:
    view: Image
    answer: str
    points: list[dict[str, Any]]  # each with `label`, `x` and `y`


@dataclass
class Played:
    question: str
    masks: dict[str, Mask]  # of the first view, which is the same for every policy
    decisions: list[Decision] = field(default_factory=list)
    success: bool = False

    def hits(self) -> Iterator[bool]:
        """For each object to cite in the first view, whether it is cited, and only with points on its mask."""
        for label, mask in self.masks.items():
            cited = [(int(at["x"]), int(at["y"])) for at in self.decisions[0].points if at["label"] == label]
            height, width = mask.shape
            yield bool(cited) and all(0 <= x < width and 0 <= y < height and mask[y, x] for x, y in cited)


@contextmanager
def serving(model: Path) -> Iterator[str]:
    """Yields the server's URL."""
    command = [str(TACO_REWARD), "serve", str(model), "--name", "policy", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            urls = (line.split()[-1] for line in server.stdout if line.startswith("Serving"))
            url = next(urls, None)
            if url is None:
                raise TacoError(f"`taco-reward serve {model}` ended before it served. Its message is above.")
            yield url
        finally:
            server.terminate()


async def ask(client: AsyncOpenAI, world: World, seed: int) -> Decision:
    view, png = world.view(), BytesIO()
    view.save(png, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    content: Any = [{"type": "text", "text": world.question}, {"type": "image_url", "image_url": {"url": url}}]
    reply = await client.chat.completions.create(
        model="policy", messages=[{"role": "user", "content": content}], temperature=1, seed=seed
    )
    message: Any = reply.choices[0].message
    return Decision(view, message.content, message.points)


async def drive(url: str, worlds: Sequence[World], seeds: range) -> list[Played]:
    """One episode for each seed. The worlds play at once, so that the server can batch their requests."""
    waiting = iter(seeds)
    played: dict[int, Played] = {}

    async def play(world: World) -> None:
        for seed in waiting:
            world.reset(seed=seed)
            episode, rng, is_over = Played(world.question, world.masks()), Random(seed), False
            while not is_over:
                episode.decisions.append(await ask(client, world, rng.getrandbits(32)))
                _, _, terminated, truncated, info = world.step(episode.decisions[-1].answer)
                episode.success, is_over = bool(info["success"]), terminated or truncated
            played[seed] = episode

    async with AsyncOpenAI(base_url=url, api_key="unused") as client:
        await asyncio.gather(*map(play, worlds))
    return [played[seed] for seed in seeds]


def rates(episodes: Sequence[Played]) -> dict[str, float | None]:
    hits = [hit for episode in episodes for hit in episode.hits()]
    return {
        "success": fmean(episode.success for episode in episodes),
        "grounding": fmean(hits) if hits else None,
        "decisions": fmean(len(episode.decisions) for episode in episodes),
    }


def succeeds_at_random(world: World, seed: int) -> bool:
    world.reset(seed=seed)
    rng = Random(seed)
    while True:
        _, _, terminated, truncated, info = world.step(spell(world.random(rng)))
        if terminated or truncated:
            return bool(info["success"])
