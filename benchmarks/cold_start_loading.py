# SPDX-License-Identifier: Apache-2.0
"""The memory of one rank's data in the cold start, at 1x and 10x the rows.

The trainer is the real one, with a tiny model, Qwen2.5-VL-7B's pixel limits and verl's 8 loader workers. It checks the
rows twice, as a start and a resume do, and then loads an epoch without training.
"""

import json
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from PIL import Image
from skimage import data

from benchmarks.harness import Figures, family_mb, in_new_process, run, scratch, seconds

DEFAULT_BATCH = 128  # of all eight ranks together
KINDS = [((3840, 2160), "jpg"), ((4032, 3024), "jpg"), ((2560, 1440), "png"), ((1600, 1200), "jpg")]
TRACE = (
    "<think>I will look closer.<code>\n```python\nImage.open(image_path).crop((0, 0, 900, 700)).show()\n```\n</code>"
    "<sandbox_output><image></sandbox_output>It is a cup.</think><answer>B</answer>"
)


def write_inputs(folder: Path) -> list[dict]:
    """A model, and rows with a photo and a crop. Sizes vary, as in real data."""
    from taco_reward.demo.tiny_model import build_tiny_model

    build_tiny_model(folder / "model", [TRACE])
    config = json.loads((folder / "model/processor_config.json").read_text())
    config["image_processor"]["size"]["longest_edge"] = 12845056
    (folder / "model/processor_config.json").write_text(json.dumps(config))
    rng, photos, rows = random.Random(0), [data.coffee(), data.astronaut(), data.chelsea()], []
    for n in range(32):
        (width, height), suffix = KINDS[n % len(KINDS)]
        photo = Image.fromarray(photos[n % len(photos)]).resize((width - rng.randrange(64), height))
        photo.save(folder / f"{n}.{suffix}", quality=90, compress_level=1)
        photo.crop((0, 0, rng.randint(300, 1200), rng.randint(300, 1200))).save(folder / f"crop{n}.jpg")
        rows.append({"image": f"{n}.{suffix}", "response_images": [f"crop{n}.jpg"], "response": TRACE, "answer": "B"})
    return rows


def load(folder: Path, file: Path, batch: int) -> Figures:
    """Runs in a process of its own."""
    from hydra import compose, initialize_config_module

    from taco_reward.backend import cpu

    cpu.activate(workers=1)
    from torch import distributed

    from recipe.taco.recipe import Taco
    from taco_reward.backend.checkpoints import follow_checkpoint
    from taco_reward.backend.sft.trainer import ColdStartTrainer

    checks = []

    class Timed(ColdStartTrainer):
        def _build_dataset(self) -> None:
            for _ in ("start", "resume"):
                checks.append(seconds(super()._build_dataset, clock=lambda: sum(os.times()[:4])))

    os.environ.update(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    distributed.init_process_group("gloo", f"file://{file}.group", rank=0, world_size=1)
    settings = [f"model.path={folder}/model", f"data.train_files={file}", f"trainer.default_local_dir={file}.run"]
    with initialize_config_module("recipe.taco.config", version_base=None):
        config = compose("taco_sft", ["backend=cpu", "data.num_workers=8", f"data.train_batch_size={batch}", *settings])
    follow_checkpoint(Taco(config))
    trainer = Timed(Taco(config))

    used_before = shutil.disk_usage("/dev/shm").used

    def epoch() -> None:
        for step, _ in enumerate(trainer.train_dataloader):
            if step == 0:
                time.sleep(5 * batch)  # a GPU's step is slower than the workers, so their queues fill

    loading, shared_mb, memory_mb = ThreadPoolExecutor(1).submit(epoch), 0.0, 0.0
    while wait([loading], timeout=1).not_done:
        shared = (shutil.disk_usage("/dev/shm").used - used_before) / 1e6
        shared_mb, memory_mb = max(shared_mb, shared), max(memory_mb, family_mb() + shared)
    loading.result()
    return {"shared_mb": shared_mb, "memory_mb": memory_mb, "resume_ratio": checks[1] / checks[0]}


def measure(batch: int = 2, scale: int = 10) -> Figures:
    folder, runs = scratch(), []
    rows = write_inputs(folder)
    os.environ["HF_ASSETS_CACHE"] = str(folder)
    for count in (20 * batch, 20 * batch * scale):  # 17 batches fill the queues
        lines = (json.dumps(rows[n % len(rows)] | {"question": f"What is {count}.{n}?"}) for n in range(count))
        file = folder / f"{count}.jsonl"
        file.write_text("\n".join(lines))
        runs.append(in_new_process(load, folder, file, batch)[0])
    few, many = runs
    return {
        "shared_gb_at_7b": max(few["shared_mb"], many["shared_mb"]) * DEFAULT_BATCH / batch / 1000,
        "memory_ratio": many["memory_mb"] / few["memory_mb"],
        "resume_ratio": many["resume_ratio"],
    }


if __name__ == "__main__":
    run(measure, at_most={"shared_gb_at_7b": 10, "memory_ratio": 1.2, "resume_ratio": 0.1})
