# SPDX-License-Identifier: Apache-2.0
"""What being installed adds to a verl run that does not use us, beside the same start with verl's plugins off.

Each of a run's processes pays for `import verl`, and some for the registries too. We add nothing after these imports,
so the share of a whole start-up, which also starts Ray and loads a model, is smaller still.
"""

import os
import resource
import subprocess
import sys
import tempfile
from typing import Annotated

import typer

TARGET = 1.10
REGISTRIES = [
    "verl.trainer.main_ppo",
    "verl.trainer.ppo.core_algos",
    "verl.experimental.agent_loop.agent_loop",
    "verl.experimental.reward_loop.reward_manager",
]
STARTS = {"import verl": ["verl"], "with the trainer and its registries": REGISTRIES}


def cpu_seconds(modules: list[str], plugins: str) -> float:
    # Leaving at once keeps the time to shut down out of the baseline. verl hides a plugin that fails to load.
    loaded = f"('recipe.taco.plugin' in sys.modules) == {plugins == 'auto'}"
    code = f"import os, sys, {', '.join(modules)}; assert {loaded}, 'install taco-reward first'; os._exit(0)"
    environment = {**os.environ, "VERL_USE_EXTERNAL_PLUGINS": plugins}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True)
    if result.returncode:
        sys.exit(result.stderr.decode())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(repeats: Annotated[int, typer.Option(min=1)] = 5) -> None:
    ratios = []
    for name, modules in STARTS.items():
        pairs = [(cpu_seconds(modules, "none"), cpu_seconds(modules, "auto")) for _ in range(repeats)]
        without, with_us = map(min, zip(*pairs, strict=True))
        ratios.append(with_us / without)
        print(f"{name}: {with_us:.2f} s of CPU, and {without:.2f} s with plugins off; ratio {ratios[-1]:.3f}")
    if max(ratios) > TARGET:
        sys.exit(f"The target is a ratio of at most {TARGET}.")


if __name__ == "__main__":
    typer.run(main)
