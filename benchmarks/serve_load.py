# SPDX-License-Identifier: Apache-2.0
"""64 `openai` clients against `taco-reward serve`, beside the same episodes played 64 at a time in this process.

MODEL is a model of the zoom task, such as runs/quickstart. Both sides play each round in turn.
No request may fail or get another answer than in process. Memory is the server's, with its sandbox, after each round.
The rounds alternate between two sets of images, so that the caches fill. soak.py tries images that never repeat.
"""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable, Sequence

import openai
import typer

from benchmarks.harness import SERVED_NAME, Figures, family_mb, growth, run, served
from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.demo.tasks import zoom
from taco_reward.episode.policy import GREEDY
from taco_reward.policies.loading import PlayConfig, load_checkpoint
from taco_reward.utils.settings import parse_overrides

CLIENTS = 64
SETTINGS = ("probes=false", "max_tokens=64")
Answer = tuple[str, int]  # with its number of calls


async def timed(ask: Callable[[Problem], Awaitable[Answer]], problems: Sequence[Problem]) -> tuple[float, dict]:
    """Each client sends its next question once it has an answer. A request that fails ends the benchmark."""
    answers, waiting, started = {}, iter(problems), time.perf_counter()

    async def client() -> None:
        for problem in waiting:
            answers[problem.index] = await ask(problem)

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return time.perf_counter() - started, answers


async def compare(model: str, url: str, pid: int, rounds: int, size: int) -> Figures:
    checkpoint = load_checkpoint(model, parse_overrides(PlayConfig, SETTINGS))
    client = openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0)
    async with checkpoint.runner() as runner, client:
        policy = await checkpoint.policy(runner.codec)

        async def here(problem: Problem) -> Answer:
            episode, _ = await runner.run(policy, await asyncio.to_thread(runner.prompt, problem), GREEDY)
            return episode.answer, len(episode.calls)

        async def there(problem: Problem) -> Answer:
            data = "data:image/png;base64," + base64.b64encode(image_bytes(problem.images[0])).decode()
            parts: list = [
                {"type": "image_url", "image_url": {"url": data}},
                {"type": "text", "text": problem.question},
            ]
            reply = await client.chat.completions.create(
                model=SERVED_NAME, messages=[{"role": "user", "content": parts}]
            )
            message = reply.choices[0].message.model_dump()
            return message["content"], len(message["calls"])

        for side in (there, here):  # warms up
            await timed(side, zoom.problems(size, "load 1"))
        seconds, memory, differing = {here: 0.0, there: 0.0}, [], 0
        for number in range(rounds):
            problems, answers = zoom.problems(size, f"load {number % 2}"), {}
            for side in (here, there) if number % 2 else (there, here):
                took, answers[side] = await timed(side, problems)
                seconds[side] += took
            differing += sum(answers[here][n] != answers[there][n] for n in answers[here])
            memory.append(family_mb(pid))
    return {"rate_ratio": seconds[here] / seconds[there], "differing": differing, "memory_growth": growth(memory)}


async def measure(model: str, rounds: int = typer.Option(8, min=4), size: int = 192) -> Figures:
    with served(model, *SETTINGS) as (url, pid):
        return await compare(model, url, pid, rounds, size)


if __name__ == "__main__":
    run(measure, at_most={"differing": 0, "memory_growth": 1.1}, at_least={"rate_ratio": 0.8})
