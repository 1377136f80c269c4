# SPDX-License-Identifier: Apache-2.0
"""What every kind of truth can do. The kinds are in `numeric.py` and `verbal.py`, and `kinds.py` picks one."""

from taco_reward.answers.formulas import Comparison
from taco_reward.answers.text import squeeze, trim, words

Verdict = bool | Comparison  # a comparison is still to be put to the symbolic worker


class Value:
    def __init__(self, text: str) -> None:
        self.text, self.words = text, words(text)

    def judge(self, said: str, rel_tol: float) -> Verdict:
        return said == self.text or squeeze(trim(said)) == squeeze(self.text) or self._judge(said, rel_tol)

    def _judge(self, said: str, rel_tol: float) -> Verdict:
        raise NotImplementedError

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        """Whether one clause gives this number, time or formula. None if it gives nothing of the kind."""
        return None


class AnyOf(Value):
    """A truth with several accepted forms."""

    def __init__(self, text: str, forms: list[Value]) -> None:
        super().__init__(text)
        self.forms = forms

    def _judge(self, said: str, rel_tol: float) -> Verdict:
        verdicts = [form.judge(said, rel_tol) for form in self.forms]
        return True in verdicts or next(filter(None, verdicts), False)

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        return any(form.equals(clause, rel_tol) for form in self.forms) or None
