# SPDX-License-Identifier: Apache-2.0
"""`make test-gpu`: our update against stock verl's in bfloat16, on one GPU. The last line is JSON.

It holds the gradients to stock's for both Qwens, and times both paths at the 7B model's width. The models are random,
and verl's training worker runs without Ray, vLLM or a network. Without a GPU it runs at a small size, and the times
then mean nothing.
"""

import json
import random
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import typer

from benchmarks import flash_stand_in, update_engine
from benchmarks.update_engine import Row

TARGET = 0.35
ROUNDING = 1.5  # our distance from float32's gradient may be this many times stock's
WIDE_ROUNDING = 0.05  # at full width, our distance from stock's
OURS, STOCK, EXACT = "ours", "stock", "float32"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

FSDP1, FSDP2 = ["actor.strategy=fsdp"], ["actor.strategy=fsdp2"]
LORA = ["model.lora_rank=8", "model.exclude_modules=.*visual.*"]
VARIANTS = {
    "Qwen2.5-VL, FSDP2": FSDP2,
    "Qwen2.5-VL, FSDP1": FSDP1,
    "Qwen2.5-VL, FSDP2, LoRA": FSDP2 + LORA,
    "Qwen3-VL, FSDP2": FSDP2,
    "Qwen3-VL, FSDP1, LoRA": FSDP1 + LORA,
}
IN_BFLOAT16 = ["actor.fsdp_config.mixed_precision.param_dtype=bf16", "model.enable_gradient_checkpointing=true"]
IN_FLOAT32 = ["actor.fsdp_config.mixed_precision.param_dtype=fp32", "actor.fsdp_config.use_torch_compile=false"]
IN_FLOAT32 += ["model.use_remove_padding=false", "model.override_config.attn_implementation=sdpa"]


@dataclass(frozen=True)
class Width:
    heads: int
    shared_heads: int
    head_width: int
    mlp: int
    layers: int
    vocabulary: int
    tower_heads: int  # each 80 wide
    tower_layers: int


@dataclass(frozen=True)
class Load:
    """Groups of 8. Each length is drawn anew, around these."""

    groups: int
    image_side: int  # in tokens
    response: int
    budget: int
    silent_share: float = 0.0  # of the groups, which have no advantage
    gated: bool = False  # some rows' advantages end before their crop, and the last group has a video


# A seventh of Qwen2.5-VL-7B's layers, tower and vocabulary, so that each keeps its share of the work.
WIDE, NARROW = Width(28, 4, 128, 18944, 4, 21760, 16, 5), Width(14, 2, 128, 2048, 2, 4096, 4, 2)
TINY = Width(4, 2, 32, 128, 2, 512, 1, 2)
# What one of eight GPUs gets of 128 × 8 rollouts: prompts of 2,200 tokens and responses of 1,000.
STEP, CHECKED, SMALL = Load(16, 46, 1000, 16384), Load(4, 16, 200, 2048, 0.25, True), Load(2, 4, 24, 400)


def build(folder: Path, width: Width, qwen3: bool) -> None:
    from transformers import AutoConfig, AutoModelForImageTextToText

    from taco_reward.demo.tiny_model import build_tiny_model

    build_tiny_model(folder, ["a b c"], qwen3=qwen3)
    config, hidden = AutoConfig.from_pretrained(folder), width.heads * width.head_width
    text, vision = config.text_config, config.vision_config
    text.update({"hidden_size": hidden, "intermediate_size": width.mlp, "num_hidden_layers": width.layers})
    text.update({"num_attention_heads": width.heads, "num_key_value_heads": width.shared_heads})
    text.update({"vocab_size": width.vocabulary, "initializer_range": hidden**-0.5})
    text.update({"head_dim": width.head_width} if qwen3 else {"layer_types": ["full_attention"] * width.layers})
    text.rope_parameters["mrope_section"] = [width.head_width * n // 16 for n in (2, 3, 3)]
    vision.update({"hidden_size": 80 * width.tower_heads, "intermediate_size": 3420 * width.tower_heads // 16})
    vision.update({"num_heads": width.tower_heads, "depth": width.tower_layers, "out_hidden_size": hidden})
    vision.update({"initializer_range": vision.hidden_size**-0.5})
    torch.manual_seed(0)
    with torch.device(DEVICE):
        AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def draw_rows(model: Path, load: Load, seed: int) -> list[Row]:
    """Half of the responses hold a crop. Pixels are in the two parts in which our queue keeps them."""
    from verl.utils.tokenizer import hf_processor

    processor, dice = hf_processor(str(model)), random.Random(seed)
    config = processor.config
    torch.manual_seed(seed)

    def words(about: int) -> list[int]:
        return [dice.randrange(20, 250) for _ in range(dice.randint(about // 2, about * 3 // 2))]

    def visual(side: int, frames: int = 1) -> tuple[list[int], torch.Tensor, list[int]]:
        rows, columns = (dice.randint(side - side // 8, side + side // 8) for _ in range(2))
        pad = config.video_token_id if frames > 1 else config.image_token_id
        runs = frames if config.model_type == "qwen3_vl" else 1
        ids = [config.vision_start_token_id, *[pad] * (frames * rows * columns // runs), config.vision_end_token_id]
        pixels = torch.randn(frames * rows * columns * 4, 6 * config.vision_config.patch_size**2)
        return ids * runs, pixels, [frames, 2 * rows, 2 * columns]

    rows = []
    for group in range(load.groups):
        is_video = load.gated and group == load.groups - 1
        shown, pixels, grid = visual(load.image_side, frames=2 if is_video else 1)
        prompt = words(load.image_side) + shown + words(load.image_side)
        for number in range(8):
            crop_ids: list[int] = []
            crop, grids = pixels[:0], [grid]
            if number % 2 and not is_video:
                crop_ids, crop, crop_grid = visual(max(1, load.image_side // 3))
                grids.append(crop_grid)
            thought, ending = words(load.response * 7 // 16), words(load.response * 7 // 16)
            mask = torch.tensor([1] * len(thought) + [0] * len(crop_ids) + [1] * len(ending))
            advantages = mask * dice.gauss(0, 1) * (group >= load.silent_share * load.groups)
            if load.gated and number < 3:
                advantages[len(thought) :] = 0
            ids = torch.tensor(prompt + thought + crop_ids + ending)
            kinds = (ids == config.image_token_id) + 2 * (ids == config.video_token_id)
            media: dict[str, Any] = {"video_grid_thw" if is_video else "image_grid_thw": torch.tensor(grids)}
            spatial, _ = processor.get_rope_index(ids[None], mm_token_type_ids=kinds[None], **media)
            media["pixel_values_videos" if is_video else "pixel_values"] = pixels, crop
            row = {"prompts": ids[: len(prompt)], "responses": ids[len(prompt) :], "input_ids": ids}
            row |= {"position_ids": torch.cat([torch.arange(len(ids))[None], spatial[:, 0]]), "advantages": advantages}
            row |= {"response_mask": mask, "loss_mask": mask, "rollout_log_probs": -torch.rand(len(mask))}
            rows.append(row | {"multi_modal_inputs": media})
    return rows


def distance(found: dict[str, Any], expected: dict[str, Any]) -> float:
    return float(np.linalg.norm(found["gradient"] - expected["gradient"]) / np.linalg.norm(expected["gradient"]))


def check_gradients(folder: Path, pools: dict[str, Any]) -> float:
    """The worst of our distances from float32's gradient, as a multiple of stock's."""
    width, load = (NARROW, CHECKED) if DEVICE == "cuda" else (TINY, replace(SMALL, groups=3, gated=True))
    ratios = []
    for name, settings in VARIANTS.items():
        model = folder / name.split(",")[0]
        if not model.exists():
            pools[EXACT].submit(build, model, width, qwen3="Qwen3" in name).result()
        started, updates = [], {}
        for contender, pool in pools.items():
            precision, budget = (IN_FLOAT32, None) if contender == EXACT else (IN_BFLOAT16, load.budget)
            started.append(pool.submit(update_engine.start, model, contender == OURS, DEVICE, settings + precision))
            updates[contender] = pool.submit(update_engine.update, partial(draw_rows, model, load, 0), budget)
        for work in started:
            work.result()
        ours, stock = (distance(updates[each].result(), updates[EXACT].result()) for each in (OURS, STOCK))
        print(f"{name}: the gradient is {ours:.4f} from float32's, and stock's is {stock:.4f}.", flush=True)
        ratios.append(ours / stock)
    return float(np.max(ratios))


def time_updates(folder: Path, pools: dict[str, Any], repeats: int) -> dict[str, float]:
    (width, load), model = (WIDE, STEP) if DEVICE == "cuda" else (TINY, SMALL), folder / "timed"
    pools[OURS].submit(build, model, width, qwen3=False).result()
    settings = FSDP2 + IN_BFLOAT16
    for work in [pools[name].submit(update_engine.start, model, name == OURS, DEVICE, settings) for name in pools]:
        work.result()
    runs = {
        "ours": (OURS, load, load.budget),
        "ours, half of the groups without signal": (OURS, replace(load, silent_share=0.5), load.budget),
        "stock, same budget": (STOCK, load, load.budget),
        "stock, one row at a time": (STOCK, load, None),
    }
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in runs}
    for seed in range(repeats + 1):  # the first is small: it compiles kernels, and holds our checks
        for name, (contender, size, budget) in runs.items():
            rows = partial(draw_rows, model, size if seed else replace(size, groups=2), seed)
            results[name].append(pools[contender].submit(update_engine.update, rows, budget).result())
    seconds = {name: median(result["seconds"] for result in found[1:]) for name, found in results.items()}
    peaks = {name: max(result["peak_bytes"] for result in found[1:]) for name, found in results.items()}
    for name, found in results.items():
        times = ", ".join(f"{result['seconds']:.2f}" for result in found[1:])
        print(f"{name}: {times} s, peak {peaks[name] / 2**30:.1f} GiB.")
    ours, sparse, *stocks = runs
    stock = min(stocks, key=seconds.__getitem__)
    return {
        "update_ratio": seconds[ours] / seconds[stock],
        "sparse_update_ratio": seconds[sparse] / seconds[stock],
        "memory_ratio": peaks[ours] / peaks[stock],
        "gradient_distance": distance(results[ours][-1], results[stock][-1]),
    }


def main(repeats: int = typer.Option(1, min=1), gradients: bool = True) -> None:
    with tempfile.TemporaryDirectory() as scratch, update_engine.contenders(OURS, STOCK, EXACT) as pools:
        folder, results = Path(scratch), {}
        print(torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU, so this is a small run on the CPU.")
        if DEVICE == "cuda" and find_spec("flash_attn") is None:
            print("flash-attn is not installed, so stock verl gets torch's build of its kernels.")
            flash_stand_in.install(folder / "packages")
        if gradients:
            results["rounding_ratio"] = check_gradients(folder, pools)
        pools.pop(EXACT).shutdown()
        results |= time_updates(folder, pools, repeats)
    limits = {"rounding_ratio": ROUNDING, "gradient_distance": WIDE_ROUNDING}
    if DEVICE == "cuda":
        limits["update_ratio"] = TARGET
    missed = [f"{name} exceeds {most}." for name, most in limits.items() if not results.get(name, 0) <= most]
    print(*missed, json.dumps({name: float(f"{value:.3g}") for name, value in results.items()}), sep="\n")
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    typer.run(main)
