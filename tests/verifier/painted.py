# SPDX-License-Identifier: Apache-2.0
"""Teachers for pictures of flat colours. They are exact, so these tests are about the verifier's rules alone."""

import asyncio
import re
from collections import Counter

import numpy as np
from PIL import Image

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.errors import Fault
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.protocols import Box, Point, Teachers
from taco_reward.verifier.verifier import Verifier

COLOURS = {"cup": (255, 0, 0), "spoon": (0, 0, 255), "ball": (0, 255, 0), "sky": (0, 255, 255)}
SYNONYMS = {"mug": "cup", "red cup": "cup", "sphere": "ball"}
MEANINGS = dict.fromkeys(["cup", "mug", "painted", "handle"], "cup")


def paint(size=(200, 100), **boxes):
    image = Image.new("RGB", size, "white")
    for name, box in boxes.items():
        image.paste(COLOURS[name], box)
    return image


TABLE = paint(cup=(20, 20, 60, 60), spoon=(120, 20, 160, 60))
TABLE.paste("white", (50, 50, 60, 60))  # inside the cup's box and outside its mask
PHOTO = Problem("What is there?", "cup", [image_bytes(TABLE)], visual="photo")


def point(label, x, y, **more):
    attributes = " ".join(f'{name}="{value}"' for name, value in {"x": x, "y": y, **more}.items())
    return f"<point {attributes}>{label}</point>"


def event(text, start, end):
    return f'<event start="{start}" end="{end}">{text}</event>'


def response(*claims, answer="cup"):
    """Its words around the claims make it reasoning."""
    return f"<think>I see {' and '.join(claims)}, painted.</think><answer>{answer}</answer>"


def pixels_of(image, colour):
    return np.abs(np.asarray(image, dtype=int) - colour).max(-1) < 60


class Painted:
    """Plays every role. `outages` maps a method's name to the number of times that it fails first."""

    def __init__(self, **outages):
        self.calls, self.outages, self.log_prob = Counter(), outages, -0.5
        self.relevances = {"cup": 1, "mug": 1}

    def teachers(self):
        return Teachers(*[self] * 10)

    async def ready(self):
        self.calls["ready"] += 1

    async def called(self, name):
        self.calls[name] += 1
        await asyncio.sleep(0)
        if self.calls[name] <= self.outages.get(name, 0):
            raise Fault(f"{name} is down")

    def find(self, image, label):
        colour = COLOURS.get(SYNONYMS.get(label, label))
        rows, columns = pixels_of(image, colour).nonzero() if colour else ([], [])
        if not len(rows):
            return []
        w, h = image.size
        return [Box(columns.min() / w, rows.min() / h, (columns.max() + 1) / w, (rows.max() + 1) / h)]

    async def detect(self, picture, label):
        await self.called("detect")
        return self.find(picture.image, label)

    async def point(self, picture, label):
        await self.called("point")
        return [centre(box) for box in self.find(picture.image, label)]

    async def segment(self, picture, prompt):
        await self.called("segment")
        x, y = centre(prompt) if isinstance(prompt, Box) else prompt
        image = picture.image
        return pixels_of(image, image.getpixel((int(x * image.width), int(y * image.height))))

    async def holds(self, frames, description):
        await self.called("holds")
        self.frames = frames
        return any(self.find(frame.image, word) for frame in frames for word in description.split())

    async def supports(self, question, reasoning, answer):
        await self.called("supports")
        self.asked = question, reasoning, answer
        return "unsound" not in reasoning

    async def log_probs(self, visuals, question, reasoning, answer):
        await self.called("log_probs")
        self.asked = visuals, question, reasoning, answer
        return [0.0, 2 * self.log_prob]

    async def equivalent(self, question, ground_truth, answer):
        await self.called("equivalent")
        return "left" in answer

    async def bearing(self, question, ground_truth, label):
        """Easily fooled: the best of the label's words."""
        await self.called("bearing")
        return max(self.relevances.get(word, 0) for word in label.split())

    async def similarities(self, texts, others):
        await self.called("similarities")
        return [[float(bool(meanings(text) & meanings(other))) for other in others] for text in texts]


def meanings(text):
    return {MEANINGS[word] for word in re.findall(r"\w+", text.casefold()) if word in MEANINGS}


def centre(box):
    return Point((box.left + box.right) / 2, (box.top + box.bottom) / 2)


def verdicts(samples, painted=None, **settings):
    async def run():
        verifier = Verifier(VerifierConfig(**settings), (painted or Painted()).teachers())
        return await asyncio.gather(*map(verifier.verify, samples))

    return asyncio.run(run())


def verdict(text, problem=PHOTO, painted=None, **settings):
    return verdicts([Sample(problem, text)], painted, **settings)[0]


def findings(text, problem=PHOTO, **settings):
    return [claim.finding for claim in verdict(text, problem, **settings).claims]


def load(_):
    return Painted().teachers()
