# SPDX-License-Identifier: Apache-2.0
"""TACO's cold start on verl's SFT trainer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from recipe.taco.settings import taco_config
from taco_reward.backend.sft.trainer import ColdStartTrainer
from taco_reward.data.problem import Problem
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.trajectory import Trajectory
from taco_reward.tokens.codec import Codec


class TacoSFTTrainer(ColdStartTrainer):
    recipe = "taco"

    def encoder(self, processor: Any, template: str) -> Callable[[Problem], Trajectory]:
        return partial(encode_trace, Codec(processor, template, taco_config(self.config)))
