# SPDX-License-Identifier: Apache-2.0
"""The real command on real Ray Data. scenario.py plays it once."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from tests.trainer.launch import NAMESPACE, ROOT, has_namespace

KEY = "sk-planted-0a1b2c3d4e5f"


@pytest.fixture(scope="module")
def played():
    with tempfile.TemporaryDirectory(prefix="cur") as name:  # short, for Ray's sockets
        folder = Path(name)
        # Keeping Ray on loopback is the command's own job, so it inherits no help.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "GLOO_"))}
        ours = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "TMPDIR": name, "COLUMNS": "200"}
        command = [NAMESPACE] * has_namespace() + [sys.executable, "-m", "tests.curation.scenario", name]
        done = subprocess.run(command, input=KEY, text=True, capture_output=True, env=inherited | ours, timeout=900)
        screens = {path.stem: path.read_text() for path in folder.glob("*.screen")}
        assert done.returncode == 0, (done.stderr[-3000:], screens)
        yield SimpleNamespace(folder=folder, screens=screens, **json.loads((folder / "notes.json").read_text()))


def test_a_killed_run_leaves_no_output_and_no_worker(played):
    assert played.killed == {"code": -9, "out": False, "answered": 4, "worker": False}, played.screens


def test_an_outage_on_a_cluster_stops_the_run_with_a_message_and_no_output(played):
    screen = played.screens["cut_off"]
    assert played.cut_off == {"code": 1, "out": False, "answered": 8}, screen
    assert "answered 503" in screen and "the same command resumes" in screen and "Traceback" not in screen


def test_no_run_starts_a_second_ray(played):
    assert len(list(played.folder.glob("ray/session_2*"))) == 3
    assert len(played.screens["cut_off"].splitlines()) == 3, played.screens["cut_off"]


def test_the_resumed_run_repeats_no_call_and_keeps_the_order(played):
    assert played.finished == {"code": 0, "out": True, "answered": 12}, played.screens
    assert played.distinct == 12
    extras = pq.read_table(played.folder / "out.parquet")["extra_info"].to_pylist()
    assert [(row["index"], row["id"]) for row in extras] == [(n, str(n)) for n in range(12) if n % 4]
    assert not list(played.folder.glob(".out*"))


def test_the_screen_shows_progress_and_the_funnel_and_nothing_of_rays(played):
    screen = played.screens["finished"]
    assert "12/12" in screen and "3 × the base model solves it without a tool" in screen
    assert "Kept 9 of 12 rows" in screen and len(screen.splitlines()) <= 10, screen


def test_the_key_reaches_the_workers_and_no_file(played):
    files = [path for path in played.folder.rglob("*") if path.is_file()]
    assert {"raylet.out", "gcs_server.out", "ray.log", "out.dropped.jsonl"} <= {path.name for path in files}
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []
    assert "Bearer [key]" in played.screens["cut_off"]
