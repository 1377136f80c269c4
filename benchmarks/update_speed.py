# SPDX-License-Identifier: Apache-2.0
"""A step of ours against one of stock verl, in turns, on the CPU. The last line is JSON.

    python -m benchmarks.update_speed            # groups of 8, with a photo in a prompt of 2,000 tokens
    python -m benchmarks.update_speed --sweep    # how the update's ratio moves with the length of the responses

Stock verl runs in two ways: within the same token budget, and with one row in a micro-batch, which needs neither
padding nor a mask. Time and memory are both compared with the faster of the two.
"""

import asyncio
import io
import json
import math
import random
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import torch
import typer
from PIL import Image
from skimage import data as photos
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from benchmarks import trainer_step, update_engine
from benchmarks.probe_cost import ROLLOUTS, Actor, Bench
from benchmarks.update_engine import Row
from taco_reward.data.problem import Problem
from taco_reward.demo.tiny_model import TEXT_TEMPLATE, build_tiny_model
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import Sampling
from taco_reward.tokens.prompt import save_template
from taco_reward.tokens.vision import position_ids

TARGETS = {
    "trainer_step_ratio": 0.33,
    "sparse_update_ratio": 0.12,
    "update_ratio": 0.23,
    "memory_ratio": 1.0,
    "prompt_pixel_ratio": 0.15,
    "max_grad_diff": 1e-4,
}
SHARED, SAME_BUDGET, ONE_ROW = "shared prefix", "stock, same budget", "stock, one row at a time"
PROMPT_TOKENS, BUDGET = 2000, 5000
BUDGETS = {SHARED: BUDGET, SAME_BUDGET: BUDGET, ONE_ROW: None}
SWEEP_PROMPT_TOKENS, SWEEP_BUDGET = 400, 3200  # eight prompts' worth, as in our scripts at the paper's image size
SWEEP_SHARES = (0.15, 0.5, 1, 2, 4)  # a response's length, as a share of the prompt's
CODE = "<code>\n```python\nImage.open(image_path).crop({box}).show()\n```\n</code>"

# Qwen2.5's layout of calls and their results, with Qwen2.5-VL's images.
CHAT_TEMPLATE = TEXT_TEMPLATE.replace("{{ message.content }}", "{{ shown(message.content) }}").replace(
    "+ message.content }}", "+ shown(message.content) }}"
)
SHOWN = (
    "{% macro shown(content) %}{% if content is string %}{{ content }}{% else %}{% for part in content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}"
    "{% endfor %}{% endif %}{% endmacro %}"
)


def build(folder: Path, qwen3: bool) -> None:
    """A random model of 25M weights, with about the shares of attention, MLP, output layer and tower of the 7B."""
    corpus = [f"<think>Is the vessel at the left? {CODE}</think><answer>yes no</answer>"]
    tags = [f"<{slash}tool_{name}>" for name in ("call", "response") for slash in ("", "/")]
    build_tiny_model(folder, corpus, tags, qwen3=qwen3)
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
    processor.chat_template = processor.tokenizer.chat_template = SHOWN + CHAT_TEMPLATE
    processor.save_pretrained(folder)
    save_template("$question", folder)


def photo_side(model: Path, tokens: int) -> int:
    return round(tokens**0.5) * 2 * AutoConfig.from_pretrained(model).vision_config.patch_size


async def play(model: Path, prompt_tokens: int, lengths: list[int], angle: int = 0) -> list[Row]:
    """A group's rows, whose responses each crop the photo once. Of each length, about 120 are the call and the crop."""
    config, photo = EpisodeConfig(max_pixels=photo_side(model, prompt_tokens) ** 2, probes=False), io.BytesIO()
    Image.fromarray(photos.retina()).rotate(angle).save(photo, "JPEG")
    bench = Bench(model, config, frozen_vision=False)
    codec, actors = bench.codec, []
    for n, length in enumerate(lengths):
        thought = "".join(random.Random(n).choices("0123456789", k=max(0, length - 120)))  # a token each
        turn = f"<think>{thought}{CODE.format(box=(99 * n, 99 * n, 99 * n + 196, 99 * n + 196))}"
        actors.append(Actor(bench.policy, codec, turn, "yes"))
    prompt = codec.prompt(Problem("Is the vessel at the left?", "yes", [photo.getvalue()]))
    async with bench.runner:
        played = await asyncio.gather(*(bench.runner.run(actor, prompt, Sampling()) for actor in actors))

    rows, shared = [], bench.pixels(prompt.views)["pixel_values"]
    for n, (episode, trajectory) in enumerate(played):
        assert [call.images for call in episode.calls] == [1], episode
        whole, mask = trajectory.context(), (torch.tensor(trajectory.segments) != 0).long()
        media: dict[str, Any] = bench.pixels(whole.views)
        positions = position_ids(bench.model.model, whole.token_ids, codec.image_token_id, media["image_grid_thw"])
        media["pixel_values"] = shared, media["pixel_values"][len(shared) :].clone()  # as our queue delivers them
        ids = {"prompts": prompt.token_ids, "responses": trajectory.token_ids, "input_ids": whole.token_ids}
        row: Row = {name: torch.tensor(value) for name, value in ids.items()}
        row |= {"position_ids": positions, "response_mask": mask, "loss_mask": mask, "multi_modal_inputs": media}
        rows.append(row | {"advantages": mask * (1.0 if n % 2 else -1.0), "rollout_log_probs": -1.0 * mask})
    return rows


def saved(rows: list[Row], path: Path) -> Callable[[], list[Row]]:
    torch.save(rows, path)
    return partial(torch.load, path)


def start(model: Path, pools: dict[str, ProcessPoolExecutor]) -> None:
    """With an update on a small group. Our checks, which a run pays for once, also fall here."""
    rows = saved(asyncio.run(play(model, 16, [120, 130])), model / "small.pt")
    for name, pool in pools.items():
        pool.submit(update_engine.start, model, name == SHARED).result()
        pool.submit(update_engine.update, rows, BUDGET).result()


def token_ratio(rows: list[Row], budget: int = BUDGET) -> float:
    """The share of stock's tokens that a pass computes. Each micro-batch holds the prompt."""
    prompt, responses = len(rows[0]["prompts"]), sum(len(row["responses"]) for row in rows)
    micro_batches = math.ceil(len(rows) / ((budget - prompt) * len(rows) // responses))
    return (micro_batches * prompt + responses) / (len(rows) * prompt + responses)


def measure(model: Path, repeats: int, clock: str, with_ray: bool) -> dict[str, float]:
    lengths = [205 + 26 * n for n in range(ROLLOUTS)]
    rows, other = (asyncio.run(play(model, PROMPT_TOKENS, lengths, angle)) for angle in (0, 90))
    dense = saved(rows, model / "dense.pt")
    sparse = saved(rows + [row | {"advantages": 0 * row["advantages"]} for row in other], model / "sparse.pt")
    responses = [len(row["responses"]) for row in rows]
    print(f"A prompt of {len(rows[0]['prompts'])} tokens, and responses of {min(responses)} to {max(responses)}.")

    with update_engine.contenders(SHARED, SAME_BUDGET, ONE_ROW) as pools:
        start(model, pools)

        def in_turns(batch: Callable[[], list[Row]], names: list[str], times: int) -> dict[str, dict[str, Any]]:
            results: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
            for name in names * times:
                results[name].append(pools[name].submit(update_engine.update, batch, BUDGETS[name]).result())
            found = {name: each[-1] | {"time": median(r[clock] for r in each)} for name, each in results.items()}
            for name, result in found.items():
                print(f"All training passes, {name}: {result['time']:.1f} s, peak {result['peak_bytes'] >> 20} MB.")
            return found

        print("One group, with signal:")
        full = in_turns(dense, [SHARED, ONE_ROW], repeats) | in_turns(dense, [SAME_BUDGET], 1)
        stock = min(SAME_BUDGET, ONE_ROW, key=lambda name: full[name]["time"])
        print("Two groups, one without signal:")
        half = in_turns(sparse, [SHARED, stock], repeats)
        sent = pools[SHARED].submit(update_engine.queue_bytes, dense).result()
    print(f"Prompt pixels stored and sent: {sent[True] >> 20} MB, against {sent[False] >> 20} MB.")

    results = {
        "sparse_update_ratio": half[SHARED]["time"] / half[stock]["time"],
        "update_ratio": full[SHARED]["time"] / full[stock]["time"],
        "token_ratio": token_ratio(rows),
        "memory_ratio": full[SHARED]["peak_bytes"] / full[stock]["peak_bytes"],
        "prompt_pixel_ratio": sent[True] / sent[False],
        "max_grad_diff": max(gradient_gap(each[SHARED], each[stock]) for each in (full, half)),
    }
    if with_ray:
        side = photo_side(model, PROMPT_TOKENS)
        results["trainer_step_ratio"] = trainer_step.step_ratio(model, side, BUDGET, BUDGETS[stock], repeats)
    return results


def gradient_gap(ours: dict[str, Any], stock: dict[str, Any]) -> float:
    return float(abs(ours["gradient"] - stock["gradient"]).max() / abs(stock["gradient"]).max())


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
        "rollout_log_probs": -torch.rand(length),
        "multi_modal_inputs": {"pixel_values": media["pixel_values"][0], "image_grid_thw": grid},
    }


def sweep_lengths(model: Path, clock: str) -> dict[str, float]:
    (first,), ratios = asyncio.run(play(model, SWEEP_PROMPT_TOKENS, [120])), {}
    with update_engine.contenders(SHARED, ONE_ROW) as pools:
        start(model, pools)
        for share in SWEEP_SHARES:
            length = round(share * len(first["prompts"]))
            rows = [with_length(first, length + n - ROLLOUTS // 2) for n in range(ROLLOUTS)]
            file = saved(rows, model / "rows.pt")
            ours = pools[SHARED].submit(update_engine.update, file, SWEEP_BUDGET).result()[clock]
            ratios[str(share)] = ours / pools[ONE_ROW].submit(update_engine.update, file, None).result()[clock]
            print(f"A prompt of {len(first['prompts'])} tokens, and responses of {length}: ", end="")
            print(
                f"{ratios[str(share)]:.2f}, from a share of the tokens of {token_ratio(rows, SWEEP_BUDGET):.2f}.",
                flush=True,
            )
    return ratios


def main(
    repeats: Annotated[int, typer.Option(min=1)] = 2,
    sweep: bool = False,
    qwen3: Annotated[bool, typer.Option(help="Qwen3-VL, in place of Qwen2.5-VL.")] = False,
    ray: Annotated[bool, typer.Option(help="Also time whole steps of main_ppo.")] = True,
    cpu_time: Annotated[bool, typer.Option(help="For a busy machine. Also set OMP_NUM_THREADS=1.")] = False,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        build(model := Path(folder), qwen3)
        clock = "cpu_seconds" if cpu_time else "seconds"
        results = sweep_lengths(model, clock) if sweep else measure(model, repeats, clock, ray)
    missed = [f"{name} misses its target of {most}." for name, most in TARGETS.items() if results.get(name, 0) > most]
    print(*missed, json.dumps({name: float(f"{value:.3g}") for name, value in results.items()}), sep="\n")
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    typer.run(main)
