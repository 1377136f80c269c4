# SPDX-License-Identifier: Apache-2.0
"""Checks reasoning and labels against an answer with small text models, where no able judge does.

Sound reasoning often implies its answer without stating it, and a leaked answer is always entailed. So entailment
earns nothing here. Only a contradiction counts, and only a sure one.
"""

import re

from taco_reward.verifier import labels
from taco_reward.verifier.claims import rewrite_claims
from taco_reward.verifier.teachers.protocols import Encoder
from taco_reward.verifier.teachers.text_models import EntailmentModel

# A probability of nli-deberta-v3-base and a cosine of all-mpnet-base-v2, set on tests/cases/*-tuning.jsonl.
SURE, ON_TOPIC = 0.97, 0.25
CONCLUDING = 3  # statements that the model reads. With more, it errs more often in both ways
MAX_STATEMENTS, MAX_CHARS, MAX_QUESTION_CHARS = 64, 600, 300  # from each one's end
_OPTIONS = re.compile(r"\s\(?A[.):]\s.*\s\(?B[.):]\s.*", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_OPEN, _CLOSE = "\ue000", "\ue001"  # around a point's label, while the text is cut into sentences
_CITED = re.compile(f"{_OPEN}[^{_OPEN}{_CLOSE}]*{_CLOSE}")


async def contradicts(model: EntailmentModel, question: str, text: str, answer: str) -> bool:
    asked = _stem(question)
    return await model.contradiction(f"{asked} {text[-MAX_CHARS:]}", f"{asked} {answer.rstrip('.')}.") > SURE


def _stem(question: str) -> str:
    """With the same options in both of its texts, the model finds no contradiction between them."""
    return _OPTIONS.sub("", question)[-MAX_QUESTION_CHARS:]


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
        says_something = False
        for statement in _statements_from_the_end(reasoning):
            text = statement.replace(_OPEN, "").replace(_CLOSE, "")
            if len(conclusion) < CONCLUDING and await is_on_topic(text):
                conclusion.insert(0, text)
            says_something = says_something or await is_on_topic(_CITED.sub("", statement))  # a label says nothing
            if says_something and len(conclusion) == CONCLUDING:
                break
        return says_something and not await contradicts(self._model, question, " ".join(conclusion), answer)


def _statements_from_the_end(reasoning: str) -> list[str]:
    """Each once. An event's description is prose, and a point's label is marked."""
    text = rewrite_claims(reasoning, lambda c: c.label if c.kind == "event" else _OPEN + c.label + _CLOSE)
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(labels.visible(text))]
    statements = [sentence for sentence in sentences if sentence and not sentence.endswith("?")]
    return list(dict.fromkeys(reversed(statements)))[:MAX_STATEMENTS]
