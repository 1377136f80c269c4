# SPDX-License-Identifier: Apache-2.0
"""One offline page about some runs or some evaluations, made from their episode logs."""

from taco_reward.report.page import write_report

__all__ = ["write_report"]
