# SPDX-License-Identifier: Apache-2.0
"""The model's doing is an observation, ours is a `Fault`, and nothing is left behind either way."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from taco_reward.errors import ConfigError, Fault
from taco_reward.sandbox import AsyncSandbox, Result, Sandbox, scratch
from taco_reward.tools.python import ReplayingSession
from tests.support import server_pid

EVERY_FD = "for fd in range(3, 64):\n try: {}\n except OSError: pass\n"


@pytest.mark.parametrize(
    "code",
    [
        "os.kill(os.getpid(), 9)",
        "os.kill(os.getpid(), 19)",
        "os.kill(0, 15)",
        "import signal; signal.raise_signal(signal.SIGINT)",
        "import signal, threading; signal.pthread_kill(threading.get_ident(), signal.SIGKILL)",
        "import signal; signal.setitimer(signal.ITIMER_REAL, 0.01); signal.pause()",
        "os.abort()",
        "import ctypes; ctypes.string_at(0)",
        "os.closerange(0, 256)",
        EVERY_FD.format("os.write(fd, b'\\xff' * 99)"),
        EVERY_FD.format("os.write(fd, b'\\0\\0\\0\\2[]')"),
        EVERY_FD.format("os.write(fd, b'\\0\\0\\x20\\0' + b'[' * 8192)"),
        "json.dumps = None",
        "raise OSError(28, 'No space left on device')",
    ],
)
def test_the_code_cannot_cause_a_fault(code, sandbox):
    with sandbox.session() as session:
        assert session.run(code).error
        assert session.run("print(1)").stdout == "1\n"


def test_what_was_printed_survives_a_crash(run):
    assert run("print('before'); os._exit(0)").stdout == "before\n"


@pytest.mark.parametrize("when", ["during a call", "between calls"])
def test_a_killed_server_is_a_fault_and_a_new_session_works(when, sandbox, run, eventually):
    with sandbox.session() as session:
        worker = psutil.Process(int(session.run("print(os.getpid())").stdout))
        root = sandbox._server.root
        if when == "during a call":
            threading.Timer(0.1, os.kill, (server_pid(sandbox), signal.SIGKILL)).start()
        else:
            os.kill(server_pid(sandbox), signal.SIGKILL)
        for code in ("while True: pass", "pass"):
            with pytest.raises(Fault, match="server"):
                session.run(code)
    assert run("print(1)").stdout == "1\n"
    assert eventually(lambda: not running([worker])) and not os.path.exists(root)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("when", ["during a call", "between calls"])
def test_a_worker_killed_from_outside_is_a_fault(when, number, sandbox, eventually):
    with sandbox.session() as session, ThreadPoolExecutor(1) as thread:
        worker = int(session.run("print(os.getpid())").stdout)
        started = os.path.join(session._channel.folder, "started")
        if when == "between calls":
            os.kill(worker, number)
        call = thread.submit(session.run, "open('started', 'w').close()\nwhile True: pass")
        if when == "during a call":
            assert eventually(lambda: os.path.exists(started))
            os.kill(worker, number)
        with pytest.raises(Fault, match=number.name):
            call.result()


def test_a_retry_after_a_kill_finds_the_episodes_variables_and_files(photo):
    async def main():
        async with AsyncSandbox() as sandbox, ReplayingSession(sandbox, [photo], retries=1) as session:
            await session.run("n = 6; open('note', 'w').write('seven'); 1 / 0")
            os.kill(int((await session.run("print(os.getpid())")).stdout), signal.SIGKILL)
            assert await session.run("print(n, open('note').read())") == Result("6 seven\n")

            worker = int((await session.run("print(os.getpid())")).stdout)
            await session.run(f"assert os.getpid() == {worker}; m = 1")
            os.kill(worker, signal.SIGKILL)
            with pytest.raises(Fault, match="could not restore"):  # rather than a NameError for the model
                await session.run("print(m)")

    asyncio.run(main())


def test_an_unusable_scratch_disk_is_a_fault(sandbox, run, monkeypatch):
    with sandbox.session() as session, monkeypatch.context() as patch:
        session.run("pass")
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        for call in (session.run, run):
            with pytest.raises(Fault, match="TMPDIR"):
                call("pass")
    with sandbox.session() as session:
        session.run("pass")
        shutil.rmtree(sandbox._server.root)
        with pytest.raises(Fault):
            session.run("open('a', 'w')")
    assert run("print(1)").stdout == "1\n"


def running(processes):
    alive = []
    for process in processes:
        try:
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
        except psutil.NoSuchProcess:
            pass
    return alive


def test_a_killed_owner_leaves_nothing_behind(tmp_path, eventually):
    script = """
from taco_reward.sandbox import Sandbox
sandbox = Sandbox(timeout=60)
idle, busy = sandbox.session(), sandbox.session()
idle.run("open('a', 'w')"), busy.run("pass")
print(flush=True)
busy.run("while True: pass")
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        family, folders = psutil.Process(owner.pid).children(recursive=True), os.listdir(tmp_path)
        owner.kill()
    assert (len(family), len(folders)) == (3, 1)
    assert eventually(lambda: not running(family) and not os.listdir(tmp_path))


def test_a_new_server_clears_only_abandoned_folders(tmp_path):
    live, abandoned, new = (tmp_path / f"taco-sandbox-{name}" for name in "abc")
    for folder in (live, abandoned, new):
        folder.mkdir()
        os.utime(folder, (0, 0))
        if folder is live:
            scratch.claim(str(live))
    scratch.claim(str(new))
    assert sorted(tmp_path.iterdir()) == [live, new]


def test_preload_defines_helpers_in_every_interpreter(run):
    with Sandbox(preload="print('hidden')\ndef zoom(): Image.open(image_path).crop((0, 0, 9, 9)).show()") as sandbox:
        for calls in (["zoom()"], ["os._exit(1)", "zoom()"]):
            result = run(*calls, on=sandbox)
            assert (result.stdout, result.error, result.images[0].size) == ("", None, (9, 9))


def test_a_failing_preload_is_a_config_error(run):
    with Sandbox(preload="1 / 0") as sandbox, pytest.raises(ConfigError, match="ZeroDivisionError"):
        run("pass", on=sandbox)


@pytest.mark.parametrize("fields", [{"timeout": 0}, {"isolation": "off"}, {"wrokers": 1}, {"preload": "def"}])
def test_bad_settings_are_refused_at_once(fields):
    with pytest.raises(ConfigError):
        Sandbox(**fields)


def test_a_session_that_never_calls_starts_nothing(tmp_path):
    sandbox = Sandbox()
    with sandbox.session([tmp_path / "never opened.png"]):
        assert server_pid(sandbox) is None


def test_queueing_is_not_the_models_time_and_the_loop_keeps_running(photo):
    sandbox = AsyncSandbox(timeout=2, workers=2)

    async def episode():
        async with sandbox.session([photo]) as session:
            return await session.run("import time; time.sleep(0.5); print('done')")

    async def main():
        episodes, ticks = asyncio.gather(*(episode() for _ in range(20))), 0
        while not episodes.done():
            ticks += 1
            await asyncio.sleep(0.01)
        await sandbox.close()
        return episodes.result(), ticks

    results, ticks = asyncio.run(main())
    assert {(result.stdout, result.error) for result in results} == {("done\n", None)}
    assert ticks > 40  # a loop that calls blocked would turn about once a call


def test_many_sessions_stay_apart_and_cancelling_them_frees_their_workers(photo):
    async def main():
        async with AsyncSandbox(timeout=600) as sandbox:
            server, ready = psutil.Process(server_pid(sandbox)), asyncio.Queue()
            go = asyncio.Event()

            async def episode(n):
                async with sandbox.session([photo]) as session:
                    await session.run(f"n = {n}")
                    await ready.put((await session.run("print(n)")).stdout == f"{n}\n")
                    await go.wait()
                    await session.run("while True: pass")

            tasks = [asyncio.create_task(episode(n)) for n in range(200)]
            assert all([await asyncio.wait_for(ready.get(), 60) for _ in tasks])
            assert len(server.children()) == 200
            go.set()
            await asyncio.sleep(0.1)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            assert server.children() == []

    asyncio.run(main())
