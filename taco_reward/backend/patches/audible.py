# SPDX-License-Identifier: Apache-2.0
"""Keeps our warnings audible. Importing vLLM's server sets the root logger and its handlers to ERROR."""

import logging


def apply() -> None:
    handler, ours = logging.StreamHandler(), logging.getLogger("taco_reward")
    handler.addFilter(lambda record: all(record.levelno < other.level for other in logging.root.handlers))
    ours.addHandler(handler)
    ours.setLevel(min(ours.getEffectiveLevel(), logging.WARNING))
