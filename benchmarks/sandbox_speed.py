# SPDX-License-Identifier: Apache-2.0
"""Times eight rollouts that crop and enlarge one 10-megapixel JPEG: sandbox, plain `exec` and a fresh subprocess."""

import contextlib
import io
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from skimage import data

from benchmarks.harness import Figures, run, scratch
from taco_reward.sandbox import Sandbox

ROLLOUTS = 8
TARGETS = {"over_exec": 0.5, "over_subprocess": 0.2}
CODE = """
from PIL import Image
crop = Image.open(image_path).crop(({left}, 900, {left} + 600, 1350))
crop.resize((1200, 900), Image.LANCZOS).save(output)
print(output)
"""


def snippet(rollout: int) -> str:
    return CODE.format(left=1000 + 100 * rollout)


def make_photo(path: Path) -> None:
    """A real photo at 3872x2592, with the sensor noise that enlarging it took away."""
    pixels = np.asarray(Image.fromarray(data.astronaut()).resize((3872, 2592), Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).integers(-4, 5, pixels.shape, dtype=np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(path, quality=90)


def in_sandbox(sandbox: Sandbox, photo: Path, rollout: int) -> Image.Image:
    with sandbox.session([photo]) as session:
        result = session.run("output = 'crop.png'" + snippet(rollout))
    if result.error:
        raise RuntimeError(result.error)
    return result.images[0]


def unguarded(way: str, photo: Path, rollout: int) -> Path:
    """The rivals are not charged for reading their PNG back; the sandbox is."""
    output = photo.with_name(f"{way}{rollout}.png")
    code = f"image_path, output = {str(photo)!r}, {str(output)!r}" + snippet(rollout)
    if way == "exec":
        with contextlib.redirect_stdout(io.StringIO()):
            exec(code, {})
    else:
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    return output


def time_group(sandbox: Sandbox, photo: Path) -> Figures:
    """One rollout at a time."""
    start = time.perf_counter()
    crops = [in_sandbox(sandbox, photo, rollout) for rollout in range(ROLLOUTS)]
    ours = time.perf_counter() - start
    figures = {"rollout_ms": 1000 * ours / ROLLOUTS}
    for way in ("exec", "subprocess"):
        start = time.perf_counter()
        files = [unguarded(way, photo, rollout) for rollout in range(ROLLOUTS)]
        figures[f"over_{way}"] = ours / (time.perf_counter() - start)
        if any(Image.open(file).tobytes() != crop.tobytes() for file, crop in zip(files, crops, strict=True)):
            raise RuntimeError(f"The sandbox's pixels differ from those of {way}.")
    return figures


def measure(repeats: int = 5, isolation: str = "auto") -> Figures:
    original = scratch() / "photo.jpg"
    make_photo(original)
    # A new file each time, so that every group pays for its decode. The ways interleave, so that load hits all.
    photos = [Path(shutil.copy(original, original.with_stem(str(n)))) for n in range(repeats)]
    with Sandbox(isolation=isolation) as sandbox:
        groups = [time_group(sandbox, photo) for photo in photos]
    return {name: median(group[name] for group in groups) for name in groups[0]}


if __name__ == "__main__":
    run(measure, at_most=TARGETS)
