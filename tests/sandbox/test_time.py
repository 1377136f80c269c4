# SPDX-License-Identifier: Apache-2.0
"""A call is charged its own CPU time and its sleep, and nothing for the time that the machine keeps from it."""

import contextlib
import os
import subprocess
import sys
import time

import pytest

from taco_reward.errors import Fault
from taco_reward.sandbox import Result, Sandbox, channel, meter

TIMEOUT = 0.3
WORK = """import threading, time
def work(seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds: pass
"""


@pytest.fixture(scope="module")
def brief():
    with Sandbox(timeout=TIMEOUT) as sandbox:
        yield sandbox


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """However busy the machine that runs these tests, it is not taken for starved."""
    monkeypatch.setattr(meter, "patience", lambda _: 600)


@pytest.mark.parametrize(
    "code",
    [
        "time.sleep(999)",
        "threading.Event().wait()",
        "while True: time.sleep(0.01); os.write(1, b'.')",
        "while True: work(0.01); time.sleep(0.01)",
        "for _ in range(20): t = threading.Thread(target=work, args=[0.1]); t.start(); t.join()",
        "os.closerange(0, 256); time.sleep(999)",
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); work(999)",
    ],
)
def test_code_that_works_or_waits_too_long_is_stopped(code, run, brief):
    assert run(WORK + code, on=brief).error.startswith("TimeoutError")


def test_each_call_has_the_whole_limit(brief):
    with brief.session() as session:
        assert [session.run(WORK + "work(0.15)") for _ in range(4)] == [Result()] * 4


def test_importing_a_slow_library_is_not_charged(run, brief):
    assert run("pass", "from sklearn.cluster import KMeans", on=brief) == Result()


def test_waiting_for_a_core_is_not_charged(brief):
    core = {min(os.sched_getaffinity(0))}
    with brief.session() as session, contextlib.ExitStack() as rivals:
        os.sched_setaffinity(int(session.run(WORK + "print(os.getpid())").stdout), core)
        for _ in range(6):
            rival = subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"], start_new_session=True)
            rivals.enter_context(rival)
            rivals.callback(rival.kill)
            os.sched_setaffinity(rival.pid, core)
        assert session.run("work(0.15); print('done')") == Result("done\n")


def test_waiting_for_a_slow_owner_is_not_charged(run, brief, monkeypatch):
    read = channel.Channel._wait
    monkeypatch.setattr(channel.Channel, "_wait", lambda *args: time.sleep(TIMEOUT / 2) or read(*args))
    result = run("Image.open(image_path).show()", on=brief)
    assert (result.error, len(result.images)) == (None, 1)


def test_a_call_that_gets_no_time_is_a_fault(brief, monkeypatch):
    with brief.session() as session:
        session.run("pass")
        monkeypatch.setattr(meter, "patience", lambda _: 2 * TIMEOUT)
        # The worker is frozen between calls, and here stays so.
        ask = brief._server.ask
        monkeypatch.setattr(brief._server, "ask", lambda verb, *rest: verb == "resume" or ask(verb, *rest))
        with pytest.raises(Fault, match="Free some CPU"):
            session.run("while True: pass")


def test_without_isolation_children_are_charged_and_the_code_cannot_feign_a_kill(run):
    with Sandbox(timeout=TIMEOUT, isolation="none") as sandbox:
        child = "if not (pid := os.fork()): work({}); os._exit(0)\n"
        for code in (child.format(999) + "os.wait()", "for _ in range(20):\n " + child.format(0.1) + " os.wait()"):
            assert run(WORK + code, on=sandbox).error.startswith("TimeoutError")
        assert run(WORK + child.format(999) + "os.kill(pid, 9)", on=sandbox) == Result()
        for target in ("os.getpid()", "-os.getpid()", "0"):
            assert run(f"os.kill({target}, 9)", on=sandbox).error.startswith("PermissionError")
