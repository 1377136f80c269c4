# SPDX-License-Identifier: Apache-2.0
"""The size of a report on 100,000 long episodes, and its peak memory against a tenth of them."""

import random
from pathlib import Path

from PIL import Image

from benchmarks.harness import Figures, in_new_process, run, scratch
from taco_reward.episode.log import EpisodeLog, thumbnail
from taco_reward.episode.record import Call, Credit, Episode, Probe, Span
from taco_reward.report import write_report
from taco_reward.rewards.dapr import assemble_score

SIZE, PICTURED = 1000, 8


def write_log(folder: Path, steps: int, size: int) -> None:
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
        EpisodeLog(folder).write("train", step, episodes, dict.fromkeys(range(0, 8 * PICTURED, 8), [noise] * 4))


def page_mb(folder: Path) -> float:
    write_report([folder], folder / "report.html")
    return (folder / "report.html").stat().st_size / 1e6


def measure(steps: int = 100) -> Figures:
    runs = []
    for count in (steps // 10, steps):
        folder = scratch()
        write_log(folder, count, SIZE)
        runs.append(in_new_process(page_mb, folder))
    (_, small), (size, large) = runs
    return {"page_mb": size, "memory_mb": large, "memory_ratio": large / small}


if __name__ == "__main__":
    run(measure, at_most={"page_mb": 20, "memory_ratio": 1.5})
