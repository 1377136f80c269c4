# SPDX-License-Identifier: Apache-2.0
"""One curation, by the real command: killed, then stopped by an outage on a cluster, then finished.

A program of its own, so that the server, the Ray head and the command can share one loopback-only namespace.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from taco_reward.utils.loopback import loopback_ray
from tests.chat_server import ChatServer
from tests.curation.curating import served, taco_models, write_rows

NAMES = [f"hard {n}" if n % 4 else "easy" for n in range(12)]
ANSWERED = 4  # calls, in each of the two runs that end early


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Scenario(ChatServer):
    def __init__(self, folder, key):
        super().__init__(self.reply, key=key)
        self.folder, self.answered, self.lock, self.stuck = folder, [], threading.Lock(), threading.Event()
        self.limit, self.trouble = ANSWERED, "hang"

    def reply(self, request):
        self.answered.append(json.dumps(request.body))
        return taco_models(request)

    def answer(self, request):
        with self.lock:
            if len(self.answered) < self.limit:
                return super().answer(request)
        self.stuck.set()
        if self.trouble == "hang":
            self._closing.wait()
        return 503, {"error": f"Not now, {request.headers.get('authorization')}"}

    def command(self, name, *arguments):
        settings = [*served("taco-rl", self), "base.api_key_env=BASE_KEY", "stages.fidelity=false", "max_retries=1"]
        program = [Path(sys.executable).with_name("taco-reward"), "curate", "taco-rl", "in.jsonl", "--profile", "cpu"]
        with (self.folder / f"{name}.screen").open("w") as screen:
            return subprocess.Popen(
                [*program, "--out", "out.parquet", *settings, *arguments],
                cwd=self.folder,
                env=os.environ | {"BASE_KEY": self.key},
                stdout=screen,
                stderr=subprocess.STDOUT,
            )

    def note(self, process):
        try:
            code = process.wait(240)
        finally:
            process.kill()
        return {"code": code, "out": (self.folder / "out.parquet").exists(), "answered": len(self.answered)}

    def killed(self):
        process = self.command("killed")
        while process.poll() is None and len(list(self.folder.glob("out.cache/*/[!.]*"))) < ANSWERED:
            time.sleep(0.05)
        assert process.poll() is None and self.stuck.wait(30), (self.folder / "killed.screen").read_text()
        family = psutil.Process(process.pid).children(recursive=True)
        (worker,) = [child for child in family if is_alive(child) and "MapWorker" in "".join(child.cmdline())]
        process.kill()
        deadline = time.monotonic() + 60
        while (survives := is_alive(worker)) and time.monotonic() < deadline:
            time.sleep(0.1)
        for child in family:  # some of Ray's own helpers linger
            with suppress(psutil.NoSuchProcess):
                child.kill()
        return self.note(process) | {"worker": survives}

    def cut_off(self):
        self.limit, self.trouble = 2 * ANSWERED, 503
        with loopback_ray():
            import ray

            try:  # The head does not hold the key, and its one CPU goes to the worker.
                head = ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
                return self.note(self.command("cut_off", "--address", head.address_info["gcs_address"]))
            finally:
                ray.shutdown()

    def finished(self):
        self.limit = 1000
        return self.note(self.command("finished", "batch_size=5"))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    write_rows(folder, [{"id": str(n), "question": f"{name}? {n}"} for n, name in enumerate(NAMES)])
    with Scenario(folder, sys.stdin.read()) as scenario:
        notes = {step.__name__: step() for step in (scenario.killed, scenario.cut_off, scenario.finished)}
        (folder / "notes.json").write_text(json.dumps(notes | {"distinct": len(set(scenario.answered))}))
