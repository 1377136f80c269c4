# SPDX-License-Identifier: Apache-2.0
"""The base class of each kind of ground truth. `numeric.py` and `verbal.py` subclass it; `kinds.py` picks one."""

from taco_reward.answers.formulas import Comparison
from taco_reward.answers.question import Question
from taco_reward.answers.text import squeeze, trim, words

Verdict = bool | Comparison  # a comparison is still to be put to the symbolic worker


class Value:
    def __init__(self, text: str) -> None:
        self.text, self.words = text, words(text)

    def judge(self, prediction: str, question: Question) -> Verdict:
        return (
            prediction == self.text
            or squeeze(trim(prediction)) == squeeze(self.text)
            or self._judge(prediction, question)
        )

    def _judge(self, prediction: str, question: Question) -> Verdict:
        raise NotImplementedError

    def equals(self, clause: str, question: Question) -> bool | None:
        """Whether one clause gives this number, time or formula. None if it gives nothing of the kind."""
        return None


class AnyOf(Value):
    """A ground truth with several accepted forms."""

    def __init__(self, text: str, forms: list[Value]) -> None:
        super().__init__(text)
        self.forms = forms

    def _judge(self, prediction: str, question: Question) -> Verdict:
        verdicts = [form.judge(prediction, question) for form in self.forms]
        return True in verdicts or next(filter(None, verdicts), False)

    def equals(self, clause: str, question: Question) -> bool | None:
        return any(form.equals(clause, question) for form in self.forms) or None
