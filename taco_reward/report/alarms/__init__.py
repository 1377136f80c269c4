# SPDX-License-Identifier: Apache-2.0
"""Signs that a run has gone wrong, read from its episodes. The trainer and the report share them."""

from taco_reward.report.alarms.watch import Trip, Watch

__all__ = ["Trip", "Watch"]
