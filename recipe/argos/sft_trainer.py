# SPDX-License-Identifier: Apache-2.0
"""Argos's cold start on verl's SFT trainer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from recipe.argos.settings import cold_start_config
from taco_reward.backend.sft.trainer import ColdStartTrainer
from taco_reward.data.problem import Problem
from taco_reward.episode.trajectory import Trajectory
from taco_reward.tokens.grounded import GroundedCodec
from taco_reward.verifier.trace import encode_grounded_trace


class ArgosSFTTrainer(ColdStartTrainer):
    recipe = "argos"

    def encoder(self, processor: Any, template: str) -> Callable[[Problem], Trajectory]:
        argos = cold_start_config(self.config)
        return partial(encode_grounded_trace, GroundedCodec(processor, template, argos, argos.coordinates))
