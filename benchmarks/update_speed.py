# SPDX-License-Identifier: Apache-2.0
"""A step with the shared prefix against one of stock verl, in turns, on the CPU. The last line is JSON.

    python -m benchmarks.update_speed            # a group of 8, with a photo in a prompt of 2,000 tokens
    python -m benchmarks.update_speed --sweep    # how the ratio moves with the length of the responses

Stock verl runs in two ways: within the same token budget, and with one row in a micro-batch, which needs neither
padding nor a mask. Time is compared with the faster of the two, and memory with that of the same budget.
"""

import asyncio
import io
import json
import math
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import torch
import typer
from PIL import Image
from skimage import data as photos
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from benchmarks import update_engine
from benchmarks.probe_cost import ROLLOUTS, Actor, Bench
from benchmarks.update_engine import Row
from taco_reward.data.problem import Problem
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.evidence import Ogar
from taco_reward.episode.policy import Sampling
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.prompt import save_template
from taco_reward.tokens.vision import PixelInputs, position_ids

TARGETS = {
    "update_ratio": 0.45,
    "step_ratio": 0.70,
    "prompt_pixel_ratio": 0.15,
    "memory_ratio": 1.0,
    "max_grad_diff": 1e-4,
}
SHARED, SAME_BUDGET, ONE_ROW = "shared prefix", "stock, same budget", "stock, one row at a time"
PROMPT_TOKENS, BUDGET = 2000, 5000
SWEEP_PROMPT_TOKENS, SWEEP_BUDGET = 400, 3200  # eight prompts' worth, as in our scripts at the paper's image size
SWEEP_SHARES = (0.15, 0.5, 1, 2, 4)  # a response's length, as a share of the prompt's
CODE = "<code>\n```python\nImage.open(image_path).crop({box}).show()\n```\n</code>"


def build(folder: Path, qwen3: bool) -> None:
    """A random model of 25M weights, with about the shares of attention, MLP, output layer and tower of the 7B."""
    build_tiny_model(folder, [f"<think>Is the vessel at the left? {CODE}</think><answer>yes no</answer>"], qwen3=qwen3)
    config = AutoConfig.from_pretrained(folder)
    text, vision = config.text_config, config.vision_config
    text.update({"hidden_size": 512, "intermediate_size": 2688, "num_hidden_layers": 4, "vocab_size": 4096})
    text.update({"num_attention_heads": 8, "num_key_value_heads": 2, "initializer_range": 0.04})
    text.update({"head_dim": 64} if qwen3 else {"layer_types": ["full_attention"] * 4})
    text.rope_parameters["mrope_section"] = [8, 12, 12]
    vision.update({"hidden_size": 128, "intermediate_size": 384, "out_hidden_size": 512, "depth": 2 if qwen3 else 4})
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor = AutoProcessor.from_pretrained(folder)
    processor.image_processor.size.longest_edge = 1 << 24  # as in Qwen's files. The default would shrink the photo
    processor.save_pretrained(folder)
    save_template("$question", folder)


class Group:
    """Eight rollouts, which each crop the photo once. The model decodes for real, but is made to write a script."""

    def __init__(self, model: Path, prompt_tokens: int) -> None:
        side = round(prompt_tokens**0.5) * 2 * AutoConfig.from_pretrained(model).vision_config.patch_size
        self.bench, photo = Bench(model, EpisodeConfig(max_pixels=side**2), frozen_vision=False), io.BytesIO()
        Image.fromarray(photos.retina()).save(photo, "JPEG")
        self.problem = Problem("Is the vessel at the left?", "yes", [photo.getvalue()])

    async def play(self, lengths: list[int], probes: bool) -> list[Row]:
        """From the question to verl's rows. Of each length, the call, its crop and the ending take about 120."""
        bench, codec, actors = self.bench, self.bench.codec, []
        bench.runner.config = bench.runner.config.model_copy(update={"probes": probes})
        for n, length in enumerate(lengths):
            thought = "".join(random.Random(n).choices("0123456789", k=max(0, length - 120)))  # a token each
            turn = f"<think>{thought}{CODE.format(box=(99 * n, 99 * n, 99 * n + 196, 99 * n + 196))}"
            actors.append(Actor(bench.policy, codec, turn, "yes" if n % 2 else "no"))
        prompt, scorer = codec.prompt(self.problem), Scorer(bench.runner.config)
        played = await asyncio.gather(*(bench.runner.run(actor, prompt, Sampling()) for actor in actors))
        bench.policy.decoder.prefixes.clear()
        episodes = [episode for episode, _ in played]
        for episode in episodes:
            episode.score = await scorer.score(episode)
            assert [call.images for call in episode.calls] == [1] and bool(episode.a2) == probes, episode
        rewards = torch.tensor([episode.score.reward for episode in episodes if episode.score])
        if probes:
            advantages = torch.stack([*Ogar()(rewards, episodes, ["group"] * len(episodes)).values()]).sum(0)
        else:
            advantages = ((rewards - rewards.mean()) / rewards.std())[:, None].expand(-1, 2 * max(lengths) + 120)

        pixels, rows = PixelInputs(bench.policy.processor), []
        for (_, trajectory), advantage in zip(played, advantages, strict=True):
            whole, mask = trajectory.context(), (torch.tensor(trajectory.segments) != 0).long()
            media = pixels(whole.views)
            positions = position_ids(bench.model.model, whole.token_ids, codec.image_token_id, media["image_grid_thw"])
            ids = {"prompts": prompt.token_ids, "responses": trajectory.token_ids, "input_ids": whole.token_ids}
            row: Row = {name: torch.tensor(value) for name, value in ids.items()}
            row |= {"position_ids": positions, "response_mask": mask, "loss_mask": mask, "multi_modal_inputs": media}
            rows.append(row | {"advantages": advantage[: len(mask)].float() * mask})
        return rows


@contextmanager
def contenders(model: Path, names: list[str]) -> Iterator[dict[str, ProcessPoolExecutor]]:
    """A process for each, since verl's patches and ours last as long as one does, and for its peak memory."""
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in names}
        for started in [pool.submit(update_engine.start, model, name == SHARED) for name, pool in pools.items()]:
            started.result()
        yield pools


def saved(rows: list[Row], path: Path) -> Path:
    torch.save(rows, path)
    return path


def token_limit(rows: list[Row], budget: int = BUDGET) -> float:
    """The ratio that sharing would give if every token cost the same. Each micro-batch holds the prompt."""
    prompt, responses = len(rows[0]["prompts"]), sum(len(row["responses"]) for row in rows)
    micro_batches = math.ceil(len(rows) / ((budget - prompt) * len(rows) // responses))
    return (micro_batches * prompt + responses) / (len(rows) * prompt + responses)


async def warm_up(model: Path, pools: dict[str, ProcessPoolExecutor]) -> None:
    """On a small group. The check of the first micro-batch, which a run pays for once, also falls here."""
    group = Group(model, 16)
    async with group.bench.runner:
        rows = saved(await group.play([120, 130], probes=True), model / "small.pt")
    for pool in pools.values():
        pool.submit(update_engine.update, rows, BUDGET).result()


async def measure(model: Path, repeats: int, clock: str) -> dict[str, float]:
    group, lengths = Group(model, PROMPT_TOKENS), [205 + 26 * n for n in range(ROLLOUTS)]
    plays: dict[bool, list[float]] = {False: [], True: []}
    updates: dict[str, list[dict[str, Any]]] = {SHARED: [], SAME_BUDGET: [], ONE_ROW: []}
    now = time.perf_counter if clock == "seconds" else time.process_time
    with contenders(model, list(updates)) as pools:
        await warm_up(model, pools)
        async with group.bench.runner:
            await group.play([120, 130], probes=True)  # which starts the sandbox
            for repeat in range(repeats):
                for probes in (False, True):
                    started = now()
                    rows = await group.play(lengths, probes)
                    plays[probes].append(now() - started)
                file = saved(rows, model / "rows.pt")
                for name in [SHARED, ONE_ROW, *[SAME_BUDGET] * (repeat == 0)]:  # the slowest runs once
                    work = pools[name].submit(update_engine.update, file, None if name == ONE_ROW else BUDGET)
                    updates[name].append(work.result())
        sent = pools[SHARED].submit(update_engine.queue_bytes, file).result()

    seconds = {name: median(result[clock] for result in results) for name, results in updates.items()}
    last, stock = {name: results[-1] for name, results in updates.items()}, min(seconds[SAME_BUDGET], seconds[ONE_ROW])
    responses = [len(row["responses"]) for row in rows]
    print(f"A prompt of {len(rows[0]['prompts'])} tokens, and responses of {min(responses)} to {max(responses)}.")
    print(f"Rollouts and scoring: {median(plays[False]):.1f} s, or {median(plays[True]):.1f} s with probes and OGAR.")
    for name, result in last.items():
        print(f"Log-probabilities and update, {name}: {seconds[name]:.1f} s, peak {result['peak_bytes'] >> 20} MB.")
    print(f"Prompt pixels stored and sent: {sent[True] >> 20} MB, against {sent[False] >> 20} MB.")
    print(
        f"update_ratio: {seconds[SHARED] / stock:.3f}, where the token counts set a limit of {token_limit(rows):.3f}."
    )
    expected = last[SAME_BUDGET]["gradient"]
    return {
        "update_ratio": seconds[SHARED] / stock,
        "token_limit": token_limit(rows),
        "step_ratio": (median(plays[True]) + seconds[SHARED]) / (median(plays[False]) + stock),
        "prompt_pixel_ratio": sent[True] / sent[False],
        "memory_ratio": last[SHARED]["peak_bytes"] / last[SAME_BUDGET]["peak_bytes"],
        "max_grad_diff": float(abs(last[SHARED]["gradient"] - expected).max() / abs(expected).max()),
    }


def with_length(row: Row, length: int) -> Row:
    """The row's prompt, with a response of random text."""
    prompt, media = len(row["prompts"]), row["multi_modal_inputs"]
    responses, mask, grid = torch.randint(20, 250, (length,)), torch.ones(length).long(), media["image_grid_thw"][:1]
    positions = row["position_ids"][:, prompt - 1 : prompt] + torch.arange(1, length + 1)
    return row | {
        "responses": responses,
        "input_ids": torch.cat([row["prompts"], responses]),
        "position_ids": torch.cat([row["position_ids"][:, :prompt], positions], dim=1),
        "response_mask": mask,
        "loss_mask": mask,
        "advantages": torch.randn(length),
        "multi_modal_inputs": {"pixel_values": media["pixel_values"][: grid.prod()], "image_grid_thw": grid},
    }


async def sweep_lengths(model: Path, clock: str) -> dict[str, float]:
    group, ratios = Group(model, SWEEP_PROMPT_TOKENS), {}
    async with group.bench.runner:
        first, _ = await group.play([120, 130], probes=True)
    with contenders(model, [SHARED, ONE_ROW]) as pools:
        await warm_up(model, pools)
        for share in SWEEP_SHARES:
            length = round(share * len(first["prompts"]))
            rows = [with_length(first, length + n - ROLLOUTS // 2) for n in range(ROLLOUTS)]
            file = saved(rows, model / "rows.pt")
            ours = pools[SHARED].submit(update_engine.update, file, SWEEP_BUDGET).result()[clock]
            ratios[str(share)] = ours / pools[ONE_ROW].submit(update_engine.update, file, None).result()[clock]
            print(f"A prompt of {len(first['prompts'])} tokens, and responses of {length}: ", end="")
            print(
                f"{ratios[str(share)]:.2f}, where the token counts set {token_limit(rows, SWEEP_BUDGET):.2f}.",
                flush=True,
            )
    return ratios


def main(
    repeats: Annotated[int, typer.Option(min=1)] = 2,
    sweep: bool = False,
    qwen3: Annotated[bool, typer.Option(help="Qwen3-VL, in place of Qwen2.5-VL.")] = False,
    cpu_time: Annotated[bool, typer.Option(help="For a busy machine. Also set OMP_NUM_THREADS=1.")] = False,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        build(model := Path(folder), qwen3)
        clock = "cpu_seconds" if cpu_time else "seconds"
        results = asyncio.run(sweep_lengths(model, clock) if sweep else measure(model, repeats, clock))
    missed = [f"{name} misses its target of {most}." for name, most in TARGETS.items() if results.get(name, 0) > most]
    print(*missed, json.dumps({name: float(f"{value:.3g}") for name, value in results.items()}), sep="\n")
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    typer.run(main)
