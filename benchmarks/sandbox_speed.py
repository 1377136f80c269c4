# SPDX-License-Identifier: Apache-2.0
"""Times eight rollouts that crop and enlarge one 10-megapixel JPEG: sandbox, plain `exec` and a fresh subprocess."""

import argparse
import contextlib
import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from taco_reward.sandbox import Sandbox

ROLLOUTS = 8
TARGETS = {"exec": 0.5, "subprocess": 0.2}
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


def time_group(sandbox: Sandbox, photo: Path) -> dict[str, float]:
    """Milliseconds a rollout for each way, one rollout at a time."""
    start = time.perf_counter()
    crops = [in_sandbox(sandbox, photo, rollout) for rollout in range(ROLLOUTS)]
    seconds = {"sandbox": time.perf_counter() - start}
    for way in TARGETS:
        start = time.perf_counter()
        files = [unguarded(way, photo, rollout) for rollout in range(ROLLOUTS)]
        seconds[way] = time.perf_counter() - start
        if any(Image.open(file).tobytes() != crop.tobytes() for file, crop in zip(files, crops, strict=True)):
            raise RuntimeError(f"The sandbox's pixels differ from those of {way}.")
    return {way: 1000 * total / ROLLOUTS for way, total in seconds.items()}


def time_tiny_session(sandbox: Sandbox) -> float:
    """Median milliseconds to open a session on a small image, crop it once and close."""
    image, seconds = Image.fromarray(data.astronaut()[:448, :448]), []
    for _ in range(80):
        start = time.perf_counter()
        with sandbox.session([image]) as session:
            session.run("Image.open(image_path).crop((0, 0, 112, 112)).show()")
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--isolation", default="auto")
    args = parser.parse_args()

    start = time.perf_counter()
    with Sandbox(isolation=args.isolation) as sandbox, tempfile.TemporaryDirectory() as folder:
        print(f"server start, once  {time.perf_counter() - start:6.1f} s")
        original = Path(folder, "photo.jpg")
        make_photo(original)
        # A new file each time, so that every group pays for its decode. The ways interleave, so that load hits all.
        photos = [Path(shutil.copy(original, Path(folder, f"{n}.jpg"))) for n in range(args.repeats)]
        groups = [time_group(sandbox, photo) for photo in photos]
        print(f"tiny session        {time_tiny_session(sandbox):6.1f} ms")
    for way in groups[0]:
        print(f"{way:19} {statistics.median(group[way] for group in groups):6.1f} ms a rollout")
    ratios = {way: statistics.median(group["sandbox"] / group[way] for group in groups) for way in TARGETS}
    for way, ratio in ratios.items():
        print(f"sandbox/{way:11} {ratio:6.2f} (target {TARGETS[way]})")
    sys.exit(any(ratio > TARGETS[way] for way, ratio in ratios.items()))


if __name__ == "__main__":
    main()
