# SPDX-License-Identifier: Apache-2.0
"""Starts our entry points as users do, inside a loopback-only network namespace where the machine allows one."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import torch

from taco_reward.demo.stages import overrides

ROOT = Path(__file__).parents[2]
MAIN_PPO = "taco_reward.backend.cpu"  # verl.trainer.main_ppo, on a CPU
STARTUP = ROOT / "tests/startup"
NAMESPACE = str(ROOT / "tests/loopback-only")


@cache
def has_namespace():
    return subprocess.run([NAMESPACE, "true"], capture_output=True).returncode == 0


def script(recipe, name="qwen2_5_vl_7b"):
    return ROOT / f"recipe/{recipe}/run_{name}_fsdp.sh"


def stock(recipe):
    """What makes verl's own `main_ppo` take a recipe's config."""
    return ["--config-path", f"pkg://recipe.{recipe}.config", "--config-name", f"{recipe}_trainer", "backend=cpu"]


class Run:
    """`program` is a module's name, or a script's path."""

    def __init__(self, folder, program, arguments, steps, wrapper=(), environment=None):
        self.folder = folder
        (folder / "spy").mkdir(parents=True, exist_ok=True)
        fixed = {"trainer.default_local_dir": folder, "trainer.total_training_steps": steps, "trainer.logger": ["file"]}
        start = [str(program)] if isinstance(program, Path) else [sys.executable, "-m", program]
        flags = 4 * (arguments[0] == "--config-path")
        command = [*wrapper, *start, *arguments[:flags], *overrides(fixed), *arguments[flags:]]
        # Keeping Ray on loopback is the launch's own job, so it inherits no help.
        helps = ("RAY_", "GLOO_", "HF_HUB_OFFLINE")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(helps)}
        ours = {
            "PYTHON": sys.executable,
            "NGPUS_PER_NODE": "1",
            "PYTHONPATH": f"{ROOT}:{STARTUP}",
            "OMP_NUM_THREADS": "1",
            "SPY_FOLDER": str(folder / "spy"),
            "VERL_FILE_LOGGER_PATH": str(folder / "metrics.jsonl"),
        }
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [NAMESPACE] * has_namespace() + command,
                cwd=folder,
                env=inherited | ours | (environment or {}),
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def finish(self, code=0):
        try:
            assert self.process.wait(timeout=900) == code, self.log[-6000:]
        finally:
            self.process.kill()
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def metrics(self):
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return {line["step"]: line["data"] for line in lines}

    @property
    def forward_passes(self):
        """Each is a list of rows, as `spy` saw them."""
        return [torch.load(path) for path in sorted((self.folder / "spy").glob("*.pt"))]

    @property
    def updates(self):
        """The gradient and the change of each weight, for each step of the optimiser."""
        return [torch.load(path) for path in sorted((self.folder / "spy").glob("*.update"))]

    def trained_rows(self, step=None):
        rows = [row for rows in self.forward_passes for row in rows if row["training"]]
        return [row for row in rows if step in (None, row["global_steps"])]


def expected_position_ids(token_ids, image_token_id):
    """Qwen's mRoPE, worked out here for images of 2 × 2 tokens: rows are text, time, height and width."""
    columns, position, inside = [], 0, 0
    for index, token in enumerate(token_ids):
        if token == image_token_id:
            columns.append([index, position, position + inside // 2, position + inside % 2])
            inside = (inside + 1) % 4
            position += 2 * (inside == 0)
        else:
            columns.append([index, position, position, position])
            position += 1
    return torch.tensor(columns).T.tolist()
