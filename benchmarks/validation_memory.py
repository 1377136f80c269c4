# SPDX-License-Identifier: Apache-2.0
"""Peak memory while verl validates, at default settings, on 1x and 10x the rows.

The model is tiny, and writes two tokens. Each row's photo would take 6 MB as a model's input.
"""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from PIL import Image
from skimage import data

from benchmarks.harness import Figures, family_mb, run, scratch
from taco_reward.backend.rl.preflight import VALIDATED_AT_ONCE
from taco_reward.demo.stages import overrides, run_stage
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.tokens.prompt import save_template


def peak_mb(folder: Path, rows: int) -> float:
    file = folder / f"{rows}.jsonl"
    lines = (json.dumps({"image": "photo.jpg", "question": f"What is {n}?", "answer": "B"}) for n in range(rows))
    file.write_text("\n".join(lines))
    settings = {"actor_rollout_ref.model.path": folder / "model", "data.train_files": file, "data.val_files": file}
    settings |= {"data.max_response_length": 2, "trainer.val_only": True}  # type: ignore[dict-item]
    arguments, peak = ["backend=cpu", *overrides(settings)], 0.0
    own = family_mb()
    stage = ThreadPoolExecutor(1).submit(
        run_stage, f"{rows} rows", "recipe.taco.main", arguments, folder / str(rows), 1
    )
    while wait([stage], timeout=2).not_done:
        peak = max(peak, family_mb() - own)
    assert stage.result()[0]["val-taco/rows_lost"] == 0
    return peak


def measure(scale: int = 10) -> Figures:
    folder = scratch()
    build_tiny_model(folder / "model", ["What is B?"])
    save_template("$question", folder / "model")
    Image.fromarray(data.astronaut()).save(folder / "photo.jpg")
    few, many = peak_mb(folder, VALIDATED_AT_ONCE), peak_mb(folder, scale * VALIDATED_AT_ONCE)
    return {"memory_mb": many, "memory_ratio": many / few}


if __name__ == "__main__":
    run(measure, at_most={"memory_ratio": 1.2})
