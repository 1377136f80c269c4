# SPDX-License-Identifier: Apache-2.0
"""Both quickstarts, from the wheel and in an empty folder. Each class goes to a test process of its own."""

import json
import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.test_packaging import source, wheel  # noqa: F401
from tests.trainer.launch import NAMESPACE, STARTUP, has_namespace

pytestmark = [pytest.mark.long, pytest.mark.trainer]
SHORT = ("--sft-steps", "20", "--rl-steps", "1")


@pytest.fixture
def quickstart(source, tmp_path):  # noqa: F811
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/python*/site-packages")
    wheel(source, "wheel").extractall(site)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (empty := tmp_path / "empty").mkdir()

    def quickstart(recipe, *arguments):
        command = [*[NAMESPACE] * has_namespace(), tmp_path / "env/bin/python", "-m", f"recipe.{recipe}.quickstart"]
        environment = os.environ | {"PYTHONPATH": str(STARTUP)}
        subprocess.run([*command, *arguments], cwd=empty, env=environment, check=True, timeout=1800)
        (out,) = empty.glob("runs/*")
        summary = json.loads((out / "summary.json").read_text())
        print(summary, file=sys.stderr)
        assert (out / "report.html").stat().st_size and summary["sampler_trainer_max_diff"] < 1e-4
        return summary["before"], summary["after"]

    return quickstart


class TestTaco:
    def test_it_runs_to_its_report(self, quickstart):
        before, after = quickstart("taco", *SHORT)
        assert before.keys() & after.keys() >= {"accuracy", "greedy_accuracy", "call_rate_easy"}

    @pytest.mark.learning
    def test_accuracy_rises_and_the_calls_follow_the_need(self, quickstart):
        before, after = quickstart("taco")
        assert after["accuracy"] >= before["accuracy"] + 0.20
        assert after["greedy_accuracy"] >= before["greedy_accuracy"] + 0.20
        assert after["call_rate_hard"] >= after["call_rate_easy"] + 0.40


class TestArgos:
    def test_it_runs_to_its_report(self, quickstart):
        before, after = quickstart("argos", *SHORT)
        assert before.keys() & after.keys() >= {"accuracy", "greedy_accuracy"}

    @pytest.mark.learning
    def test_grounding_rises(self, quickstart):
        before, after = quickstart("argos")
        assert after["grounding"] >= before["grounding"] + 0.20
