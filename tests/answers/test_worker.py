# SPDX-License-Identifier: Apache-2.0
"""The symbolic worker's life: what is the prediction's fault, what is ours, and what stays behind."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from taco_reward.answers import check_answer, check_answer_async, symbolic, warm_up
from taco_reward.answers.formulas import Comparison
from taco_reward.errors import Fault


@pytest.fixture
def own_worker(monkeypatch):
    monkeypatch.setattr(symbolic, "_worker", None)
    yield
    symbolic._worker.close()


def test_many_threads_each_get_their_own_verdict():
    with ThreadPoolExecutor(16) as pool:
        scores = list(pool.map(lambda n: check_answer(f"x+{n % 2}", "1+x"), range(16)))
    assert scores == [-1, 1] * 8


def test_formula_that_burns_its_cpu_is_wrong_and_the_next_call_works():
    assert check_answer("((9^{9999}+1)^{9999}+1)^{9999}", "1") == -1
    assert check_answer("x+1", "1+x") == 1


def test_worker_that_cannot_start_is_a_failure(own_worker, monkeypatch):
    monkeypatch.setattr(symbolic, "_COMMAND", [sys.executable, "-c", "raise SystemExit(1)"])
    with pytest.raises(Fault, match="did not start"):
        check_answer("x+1", "1+x")
    assert check_answer("12", "12") == 1


def test_stalled_worker_is_a_failure_and_a_killed_one_is_replaced(own_worker, monkeypatch):
    assert check_answer("x+1", "1+x") == 1
    worker = symbolic._worker.process
    psutil.Process(worker.pid).suspend()
    with monkeypatch.context() as patch, pytest.raises(Fault, match="no verdict"):
        patch.setattr(symbolic, "CALL_SECONDS", 0.1)
        check_answer("x+1", "1+x")
    worker.kill()
    worker.wait()
    assert check_answer("x+1", "1+x") == 1


def test_worker_dies_with_an_owner_that_never_imported_sympy():
    script = (
        "import sys; from taco_reward.answers import check_answer;"
        "print(check_answer('x+1', '1+x'), 'sympy' in sys.modules, 'torch' in sys.modules, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, stderr=-1, text=True) as owner:
        assert owner.stdout.readline().split() == ["1", "False", "False"]
        assert len(psutil.Process(owner.pid).children()) == 1
        owner.kill()
        # The worker shares this pipe, so it closes only when both are gone.
        assert owner.communicate(timeout=30) == ("", "")


@pytest.mark.parametrize("form", ["{}", r"\text{{{}}}", r"x_{{{}}}+1", r"\operatorname{{{}}}(x)"])
def test_code_that_reaches_the_worker_does_not_run(form, tmp_path):
    code = form.format(f"open('{tmp_path}/ran','w')")
    assert check_answer(code, "x+1") == -1
    warm_up()
    assert not symbolic.equivalent(Comparison(code, "x+1", 0.0))
    assert not list(tmp_path.iterdir())


def test_plain_async_answer_never_suspends():
    with pytest.raises(StopIteration) as finished:
        check_answer_async("B", "B").send(None)
    assert finished.value.value == 1


def test_loop_runs_while_a_formula_is_compared(monkeypatch):
    loop_ran = threading.Event()
    monkeypatch.setattr(symbolic, "equivalent", lambda *_: loop_ran.wait(10))

    async def main():
        asyncio.get_running_loop().call_soon(loop_ran.set)
        return await check_answer_async("x+1", "1+x")

    assert asyncio.run(main()) == 1
