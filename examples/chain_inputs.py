# SPDX-License-Identifier: Apache-2.0
"""What the two curation examples start from: data as people have it, and SmolVLM with small views.

    python -m examples.chain_inputs FOLDER

The photos are scikit-image's, and the answers about them are model-labelled. Some rows are bad on purpose.
"""

import csv
import json
import random
from dataclasses import replace
from pathlib import Path

import typer
from PIL import Image
from skimage import data

from examples.train_smolvlm import calling_code, direct_trace, trace_with
from taco_reward.data.files import ProblemFiles
from taco_reward.demo.smolvlm import save_base
from taco_reward.demo.stages import fresh_folder
from taco_reward.demo.tasks.photos import write_photo_questions
from taco_reward.errors import plain_errors

QUESTIONS = [
    ("astronaut", "What colour is the woman's suit?", "orange"),
    ("astronaut", "Is there a flag behind the woman?", "yes"),
    ("coffee", "What drink is in the cup?", "coffee"),
    ("coffee", "What lies on the saucer beside the cup?", "spoon"),
    ("chelsea", "What animal is this?", "cat"),
    ("rocket", "What stands between the towers?", "rocket"),
    ("camera", "What does the camera stand on?", "tripod"),
    ("camera", "What is the man looking through?", "camera"),
    ("chelsea", "What animal is shown?", "horse"),  # wrong
]
TRACES = 10


def write_questions(folder: Path) -> None:
    """A table of questions on photos, and JSON lines with one on a video."""
    photos = {name: Image.fromarray(getattr(data, name)()).convert("RGB") for name, _, _ in QUESTIONS}
    folder.mkdir()
    for name, photo in photos.items():
        photo.save(folder / f"{name}.png")
    with (folder / "photos.csv").open("w", newline="") as file:
        rows = [(f"{name}.png", question, answer) for name, question, answer in QUESTIONS]
        csv.writer(file).writerows([("Image", "Question", "Answer"), *rows])
    first, second = (photos[name].resize((450, 300)) for name in ("coffee", "chelsea"))
    first.save(folder / "clip.gif", save_all=True, append_images=[second], duration=2000)
    row = {"video": "clip.gif", "question": "What animal appears in the video?", "answer": "cat"}
    (folder / "video.jsonl").write_text(json.dumps(row) + "\n")


def write_traces(folder: Path) -> None:
    """Traces that crop or rotate. Their observations are made up, and curation replaces them with the real ones."""
    rng, made_up = random.Random(0), "The image has been processed."
    problems = list(ProblemFiles(write_photo_questions(folder, TRACES, seed=0)))
    responses = [trace_with(problem, calling_code(problem, rng), made_up) for problem in problems]
    responses[-3:] = [
        str(direct_trace(problems[-3]).response),
        trace_with(problems[-2], "Image.open(image_path).zoom(2).show()", made_up),  # the code fails
        trace_with(replace(problems[-1], truth="nothing"), calling_code(problems[-1], rng), made_up),  # wrong
    ]
    rows = (
        {"image": f"{problem.index}.jpg", "question": problem.question, "answer": problem.truth, "response": response}
        for problem, response in zip(problems, responses, strict=True)
    )
    (folder / "traces.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_inputs(folder: Path) -> None:
    with plain_errors():
        folder = fresh_folder(folder)
    write_questions(folder / "questions")
    write_traces(folder / "labels")
    save_base(folder / "base")


if __name__ == "__main__":
    typer.run(write_inputs)
