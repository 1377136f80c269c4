# SPDX-License-Identifier: Apache-2.0
"""One server with small limits, and the real sandbox."""

import pytest

from tests.serve.serving import serving


@pytest.fixture(scope="module")
def shared_server(qwen):
    limits = {"max_body_mb": 1, "max_request_images": 2, "max_request_pixels": 200_000, "max_prompt_tokens": 500}
    with serving(
        qwen, max_concurrent=2, max_queue=1, max_n=3, max_retries=0, sandbox={"timeout": 3600}, **limits
    ) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.policy.requests.clear()
    shared_server.policy.release.clear()
    yield shared_server
    shared_server.policy.release.set()
