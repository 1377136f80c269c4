# SPDX-License-Identifier: Apache-2.0
"""Inputs that the tests share."""

import io

import numpy as np
import pytest
from PIL import Image

from taco_reward.data.problem import Problem

each_model = pytest.mark.parametrize("folder", ["qwen2_5", "qwen3"], indirect=True)


def noise(width, height, channels=3, kind="PNG", **options):
    file, pixels = io.BytesIO(), np.random.default_rng(width).integers(0, 256, (height, width, channels), np.uint8)
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


PROBLEM = Problem("Which letter?", "B", [noise(140, 112)])
