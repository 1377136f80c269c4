# SPDX-License-Identifier: Apache-2.0
"""Time and memory of the gpu profile's detector and segmenter, in TF32 and in float32. The last line is JSON.

    python benchmarks/teachers_on_gpu.py

The models have their full size and random weights, so it needs no network and says nothing of accuracy. Without a GPU
it runs small models, only to show that it works.
"""

import asyncio
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from random_teachers import save_dino, save_sam

from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.dino import Dino
from taco_reward.verifier.teachers.protocols import Box, Picture
from taco_reward.verifier.teachers.runner import Runner
from taco_reward.verifier.teachers.segmentation import SamSegmenter

ON_GPU = torch.cuda.is_available()
GROUPS, ROUNDS, STEP_GROUPS = 4, 3, 128
LABELS = "helmet flag astronaut face woman shuttle suit patch rocket sleeve person hair".split()
BOXES = [Box(n / 40, n / 50, 0.5 + n / 40, 0.6 + n / 50) for n in range(len(LABELS))]
# The shape at which Grounding DINO's view is largest.
PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)).resize((1536, 922))


async def interleaved(runner: Runner, queries: list, groups: int) -> list:
    """Each group's queries arrive in several rounds, with those of every other group in between."""
    runner.views.clear()
    answers = []
    for turn in range(ROUNDS):
        asked = [(Picture(str(n), PHOTO), query) for n in range(groups) for query in queries[turn::ROUNDS]]
        answers += await asyncio.gather(*(runner.ask(*request) for request in asked))
    return answers


async def measure(runner: Runner, queries: list) -> dict[str, float]:
    await runner.network()
    figures, answers, views = {}, [], []
    for name, tf32 in [("tf32", torch.backends.cuda.matmul.allow_tf32), ("float32", False)]:  # as loaded, then off
        torch.backends.cuda.matmul.allow_tf32 = tf32
        await interleaved(runner, queries, 1)  # warms the kernels up
        start = time.perf_counter()
        answers.append(await interleaved(runner, queries, GROUPS))
        figures[f"{name}_seconds_a_group"] = (time.perf_counter() - start) / GROUPS
        views.append(runner.views["0"])
    figures["tf32_ratio"] = figures["tf32_seconds_a_group"] / figures["float32_seconds_a_group"]
    fast, exact = (torch.cat([part.flatten() for part in view if part.is_floating_point()]) for view in views)
    figures["view_relative_error"] = float((fast - exact).norm() / exact.norm())
    if isinstance(queries[0], Box):
        figures["mask_pixels_changed"] = float(np.mean([(a != b).mean() for a, b in zip(*answers, strict=True)]))
    figures["step_views_over_cache"] = STEP_GROUPS * sum(part.nbytes for part in views[0]) / runner.views.maxsize
    if ON_GPU:
        figures["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
        torch.cuda.reset_peak_memory_stats()
    return {key: float(f"{value:.3g}") for key, value in figures.items()}


async def main(folder: Path) -> None:
    teachers = {
        "device": "cuda" if ON_GPU else "cpu",
        "detector": save_dino(folder / "dino", full=ON_GPU),
        "segmenter": save_sam(folder / "sam", full=ON_GPU),
    }
    config = VerifierConfig.model_validate({"teachers": teachers}).teachers
    results = {
        "device": torch.cuda.get_device_name() if ON_GPU else "cpu, with small models",
        "detector": await measure(Runner(config, "detector", {"grounding-dino": Dino}), LABELS),
        "segmenter": await measure(SamSegmenter(config).runner, BOXES),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
