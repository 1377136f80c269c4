# SPDX-License-Identifier: Apache-2.0
"""TACO's credit rules, free of any trainer."""

from taco_reward.credit.loss import clipped_loss, ogar_loss
from taco_reward.credit.ogar import accuracy_advantages, ogar_advantages, process_advantages
from taco_reward.credit.outcomes import Outcome, Segment, change, classify

__all__ = [
    "Outcome",
    "Segment",
    "accuracy_advantages",
    "change",
    "classify",
    "clipped_loss",
    "ogar_advantages",
    "ogar_loss",
    "process_advantages",
]
