# SPDX-License-Identifier: Apache-2.0
"""Is this answer right? Rules for options, yes/no, numbers, LaTeX, short text, plans and actions."""

from taco_reward.answers.check import check_answer, check_answer_async, unmatchable
from taco_reward.answers.listed import choices_for
from taco_reward.answers.sequences import read_action, read_plan
from taco_reward.answers.symbolic import warm_up

__all__ = ["check_answer", "check_answer_async", "choices_for", "read_action", "read_plan", "unmatchable", "warm_up"]
