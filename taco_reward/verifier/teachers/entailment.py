# SPDX-License-Identifier: Apache-2.0
"""Checks reasoning and labels against an answer with small text models, where no able judge does.

Sound reasoning often implies its answer without stating it, and a leaked answer is always entailed. So support
earns nothing here. Only a contradiction counts, and only a sure one.
"""

import re

from taco_reward.data.problem import ASKED
from taco_reward.verifier import labels
from taco_reward.verifier.claims import rewrite_claims
from taco_reward.verifier.teachers.protocols import Encoder
from taco_reward.verifier.teachers.text_models import EntailmentModel

# Probabilities of nli-deberta-v3-base and a cosine of all-mpnet-base-v2, set on tests/cases/*-tuning.jsonl.
SURE, SURE_OF_STATEMENT, ON_TOPIC = 0.99, 0.95, 0.25
CONCLUDING = 3  # statements that the model reads. With more, it errs more often in both ways
MAX_STATEMENTS, MAX_CHARS, MAX_QUESTION_CHARS = 64, 600, 300  # from each one's end
_OPTIONS = re.compile(r"\s\(?A[.):]\s.*\s\(?B[.):]\s.*", re.DOTALL)
_YES_OR_NO = re.compile(r"(?:[A-Z]\. )?(yes|no)\.?", re.IGNORECASE)
_PROPOSITION = re.compile(r"(?:^|[.,:]\s|\n)(?:is|are|was|were|do|does|did|has|have|can|will) ([^?]+)\?", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_OPEN, _CLOSE = "\ue000", "\ue001"  # around a point's label, while the text is cut into sentences
_CITED = re.compile(f"{_OPEN}[^{_OPEN}{_CLOSE}]*{_CLOSE}")
_AROUND_CITED = re.compile(rf"\w ?{_CITED.pattern} ?\w")


async def contradicts(model: EntailmentModel, question: str, text: str, answer: str) -> bool:
    asked, text = _stem(question), text[-MAX_CHARS:]
    verdict, proposition = _YES_OR_NO.fullmatch(answer), _PROPOSITION.search(asked)
    if verdict and proposition:  # the model makes little of a bare yes or no, but reads "The door open." well
        statement = f"{proposition[1][0].upper()}{proposition[1][1:]}."
        if verdict[1].lower() == "no":
            return (await model.relate(text, statement)).entailment > SURE_OF_STATEMENT
        # Without the question, the model takes a text about something else for a contradiction.
        return (await model.relate(f"{asked} {text}", statement)).contradiction > SURE_OF_STATEMENT
    return (await model.relate(f"{asked} {text}", f"{asked} {answer.rstrip('.')}.")).contradiction > SURE


def _stem(question: str) -> str:
    """With the same options in both of its texts, the model finds no contradiction between them.

    Nor may an earlier turn's question stand in for the last.
    """
    return _OPTIONS.sub("", question.rpartition(ASKED)[2])[-MAX_QUESTION_CHARS:]


class EntailmentReasoning:
    """Reasoning passes if it says something about the question, and does not end by contradicting the answer."""

    def __init__(self, model: EntailmentModel, encoder: Encoder) -> None:
        self._model, self._encoder = model, encoder

    async def ready(self) -> None:
        await self._model.ready()
        await self._encoder.ready()

    async def supports(self, question: str, reasoning: str, answer: str) -> bool:
        subjects, topic = labels.naming_words(f"{question} {answer}"), f"{_stem(question)} {answer}"

        async def is_on_topic(text: str) -> bool:
            if labels.shares_word(text, subjects):
                return True
            return any(map(str.isalnum, text)) and (await self._encoder.similarities([text], [topic]))[0][0] >= ON_TOPIC

        # From the end: reasoning may correct itself, and filler must not push its conclusion out of sight.
        conclusion: list[str] = []
        said = ""
        for statement in _statements_from_the_end(reasoning):
            text = statement.replace(_OPEN, "").replace(_CLOSE, "")
            if len(conclusion) < CONCLUDING and await is_on_topic(text):
                conclusion.insert(0, text)
            # A label alone says nothing, but a sentence around one does.
            if not said and (_AROUND_CITED.search(statement) or await is_on_topic(_CITED.sub("", statement))):
                said = text
            if said and len(conclusion) == CONCLUDING:
                break
        return bool(said) and not await contradicts(self._model, question, " ".join(conclusion) or said, answer)


def _statements_from_the_end(reasoning: str) -> list[str]:
    """Each once. An event's description is prose, and a point's label is marked."""
    text = rewrite_claims(reasoning, lambda c: c.label if c.kind == "event" else _OPEN + c.label + _CLOSE)
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(labels.visible(text))]
    statements = [sentence for sentence in sentences if sentence and not sentence.endswith("?")]
    return list(dict.fromkeys(reversed(statements)))[:MAX_STATEMENTS]
