# SPDX-License-Identifier: Apache-2.0
"""Teachers with faults, for the verifier's actors. They leave notes in SPY_FOLDER."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

from taco_reward.demo.tasks.exact_masks import ExactMasks
from taco_reward.errors import Fault
from taco_reward.verifier.teachers.entailment import EntailmentReasoning
from taco_reward.verifier.teachers.loading import load_teachers
from taco_reward.verifier.teachers.protocols import Teachers
from taco_reward.verifier.teachers.text_models import EntailmentModel

OUTAGE_SECONDS = 8


class DownFor:
    """The real reasoning teacher, except on one question."""

    def __init__(self, teacher):
        self.teacher, self.ready = teacher, teacher.ready

    async def supports(self, question, *rest):
        if "outage" in question:
            raise Fault("the teacher is down")
        return await self.teacher.supports(question, *rest)


def real_with_an_outage(config):
    teachers = load_teachers(config)
    return replace(teachers, reasoning=DownFor(EntailmentReasoning(EntailmentModel(config), teachers.encoder)))


class Unsteady(ExactMasks):
    """The first request kills its actor, and the next seconds are an outage."""

    async def point(self, picture, label):
        folder = Path(os.environ["SPY_FOLDER"])
        if not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        self.first = getattr(self, "first", time.monotonic())
        if time.monotonic() - self.first < OUTAGE_SECONDS:
            raise Fault("the teacher is down")
        (folder / f"{picture.key.partition('/')[0]}.{os.getpid()}.seen").touch()
        return await super().point(picture, label)


def unsteady(_):
    return Teachers(pointer=Unsteady(), segmenter=ExactMasks())


class TakesB:
    async def ready(self):
        pass

    async def equivalent(self, question, ground_truth, answer):
        (Path(os.environ["SPY_FOLDER"]) / f"{time.time_ns()}.asked").write_text(f"{question} {answer}")
        return answer == "B"


def judging(_):
    return Teachers(equivalence=TakesB())
