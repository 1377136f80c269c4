# SPDX-License-Identifier: Apache-2.0
"""Runs a pipeline as the command does, less Ray, against a scripted server."""

import asyncio
import json
from dataclasses import dataclass

from taco_reward.curation.config import load_config
from taco_reward.curation.row_state import decide
from taco_reward.curation.run import Run
from taco_reward.curation.source import Source
from taco_reward.curation.worker import open_pipeline
from taco_reward.data.files import ProblemFiles
from tests.support import picture

ROLES = {"taco-sft": ("base", "judge"), "taco-rl": ("base", "judge"), "argos": ("teacher",)}


def served(pipeline, server):
    return [f"{role}.{key}" for role in ROLES[pipeline] for key in (f"url={server.url}", f"model={server.model}")]


def write_rows(folder, rows):
    """Each row has an `id`. It asks about a teal picture, unless it says otherwise."""
    (folder / "teal.png").write_bytes(picture((112, 112)))
    usual = {"image": "teal.png", "answer": "cat"}
    lines = (row if isinstance(row, str) else json.dumps({**usual, "question": f"{row['id']}?", **row}) for row in rows)
    (folder / "in.jsonl").write_text("\n".join(lines))
    return folder / "in.jsonl"


@dataclass
class Curated:
    run: Run

    @property
    def kept(self):
        if not self.run.funnel.kept:
            return {}
        labels = Source(self.run.out).labels
        return {labels(n)["id"]: problem for n, problem in enumerate(ProblemFiles(self.run.out))}

    @property
    def dropped(self):
        return {line["id"]: line for line in map(json.loads, self.run.dropped.read_text().splitlines())}

    @property
    def reasons(self):
        return {name: (line["stage"], line["reason"]) for name, line in self.dropped.items()}


def curate(pipeline, folder, rows, server, *settings):
    config = load_config(pipeline, "cpu", ["max_retries=0", *served(pipeline, server), *settings])
    run = Run(config, write_rows(folder, rows) if isinstance(rows, list) else rows, folder / "out.parquet")

    async def outcomes():
        stages, source = open_pipeline(config, run.job.cache), Source(run.job.source)
        try:
            return await asyncio.gather(*(decide(stages, config, source, n) for n in range(len(source))))
        finally:
            if hasattr(stages, "sandbox"):
                await stages.sandbox.close()

    run.write(asyncio.run(outcomes()))
    return Curated(run)


def taco_models(request):
    """A base model and a judge that go by words in the question. By default a row is hard and sound."""
    text = request.text
    if "tell a judge" in text:
        return "Yes" if "Rate this 5" in text or "must say yes" in text else "No"
    if "Rate the solution" in text:
        return "1" if "sloppy" in text else "5"
    if "Proposed answer" in text:
        return "Yes" if "say yes" in text or not ("stapler" in text or "mismatch" in text) else "No"
    if request.start:
        return "" if "mute" in text else " cat." if "whiskers" in request.start else ' "dog"'
    right, wrong, n = "<answer>cat</answer>", "<answer>dog</answer>", request.body["n"]
    replies = {
        "easy": [right] * n,
        "seven": [wrong] + [right] * (n - 1),
        "lucky": [right] + [wrong] * (n - 1),
        "bare": ["Cat."] * n,
        "rambling": ["It could be a dog, though it has whiskers and"] * n,
        "mute": [""] * n,
        "half-mute": [right, ""] * (n // 2),
    }
    return replies.get(text.partition("?")[0], [wrong] * n)
