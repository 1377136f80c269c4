# SPDX-License-Identifier: Apache-2.0
"""The size of a report on 100,000 long episodes, and its peak memory against a tenth of them. Exits 1 on a miss."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from taco_reward.episode.log import EpisodeLog, thumbnail
from taco_reward.episode.record import Call, Credit, Episode, Probe, Span
from taco_reward.rewards.dapr import assemble_score

STEPS, SIZE, PICTURED = 100, 1000, 8
MAX_BYTES, MAX_MEMORY_RATIO = 20_000_000, 1.5
CHILD = """
import pathlib, re, sys, time
from taco_reward.report import write_report
start, run = time.perf_counter(), pathlib.Path(sys.argv[1])
write_report([run], run / "report.html")
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_log(run: Path, steps: int, size: int) -> None:
    """The hard case: text that grows when escaped, and images of noise."""
    text = "Is <this> the \"sign\", or 'that' & 那个? " * 100
    segments = [(1, text), (2, text[:600]), (0, ""), (3, text)]
    spans = [Span(segment=kind, tokens=900, text=part, credit=Credit(accuracy=1)) for kind, part in segments]  # type: ignore[arg-type]
    probe, kinds = Probe(text="B", truncated=False), []
    for a1, a2 in ((-1, 1), (1, -1), (1, 1), (-1, -1)):
        episode = Episode(
            question=text[:400],
            truth="B",
            choices=None,
            data_source="made",
            category=None,
            index=0,
            spans=spans,
            calls=[Call(code=text[:600], stdout=text[:1000], error=None, images=3, shown=True)],
            answer="B",
            well_formed=True,
            a1=probe,
            a2=probe,
        )
        kinds.append(episode.model_copy(update={"score": assemble_score(episode, a2, a1, a2)}))
    noise = thumbnail(Image.frombytes("RGB", (448, 448), random.Random(0).randbytes(3 * 448 * 448)))
    episodes = [kinds[row % 4].model_copy(update={"group": str(row // 8)}) for row in range(size)]
    for step in range(1, steps + 1):
        EpisodeLog(run).write("train", step, episodes, dict.fromkeys(range(0, 8 * PICTURED, 8), [noise] * 4))


def measure(steps: int) -> tuple[int, int]:
    with tempfile.TemporaryDirectory() as folder:
        write_log(run := Path(folder), steps, SIZE)
        log = sum(path.stat().st_size for path in run.rglob("*"))
        seconds, peak = subprocess.check_output([sys.executable, "-c", CHILD, folder], text=True).split()
        page = (run / "report.html").read_bytes()
    print(
        f"{steps * SIZE:,} episodes, {log / 1e6:,.0f} MB of log: a page of {len(page) / 1e6:.1f} MB with "
        f"{page.count(b'<article data')} episodes, in {float(seconds):.0f} s and {int(peak) >> 10} MB of memory"
    )
    return len(page), int(peak)


if __name__ == "__main__":
    (_, small), (size, large) = measure(STEPS // 10), measure(STEPS)
    print(f"memory at 10x: {large / small:.2f}x (target {MAX_MEMORY_RATIO}x); size target: {MAX_BYTES / 1e6:.0f} MB")
    sys.exit(size >= MAX_BYTES or large / small > MAX_MEMORY_RATIO)
