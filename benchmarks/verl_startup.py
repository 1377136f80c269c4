# SPDX-License-Identifier: Apache-2.0
"""What being installed adds to a verl run that does not use us, beside the same start with verl's plugins off.

Each of a run's processes pays for `import verl`, and some for the registries too. We add nothing after these imports,
so the share of a whole start-up, which also starts Ray and loads a model, is smaller still.
"""

import os
import subprocess
import sys

from benchmarks.harness import Figures, run, scratch, seconds

REGISTRIES = [
    "verl.trainer.main_ppo",
    "verl.trainer.ppo.core_algos",
    "verl.experimental.agent_loop.agent_loop",
    "verl.experimental.reward_loop.reward_manager",
]
STARTS = {"import_verl": ["verl"], "with_the_trainer": REGISTRIES}


def start(modules: list[str], plugins: str) -> None:
    # Leaving at once keeps the time to shut down out of the baseline. verl hides a plugin that fails to load.
    loaded = f"('recipe.taco.plugin' in sys.modules) == {plugins == 'auto'}"
    code = f"import os, sys, {', '.join(modules)}; assert {loaded}, 'install taco-reward first'; os._exit(0)"
    environment = {**os.environ, "VERL_USE_EXTERNAL_PLUGINS": plugins}
    result = subprocess.run([sys.executable, "-c", code], cwd=scratch(), env=environment, capture_output=True)
    if result.returncode:
        sys.exit(result.stderr.decode())


def cpu_seconds(modules: list[str], plugins: str) -> float:
    return seconds(start, modules, plugins, clock=lambda: os.times().children_user + os.times().children_system)


def measure(repeats: int = 5) -> Figures:
    ratios = {}
    for name, modules in STARTS.items():
        pairs = [(cpu_seconds(modules, "none"), cpu_seconds(modules, "auto")) for _ in range(repeats)]
        without, with_us = map(min, zip(*pairs, strict=True))
        ratios[name] = with_us / without
    return ratios


if __name__ == "__main__":
    run(measure, at_most=dict.fromkeys(STARTS, 1.1))
