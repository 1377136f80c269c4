# SPDX-License-Identifier: Apache-2.0
"""TACO's credit rules, free of any trainer."""

from taco_reward.credit.loss import clipped_loss, ogar_loss
from taco_reward.credit.ogar import ogar_advantages
from taco_reward.credit.outcomes import Outcome, Segment, change, classify

__all__ = ["Outcome", "Segment", "change", "classify", "clipped_loss", "ogar_advantages", "ogar_loss"]
