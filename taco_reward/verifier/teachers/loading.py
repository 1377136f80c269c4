# SPDX-License-Identifier: Apache-2.0
"""Puts a model in each teacher's role. Nothing loads until it is asked."""

from taco_reward.chat import open_chat
from taco_reward.verifier.config import TeachersConfig
from taco_reward.verifier.teachers.detection import CheckedDetector
from taco_reward.verifier.teachers.judges import (
    ChatEquivalence,
    ChatEventJudge,
    ChatLikelihood,
    ChatReasoning,
    ChatRelevance,
)
from taco_reward.verifier.teachers.pointing import ChatPointer
from taco_reward.verifier.teachers.protocols import Teachers
from taco_reward.verifier.teachers.router import ChatRouter
from taco_reward.verifier.teachers.segmentation import SamSegmenter
from taco_reward.verifier.teachers.stand_in import StandInPointer
from taco_reward.verifier.teachers.text_models import SentenceEncoder


def load_teachers(config: TeachersConfig) -> Teachers:
    judge = open_chat(config.judge, config.device)
    detector = CheckedDetector(config, judge)
    return Teachers(
        detector=detector,
        pointer=ChatPointer(open_chat(config.pointer, config.device)) if config.pointer else StandInPointer(detector),
        segmenter=SamSegmenter(config),
        event_judge=ChatEventJudge(judge),
        likelihood=ChatLikelihood(judge),
        equivalence=ChatEquivalence(judge),
        router=ChatRouter(judge),
        bearing=ChatRelevance(judge),
        encoder=SentenceEncoder(config),
        reasoning=ChatReasoning(judge),
    )
