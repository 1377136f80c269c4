# SPDX-License-Identifier: Apache-2.0
"""The base class of each kind of ground truth. `numeric.py` and `verbal.py` subclass it; `kinds.py` picks one."""

from taco_reward.answers.formulas import Comparison
from taco_reward.answers.text import squeeze, trim, words

Verdict = bool | Comparison  # a comparison is still to be put to the symbolic worker


class Value:
    def __init__(self, text: str) -> None:
        self.text, self.words = text, words(text)

    def judge(self, prediction: str, rel_tol: float) -> Verdict:
        return (
            prediction == self.text
            or squeeze(trim(prediction)) == squeeze(self.text)
            or self._judge(prediction, rel_tol)
        )

    def _judge(self, prediction: str, rel_tol: float) -> Verdict:
        raise NotImplementedError

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        """Whether one clause gives this number, time or formula. None if it gives nothing of the kind."""
        return None


class AnyOf(Value):
    """A ground truth with several accepted forms."""

    def __init__(self, text: str, forms: list[Value]) -> None:
        super().__init__(text)
        self.forms = forms

    def _judge(self, prediction: str, rel_tol: float) -> Verdict:
        verdicts = [form.judge(prediction, rel_tol) for form in self.forms]
        return True in verdicts or next(filter(None, verdicts), False)

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        return any(form.equals(clause, rel_tol) for form in self.forms) or None
