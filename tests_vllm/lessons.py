# SPDX-License-Identifier: Apache-2.0
"""Questions about real photos, and the few responses to each that a tiny model learns by heart.

The model chooses among them at random, so a group's rewards differ, and a test knows what each response must earn.
"""

from dataclasses import replace

import numpy as np
from PIL import Image
from skimage import data

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.verifier.teachers.protocols import Box, Teachers
from tests.clips import write_clip
from tests.other_project import SYSTEM

CROP = (128, 64, 352, 288)
PIXELS = 128 * 128
VIEWS = {
    "taco": {"max_pixels": PIXELS, "max_crop_pixels": PIXELS},
    "argos": {"max_pixels": PIXELS, "max_frame_pixels": PIXELS, "video_frames": 2},
}
# A photo, a question, its options and its truth; then the answers without a call and after one.
# Qwen's tokenizer joins the ">" of <answer> to each of these answers but 7.
TOOL_USE = [
    ("astronaut", "What is held?", ["a flag", "a helmet"], "B", "A", "B"),
    ("chelsea", "Which animal?", ["a dog", "a cat"], "B", "B", "No"),
    ("coffee", "Cups, less four?", None, "-3", "7", "-3"),
]
# A photo, a question and its truth, which is also a thing in the photo; then a point on it, in thousandths.
POINTING = [("astronaut", "What is held?", "helmet", (820, 860)), ("coffee", "What is full?", "cup", (480, 150))]
BOXES = {"helmet": Box(0.54, 0.67, 0.99, 1.0), "cup": Box(0.28, 0.04, 0.69, 0.76)}


def photo(name):
    return Image.fromarray(getattr(data, name)())


def tool_use_traces():
    """Each trace, with the a1 and a2 that it must be given. Half of them call."""
    for name, question, choices, truth, before, after in TOOL_USE:
        problem = Problem(question, truth, [image_bytes(photo(name))], choices)
        call = f"<code>\n```python\nImage.open(image_path).crop({CROP}).show()\n```\n</code>"
        ending = f"I am sure, to 90%</think>\n<answer>{after}</answer>"
        yield replace(problem, response=f"<think>I look.</think>\n<answer>{before}</answer>"), ()
        response = f"<think>I look.{call}<sandbox_output><image></sandbox_output>{ending}"
        yield (
            replace(problem, response=response, response_images=[image_bytes(photo(name).crop(CROP))]),
            (before, after),
        )


def hermes_traces():
    """As `tool_use_traces`, for `tests.other_project`."""
    for name, question, choices, truth, before, after in TOOL_USE[::2]:
        small = photo(name).resize((112, 112))
        problem = Problem(question, truth, [image_bytes(small)], system=SYSTEM)
        for answer in (before, after) if choices else (before,):  # so that a right answer also comes without a call
            yield (
                replace(problem, response=f"{'I look' if answer == before else 'Plain'}.\n<answer>{answer}</answer>"),
                (),
            )
        call = '<tool_call>{"name": "corner", "arguments": {"side": 56}}</tool_call>'
        response = f"I look.{call}<tool_response><image></tool_response>So.\n<answer>{after}</answer>"
        yield replace(problem, response=response, response_images=[small.crop((0, 0, 56, 56))]), (before, after)


def pointing_traces(folder):
    """Each trace, with what the verifier must find of its point. The last photo is filmed, into `folder`."""
    for name, question, truth, on_it in POINTING:
        problem, time = Problem(question, truth, [image_bytes(photo(name))], visual="photo"), ""
        if name == POINTING[-1][0]:
            clip = write_clip(folder / "clip.mp4", [photo(name)] * 10)
            problem, time = replace(problem, images=[], video=str(clip), visual=None), ' t="0.5"'
        for (x, y), finding in ((on_it, "hit"), ((100, 900), "miss")):
            response = f'<think>I see <point x="{x}" y="{y}"{time}>{truth}</point>.</think>\n<answer>{truth}</answer>'
            yield replace(problem, response=response), finding


class KnownBoxes:
    """A detector and a segmenter for these photos. `make test` runs the real ones."""

    async def ready(self):
        pass

    async def detect(self, picture, label):
        return [BOXES[label]] if label in BOXES else []

    async def holds(self, frames, description):
        return False  # no response cites an event

    async def segment(self, picture, box):
        y, x = np.mgrid[0:1:100j, 0:1:100j]
        return (box.left <= x) & (x <= box.right) & (box.top <= y) & (y <= box.bottom)


def known_boxes(_):
    return Teachers(detector=KnownBoxes(), segmenter=KnownBoxes(), event_judge=KnownBoxes())
