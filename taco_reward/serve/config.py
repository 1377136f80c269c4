# SPDX-License-Identifier: Apache-2.0
"""The settings of `taco-reward serve`."""

from typing import Literal

from pydantic import Field

from taco_reward.images import MAX_PIXELS
from taco_reward.policies.loading import PlayConfig


class ServeConfig(PlayConfig):
    probes: Literal[False] = False  # they measure a call against a ground truth, and a request has none
    max_queue: int = Field(default=192, ge=0)  # requests that may wait beyond `max_concurrent`
    max_body_mb: int = Field(default=64, ge=1)
    max_request_images: int = Field(default=16, ge=0)
    max_request_pixels: int = Field(default=MAX_PIXELS, ge=1)  # of all its images together
    max_n: int = Field(default=16, ge=1)
    shutdown_seconds: float = Field(default=8, ge=0)  # for open requests to finish. Docker kills after 10
