# SPDX-License-Identifier: Apache-2.0
"""Which teachers a config and its samples need, and who fills each role."""

from collections.abc import Iterable
from dataclasses import replace
from pkgutil import resolve_name

from taco_reward.episode.verdict import Route
from taco_reward.errors import ConfigError
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.encoder import SentenceEncoder
from taco_reward.verifier.teachers.judges import ChatRelevance
from taco_reward.verifier.teachers.protocols import Teachers
from taco_reward.verifier.teachers.relevance import EncoderRelevance, JudgeIfAble, WordRelevance

_BY_VISUAL = {
    "photo": {"detector", "segmenter"},
    "synthetic": {"pointer", "segmenter"},
    "video": {"detector", "segmenter", "event_judge"},
    "none": set(),
}


def roles_for(config: VerifierConfig, routes: Iterable[Route]) -> set[str]:
    """The teachers that samples with these routes, as the rules give them, can call on."""
    roles = {"likelihood", "encoder"} if config.weights.reasoning else set()
    roles |= {"bearing"} if config.weights.grounding and config.bearing != "none" else set()
    for route in routes:
        roles |= _BY_VISUAL[route.visual] if config.weights.grounding else set()
        roles |= {"equivalence"} if route.scorer == "judge" else set()
    if config.router == "model":
        roles |= {"router", "equivalence"} | ({"detector", "pointer"} if "segmenter" in roles else set())
    return roles


def build_teachers(config: VerifierConfig, given: Teachers | None = None) -> Teachers:
    """`given`, or else the loader's teachers, with an encoder if they lack one, and with what `bearing` asks for."""
    teachers = given or _load(config)
    encoder, relevance = teachers.encoder or SentenceEncoder(config.teachers), teachers.bearing
    if config.bearing == "words":
        relevance = WordRelevance()
    elif config.bearing == "encoder" or (config.bearing == "auto" and relevance is None):
        relevance = EncoderRelevance(encoder)
    elif config.bearing == "auto" and isinstance(relevance, ChatRelevance):
        # A judge in this process is small as a rule, and is not worth loading for a trial.
        by_meaning = EncoderRelevance(encoder)
        relevance = JudgeIfAble(relevance, by_meaning) if config.teachers.judge.url else by_meaning
    return replace(teachers, encoder=encoder, bearing=relevance)


def _load(config: VerifierConfig) -> Teachers:
    try:
        loader = resolve_name(config.teachers.loader)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"teachers.loader={config.teachers.loader}: {error}. Name an importable function.") from None
    return loader(config.teachers)
