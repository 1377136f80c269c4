# SPDX-License-Identifier: Apache-2.0
"""64 `openai` clients against `taco-reward serve`, beside the same episodes played 64 at a time in this process.

MODEL is a model of the zoom task, such as runs/quickstart. Both sides play each round in turn.
No request may fail or get another answer than in process. Memory is the server's, with its sandbox, after each round:
its ratio is the peak of the last quarter of the rounds over that of the second quarter. The rounds alternate
between two sets of images, so the caches are full by then. soak.py tries images that never repeat.
"""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import openai
import psutil
import typer
from served import NAME, served

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.demo.tasks import zoom
from taco_reward.episode.policy import GREEDY
from taco_reward.policies.loading import PlayConfig, load_checkpoint
from taco_reward.utils.settings import parse_overrides

CLIENTS = 64
LEAST_THROUGHPUT, MOST_GROWTH = 0.8, 1.1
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


def megabytes(pid: int) -> float:
    total = 0
    for process in (server := psutil.Process(pid), *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 2**20


async def compare(model: str, url: str, pid: int, rounds: int, size: int) -> bool:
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
            reply = await client.chat.completions.create(model=NAME, messages=[{"role": "user", "content": parts}])
            message = reply.choices[0].message.model_dump()
            return message["content"], len(message["calls"])

        seconds, memory, differing, calls = {here: 0.0, there: 0.0}, [], 0, 0
        for number in range(-1, rounds):  # the first only warms up
            problems, answers = zoom.problems(size, f"load {number % 2}"), {}
            for side in (here, there)[:: 1 if number % 2 else -1]:
                took, answers[side] = await timed(side, problems)
                seconds[side] += took * (number >= 0)
            differing += sum(answers[here][n] != answers[there][n] for n in answers[here])
            calls += sum(count for _, count in answers[there].values())
            memory += [megabytes(pid)] * (number >= 0)

    quarter, requests = rounds // 4, (rounds + 1) * size
    early, late = max(memory[quarter : 2 * quarter]), max(memory[-quarter:])
    rates = [rounds * size / seconds[side] for side in (here, there)]
    print(f"{requests} requests from {CLIENTS} clients, with {calls} calls: none lost, {differing} with another answer")
    print(f"episodes a second: {rates[0]:.1f} in process, {rates[1]:.1f} served   ratio {rates[1] / rates[0]:.2f}")
    print(f"memory, MB: {early:.0f} -> {late:.0f}   ratio {late / early:.2f}")
    return not differing and rates[1] / rates[0] >= LEAST_THROUGHPUT and late / early <= MOST_GROWTH


def main(model: str, rounds: int = typer.Option(8, min=4), size: int = typer.Option(192, min=CLIENTS)) -> None:
    with served(model, *SETTINGS) as (url, pid):
        raise typer.Exit(not asyncio.run(compare(model, url, pid, rounds, size)))


if __name__ == "__main__":
    typer.run(main)
