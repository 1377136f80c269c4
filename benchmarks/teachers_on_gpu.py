# SPDX-License-Identifier: Apache-2.0
"""Time and memory of the full-size vision teachers on a GPU. Weights are random, so it says nothing of accuracy."""

import asyncio
import gc
import itertools
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
import transformers
from PIL import Image
from random_teachers import save_dino, save_owl, save_sam
from skimage import data

from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.dino import Dino
from taco_reward.verifier.teachers.owl import Owl
from taco_reward.verifier.teachers.protocols import Box, Picture
from taco_reward.verifier.teachers.runner import Runner
from taco_reward.verifier.teachers.segmentation import SamSegmenter

LABELS = "helmet flag astronaut face woman shuttle suit patch rocket sleeve person hair badge collar visor".split()
BOXES = [Box(n / 40, n / 50, 0.5 + n / 40, 0.6 + n / 50) for n in range(len(LABELS))]
LOADS = {"one rollout": (1, 3), "a group": (1, len(LABELS)), "32 groups": (32, len(LABELS))}  # pictures, queries each
_PHOTO, _KEYS = Image.fromarray(data.coffee()).resize((1536, 1024)), itertools.count()


async def seconds(runner: Runner, pictures: int, queries: list) -> float:
    fresh = [Picture(str(next(_KEYS)), _PHOTO) for _ in range(pictures)]
    start = time.perf_counter()
    await asyncio.gather(*(runner.ask(picture, query) for picture in fresh for query in queries))
    return time.perf_counter() - start


async def measure(name: str, runner: Runner, queries: list) -> None:
    await seconds(runner, 1, queries)  # loads the model
    for load, (pictures, count) in LOADS.items():
        torch.cuda.reset_peak_memory_stats()
        taken = median([await seconds(runner, pictures, queries[:count]) for _ in range(5 if pictures == 1 else 1)])
        print(f"{name}, {load}: {taken:.3f} s, peak {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")


async def main(folder: Path) -> None:
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "transformers", transformers.__version__)
    for name, save in [("Grounding DINO base", save_dino), ("OWL-ViT B/32", save_owl), ("SAM-2.1 large", save_sam)]:
        model = save(folder / name, full=True)
        config = VerifierConfig.model_validate({"teachers": {"detector": model, "segmenter": model}}).teachers
        if save is save_sam:
            await measure(name, SamSegmenter(config).runner, BOXES)
        else:
            await measure(name, Runner(config, "detector", {"grounding-dino": Dino, "owlvit": Owl}), LABELS)
        gc.collect()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
