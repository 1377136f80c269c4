# SPDX-License-Identifier: Apache-2.0
"""Is this answer right? Rules for options, yes/no, numbers, LaTeX and short text."""

from taco_reward.answers.check import check_answer, check_answer_async, unmatchable
from taco_reward.answers.listed import choices_for
from taco_reward.answers.symbolic import warm_up

__all__ = ["check_answer", "check_answer_async", "choices_for", "unmatchable", "warm_up"]
