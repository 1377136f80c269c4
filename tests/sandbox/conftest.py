# SPDX-License-Identifier: Apache-2.0
"""Warm sandboxes that the tests share, since a server takes a second to start."""

import time

import numpy as np
import pytest
from PIL import Image

from taco_reward.errors import ConfigError
from taco_reward.sandbox import Sandbox, isolation

LIMITS = dict(timeout=2, memory_mb=512, file_mb=8, scratch_mb=24, max_files=32, max_threads=8, max_image_pixels=10**6)


@pytest.fixture(scope="session")
def photo():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (480, 640, 3), dtype=np.uint8))


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox(**LIMITS) as sandbox:
        yield sandbox


@pytest.fixture(scope="session", params=["landlock", "bubblewrap", "chroot"])
def guarded(request):
    """A sandbox under each isolation."""
    try:
        isolation.choose(request.param)
    except ConfigError:
        pytest.skip(f"{request.param} does not work on this machine")
    with Sandbox(isolation=request.param, **LIMITS) as sandbox:
        yield sandbox


@pytest.fixture
def run(sandbox, photo):
    """Runs calls in one new session, and returns the last result."""

    def run(*calls, on=sandbox, images=(photo,)):
        with on.session(images) as session:
            return [session.run(code) for code in calls][-1]

    return run


@pytest.fixture
def eventually():
    def eventually(condition):
        deadline = time.monotonic() + 20
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.02)
        return condition()

    return eventually
