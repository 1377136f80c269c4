# SPDX-License-Identifier: Apache-2.0
"""Which teachers a config and its samples need, and who fills each role."""

from collections.abc import Iterable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from taco_reward.episode.record import Route
from taco_reward.errors import ConfigError
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.entailment import EntailmentReasoning
from taco_reward.verifier.teachers.judges import TriedJudge
from taco_reward.verifier.teachers.protocols import Teacher, Teachers
from taco_reward.verifier.teachers.relevance import EncoderRelevance, WordRelevance
from taco_reward.verifier.teachers.text_models import EntailmentModel, SentenceEncoder
from taco_reward.verifier.teachers.trial import JudgeIfAble

_BY_VISUAL = {
    "photo": {"detector", "segmenter"},
    "synthetic": {"pointer", "segmenter"},
    "video": {"detector", "segmenter", "event_judge"},
    "none": set(),
}


def roles_for(config: VerifierConfig, routes: Iterable[Route]) -> set[str]:
    """The teachers that samples with these routes, as the rules give them, can call on."""
    roles = set()
    if config.weights.reasoning:
        roles.add("likelihood" if config.reasoning == "probability" else "reasoning")
    roles |= {"bearing"} if config.weights.grounding and config.bearing != "none" else set()
    for route in routes:
        roles |= _BY_VISUAL[route.visual] if config.weights.grounding else set()
        roles |= {"equivalence"} if route.scorer == "judge" else set()
    if config.router == "model":
        roles |= {"router", "equivalence"} | ({"detector", "pointer"} if "segmenter" in roles else set())
    return roles


def build_teachers(config: VerifierConfig, given: Teachers | None = None) -> Teachers:
    """`given`, or else the loader's teachers. The text models fill the roles that lack one, or that ask for them."""
    teachers = given or _load(config)
    encoder, entailment = teachers.encoder or SentenceEncoder(config.teachers), EntailmentModel(config.teachers)

    def choose(setting: str, own: Any, small: Teacher) -> Any:
        if setting != "auto":
            return own if setting == "judge" else small
        if not isinstance(own, TriedJudge):
            return own or small
        # A judge in this process is small as a rule, and is not worth loading for a trial.
        return JudgeIfAble(own, small) if config.teachers.judge.url else small

    by_text = WordRelevance() if config.bearing == "words" else EncoderRelevance(encoder, entailment)
    return replace(
        teachers,
        encoder=encoder,
        bearing=choose(config.bearing, teachers.bearing, by_text),
        reasoning=choose(config.reasoning, teachers.reasoning, EntailmentReasoning(entailment, encoder)),
    )


def _load(config: VerifierConfig) -> Teachers:
    try:
        loader = resolve_name(config.teachers.loader)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"teachers.loader={config.teachers.loader}: {error}. Name an importable function.") from None
    return loader(config.teachers)
