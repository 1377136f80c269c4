# SPDX-License-Identifier: Apache-2.0
"""Memory and CPU time of one rank's data in the cold start, at 1x and 10x the rows. Exits 1 on a missed target.

The trainer is the real one, with a tiny model, Qwen2.5-VL-7B's pixel limits and verl's 8 loader workers. It checks the
rows twice, as a start and a resume do, and then loads an epoch without training. The last line is JSON.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image
from skimage import data

DEFAULT_BATCH = 128  # of all eight ranks together
MAX_SHARED_GB, MAX_MEMORY_RATIO, MAX_RESUME_RATIO = 10, 1.2, 0.1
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


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def load(folder: Path, file: Path, batch: int) -> dict[str, float]:
    """Runs in a process of its own."""
    from hydra import compose, initialize_config_module

    from taco_reward.backend import cpu

    cpu.activate(workers=1)
    from torch import distributed

    from recipe.taco.recipe import Taco
    from taco_reward.backend.checkpoints import follow_checkpoint
    from taco_reward.backend.sft.trainer import ColdStartTrainer

    seconds = []

    class Timed(ColdStartTrainer):
        def _build_dataset(self) -> None:
            for _ in ("start", "resume"):
                start = cpu_seconds()
                super()._build_dataset()
                seconds.append(cpu_seconds() - start)

    os.environ.update(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    distributed.init_process_group("gloo", f"file://{file}.group", rank=0, world_size=1)
    settings = [f"model.path={folder}/model", f"data.train_files={file}", f"trainer.default_local_dir={file}.run"]
    with initialize_config_module("recipe.taco.config", version_base=None):
        config = compose("taco_sft", ["backend=cpu", "data.num_workers=8", f"data.train_batch_size={batch}", *settings])
    follow_checkpoint(Taco(config))
    trainer = Timed(Taco(config))

    me, used_before = psutil.Process(), shutil.disk_usage("/dev/shm").used
    peak, done = {"shared_mb": 0.0, "memory_mb": 0.0}, threading.Event()

    def watch() -> float:
        """Returns its own CPU time."""
        while not done.wait(1):
            with suppress(psutil.Error):  # a worker has just ended
                shared = (shutil.disk_usage("/dev/shm").used - used_before) / 1e6
                own = sum(process.memory_full_info().pss for process in [me, *me.children()]) / 1e6
                peak.update(shared_mb=max(peak["shared_mb"], shared), memory_mb=max(peak["memory_mb"], own + shared))
        return time.thread_time()

    watching = ThreadPoolExecutor(1).submit(watch)
    start, own_start = cpu_seconds(), time.process_time()
    try:
        for step, _ in enumerate(trainer.train_dataloader):
            if step == 0:
                time.sleep(5 * batch)  # a GPU's step is slower than the workers, so their queues fill
    finally:
        done.set()
    start, own_start = start + watching.result(), own_start + watching.result()
    seconds += [cpu_seconds() - start, time.process_time() - own_start]
    names = ("check_ms", "resume_ms", "load_ms", "load_in_trainer_ms")
    return peak | {name: 1000 * value / len(trainer.train_dataset) for name, value in zip(names, seconds, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=2, help="rows of one rank's batch; 16 at 7B")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--load", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.load:
        return print(json.dumps(load(args.load.parent, args.load, args.batch)))
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        rows = write_inputs(Path(folder))
        for scale in args.scales:
            count, file = 20 * args.batch * scale, Path(folder, f"x{scale}.jsonl")  # 17 batches fill the queues
            lines = (json.dumps(rows[n % len(rows)] | {"question": f"What is {scale}.{n}?"}) for n in range(count))
            file.write_text("\n".join(lines))
            command = [sys.executable, __file__, f"--batch={args.batch}", f"--load={file}"]
            printed = subprocess.check_output(command, text=True, env=os.environ | {"HF_ASSETS_CACHE": folder})
            runs.append(json.loads(printed.splitlines()[-1]))
            print(f"{count} rows, times for each:", {name: round(value, 1) for name, value in runs[-1].items()})
    result = {
        "shared_gb_at_7b": max(run["shared_mb"] for run in runs) * DEFAULT_BATCH / args.batch / 1000,
        "memory_ratio": runs[-1]["memory_mb"] / runs[0]["memory_mb"],
        "resume_ratio": runs[-1]["resume_ms"] / runs[-1]["check_ms"],
    }
    print(json.dumps({name: round(value, 3) for name, value in result.items()}))
    targets = (MAX_SHARED_GB, MAX_MEMORY_RATIO, MAX_RESUME_RATIO)
    sys.exit(any(value > target for value, target in zip(result.values(), targets, strict=True)))


if __name__ == "__main__":
    main()
