# SPDX-License-Identifier: Apache-2.0
"""An offline page about some runs or evaluations, and a table of the evaluations, made from their episode logs."""

from taco_reward.report.writing import write_report

__all__ = ["write_report"]
