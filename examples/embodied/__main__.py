# SPDX-License-Identifier: Apache-2.0
"""From a simulator's expert to a closed-loop success rate: `python -m examples.embodied planning`, or `control`."""

import asyncio
import json
import os
import time
from enum import Enum
from pathlib import Path
from pkgutil import resolve_name
from statistics import fmean
from typing import Annotated, Any

import typer
from transformers.utils.logging import disable_progress_bar
from typer import Argument, Option

from taco_reward.demo.stages import fresh_folder
from taco_reward.errors import ConfigError, plain_errors

AT_ONCE, FILMED = 16, 5  # episodes
SEEDS = 10**6  # of the simulator, for each of a run's three uses


class Name(str, Enum):
    planning = "planning"
    control = "control"


@plain_errors()
def main(
    name: Name,
    overrides: Annotated[list[str] | None, Argument(help="Hydra overrides for RL.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder.", show_default="runs/embodied/NAME")] = None,
    seed: Annotated[int, Option(min=0, help="For the data, the model, the sampling and the unseen episodes.")] = 0,
    sft_steps: Annotated[int, Option(min=1)] = 1200,
    rl_steps: Annotated[int, Option(min=1)] = 40,
    episodes: Annotated[int, Option(min=1, max=SEEDS, help="For each policy.")] = 200,
    compare: Annotated[bool, Option("--compare", help="Also run RL on the outcome alone.")] = False,
) -> None:
    """Teach a tiny model to act in a simulator, and to point at what it acts on."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # at this size, threads get in each other's way
    try:
        from examples.embodied import demonstrations, driver, film, model, training

        make_world = resolve_name(f"examples.embodied.{name.value}:{name.value.title()}")
    except ModuleNotFoundError as error:
        raise ConfigError(f"{error}. On Python 3.11 or 3.12, run: pip install -e '.[embodied]'") from None
    disable_progress_bar()
    started, out = time.monotonic(), fresh_folder(out or Path("runs/embodied", name.value))
    worlds = [make_world() for _ in range(min(AT_ONCE, episodes))]
    world, unseen = worlds[0], range(3 * seed * SEEDS, 3 * seed * SEEDS + episodes)

    print(f"Recording the expert in {out}")
    rows = min(sft_steps * training.SFT_BATCH, world.demonstrations)
    traces = demonstrations.write_rows(world, rows, unseen.start + SEEDS, out / "data/sft")
    problems = demonstrations.write_rows(world, rl_steps * training.RL_BATCH, unseen.start + 2 * SEEDS, out / "data/rl")
    model.build(out / "base", world, traces, seed)
    cold = training.cold_start(out / "base", training.prepare(traces), out / "sft", sft_steps)
    results: dict[str, Any] = {"random": {"success": fmean(driver.succeeds_at_random(world, n) for n in unseen)}}

    def measure(policy: str, checkpoint: Path) -> None:
        with driver.serving(checkpoint) as url:
            played = asyncio.run(driver.drive(url, worlds, unseen))
        film.write_gif(played[:FILMED], out / f"{policy}.gif")
        results[policy] = driver.rates(played)
        print(f"{policy}: {results[policy]}")

    measure("before", cold)
    arms = {"after": overrides or []}
    if compare:
        arms["outcome_only"] = [*arms["after"], "argos.weights.grounding=0"]
    prepared = training.prepare(problems)
    for arm, arguments in arms.items():
        measure(arm, training.reinforce(world, cold, prepared, out / arm, rl_steps, seed, arguments))

    settings = {"name": name.value, "seed": seed, "episodes": episodes, "sft_steps": sft_steps, "rl_steps": rl_steps}
    summary = settings | results | {"seconds": round(time.monotonic() - started)}
    (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    print(f"random: {results['random']}\nSummary: {out / 'summary.json'}\nEpisodes: {out / 'after.gif'}")


if __name__ == "__main__":
    typer.run(main)
