# SPDX-License-Identifier: Apache-2.0
"""Second chances after a fault of ours. They repeat the failed step alone, so they never bias what was sampled."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from taco_reward.errors import Fault

BACKOFF_SECONDS = 0.25
T = TypeVar("T")
logger = logging.getLogger(__name__)


async def retry(attempt: Callable[[], Awaitable[T]], retries: int) -> T:
    for failures in range(retries):
        try:
            return await attempt()
        except Fault as fault:
            logger.warning("Retrying after a fault: %s", fault)
            await asyncio.sleep(BACKOFF_SECONDS * 2**failures)
    return await attempt()
