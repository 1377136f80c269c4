# SPDX-License-Identifier: Apache-2.0
"""Peak memory while verl validates, at default settings, on 1x and 10x the rows. The last line is JSON.

The model is tiny, and writes two tokens. Each row's photo would take 6 MB as a model's input.
"""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image
from skimage import data

from taco_reward.backend.rl.preflight import VALIDATED_AT_ONCE
from taco_reward.demo.stages import overrides, run_stage
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.tokens.prompt import save_template

TARGET = 1.2


def used_bytes() -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # it has just ended
            total += process.memory_full_info().pss
    return total


def peak_bytes(folder: Path, rows: int) -> int:
    file = folder / f"{rows}.jsonl"
    lines = (json.dumps({"image": "photo.jpg", "question": f"What is {n}?", "answer": "B"}) for n in range(rows))
    file.write_text("\n".join(lines))
    settings = {"actor_rollout_ref.model.path": folder / "model", "data.train_files": file, "data.val_files": file}
    settings |= {"data.max_response_length": 2, "trainer.val_only": True}  # type: ignore[dict-item]
    arguments, peak = ["backend=cpu", *overrides(settings)], 0
    run = ThreadPoolExecutor(1).submit(run_stage, f"{rows} rows", "recipe.taco.main", arguments, folder / str(rows), 1)
    while wait([run], timeout=2).not_done:
        peak = max(peak, used_bytes())
    assert run.result()[0]["val-taco/rows_lost"] == 0
    print(f"{rows} rows: {peak / 1e9:.1f} GB.")
    return peak


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        build_tiny_model(folder / "model", ["What is B?"])
        save_template("$question", folder / "model")
        Image.fromarray(data.astronaut()).save(folder / "photo.jpg")
        few, many = (peak_bytes(folder, VALIDATED_AT_ONCE * scale) for scale in (1, 10))
    print(json.dumps({"memory_ratio": round(many / few, 3)}))
    raise SystemExit(many / few > TARGET)
