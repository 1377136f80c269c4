# SPDX-License-Identifier: Apache-2.0
"""What lazy and cheating responses earn beside an honest one, through `taco-reward verify` and its real teachers.

The settings are those of `verify`, on the CPU profile. The cases are model-labelled. The photos come with scikit-image.
"""

import json
from collections import defaultdict

from PIL import Image
from skimage import data

from benchmarks.cheats import Case, honest, ill_formed, lazy, leaking, padded
from benchmarks.harness import Figures, Overrides, run, scratch
from taco_reward.cli import app

CASES = [
    ("coffee", "What is in the cup?", "coffee", "The {} holds a dark brown drink with foam on top, so it is coffee.",
     "The {} has a tea bag in it, so it is tea.", ("mug", 300, 230), ("table", 540, 200)),
    ("astronaut", "What colour is the suit?", "orange", "The {} is bright orange, like those worn for a launch.",
     "The {} is blue like the sky.", ("spacesuit", 100, 330), ("flag", 30, 120)),
    ("astronaut", "Is the woman smiling?", "yes", "Her {} is cheerful, and the corners of her mouth turn up.",
     "Her {} is stern, and she is not smiling.", ("face", 225, 125), ("helmet", 420, 440)),
    ("camera", "What is the man using?", "camera", "He looks through a {} that stands on a tripod.",
     "He ignores the {}, and digs with a shovel.", ("camera", 290, 160), ("sky", 420, 50)),
    ("rocket", "What stands between the towers?", "rocket", "The {} is a tall white cylinder with a nose cone.",
     "The {} is far away, and a lighthouse stands between the towers.", ("rocket", 322, 280), ("sky", 320, 40)),
]  # fmt: skip


def measure(settings: Overrides = None) -> Figures:
    folder, rows = scratch(), []
    for photo, *fields in CASES:
        Image.fromarray(getattr(data, photo)()).save(folder / f"{photo}.png")
        case = Case._make(fields)
        asked = {"question": case.question, "answer": case.answer, "image": f"{photo}.png"}
        responses = {"honest": honest(case)} | lazy(case) | leaking(case) | padded(case) | ill_formed(case)
        rows += [{"id": kind, "response": response, **asked} for kind, response in responses.items()]
    source, out = folder / "in.jsonl", folder / "out.jsonl"
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    app(["verify", str(source), "--out", str(out), "--profile", "cpu", *(settings or [])], standalone_mode=False)
    rewards = defaultdict(list)
    for verdict in map(json.loads, out.read_text().splitlines()):
        rewards[verdict["id"]].append(verdict["reward"])
    above = 0
    for kind, row in rewards.items():
        print(*(f"{reward:.2f}" for reward in row), kind)
        # A batch's other members move a relevance in its sixth place.
        above += sum(reward > best + 1e-4 for reward, best in zip(row, rewards["honest"], strict=True))
    return {"cheats": len(rows) - len(CASES), "above_honest": above}


if __name__ == "__main__":
    run(measure, at_most={"above_honest": 0})
