# SPDX-License-Identifier: Apache-2.0
"""Every way in which a user's function can hang ends in a failure, and later calls still work."""

import asyncio
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import pytest

from taco_reward.errors import Fault
from taco_reward.utils.time_limit import THREADS, TimeLimit

SHORT, AMPLE = TimeLimit("it", 0.05, "the.field"), TimeLimit("it")


def blocks(gate):
    gate.wait()


async def blocks_its_loop(gate):
    gate.wait()


async def blocks_a_thread(gate):
    await asyncio.to_thread(gate.wait)


async def ignores_cancellation(gate):
    while not gate.is_set():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("hang", [blocks, blocks_its_loop, blocks_a_thread, ignores_cancellation])
def test_more_hangs_than_there_are_threads_all_fail_and_stop_no_later_call(hang):
    async def run(gate):
        ends = await asyncio.gather(*(SHORT.call(hang, gate) for _ in range(THREADS + 1)), return_exceptions=True)
        assert all(isinstance(end, Fault) and "the.field" in str(end) for end in ends)
        assert await AMPLE.call(abs, -1) == 1

    gate = threading.Event()
    try:
        asyncio.run(run(gate))
    finally:
        gate.set()


def test_hung_function_does_not_keep_the_process_from_ending():
    program = (
        "import asyncio, threading\nfrom taco_reward.utils.time_limit import TimeLimit\n"
        "asyncio.run(TimeLimit('it', 0.05).call(threading.Event().wait))"
    )
    assert "took over" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


def test_functions_own_timeout_is_its_own_error():
    async def times_out():
        await asyncio.wait_for(asyncio.Event().wait(), 0)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(AMPLE.call(times_out))


@pytest.mark.parametrize("hanging", [None, "entry", "exit"])
def test_context_is_entered_and_left_in_one_task_and_may_hang_at_neither_end(hanging):
    variable, passed = ContextVar("variable"), []

    async def reach(place):
        if place == hanging:
            await asyncio.Event().wait()
        passed.append(place)

    @asynccontextmanager
    async def opened():
        token = variable.set(1)
        await reach("entry")
        yield "inside"
        await reach("exit")
        variable.reset(token)  # which fails in another task

    async def run():
        async with (SHORT if hanging else AMPLE).enter(opened) as value:
            passed.append(value)

    if hanging:
        with pytest.raises(Fault, match="took over"):
            asyncio.run(run())
    else:
        asyncio.run(run())
        assert passed == ["entry", "inside", "exit"]
