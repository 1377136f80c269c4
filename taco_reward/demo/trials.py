# SPDX-License-Identifier: Apache-2.0
"""The tasks and arms of `recipe.taco.compare`, and one run of an arm on a task."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from transformers import AutoProcessor

from taco_reward.demo import tiny_taco
from taco_reward.demo.comparison import Result, Trial, step_rates
from taco_reward.demo.learner import Learner
from taco_reward.demo.practice import Practice, RememberingPython, grpo
from taco_reward.demo.tasks import pair, panels, zoom
from taco_reward.demo.tasks.generated import Task
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.evidence import credit_rule
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Sampling
from taco_reward.episode.trajectory import Trajectory
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards import call_cost
from taco_reward.rewards.config import TacoConfig
from taco_reward.rewards.scoring import TacoScorer
from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.codec import Codec, Prompt

TRACES, PROBLEMS, HELD_OUT = 1600, 160, 200
PROMPTS = 8  # in a step
RATES, COSTS = (2e-4, 3e-4, 4.5e-4, 7e-4), (0.1, 0.4)


@dataclass(frozen=True)
class Arm:
    fields: dict[str, Any] = field(default_factory=dict)  # under `taco.`
    lr: float = 3e-4
    cost: float = 0.0
    term: str | None = None  # of `rewards.call_cost`, whose weight is the cost. Else that is `redundant_call_cost`
    estimator: str = "ogar"

    def candidates(self) -> list[tuple[float, float]]:
        """The learning rates and costs that tuning tries: four for every arm."""
        return [*product(RATES[1:3], COSTS)] if self.cost else [(lr, 0.0) for lr in RATES]

    def settings(self, cost: float) -> dict[str, Any]:
        if not self.term:
            return self.fields | {"redundant_call_cost": cost}
        return self.fields | {"terms": {"call_cost": {"_target_": f"{call_cost.__name__}.{self.term}", "weight": cost}}}


# Each has the best of its candidates in `--tune`. The ablations were not tuned, and have TACO's learning rate.
ARMS = {
    "grpo": Arm({"probes": False}, lr=4.5e-4, estimator="grpo"),
    "grpo-cost": Arm({"probes": False}, lr=4.5e-4, cost=0.1, term="every_call", estimator="grpo"),
    "taco": Arm(lr=3e-4),
    "cost": Arm(lr=4.5e-4, cost=0.4),
    "likelihood": Arm({"likelihood_probes": True}, lr=4.5e-4),
    "likelihood-cost": Arm({"likelihood_probes": True}, lr=4.5e-4, cost=0.4),
    "ours": Arm(lr=4.5e-4, cost=0.4, term="redundant_calls"),
    "grpo-redundant": Arm({"likelihood_probes": True}, lr=4.5e-4, cost=0.4, term="redundant_calls", estimator="grpo"),
    "no-ogar": Arm({"use_ogar": False}),
    "no-dapr": Arm({"use_dapr": False}),
}


@dataclass(frozen=True)
class Setup:
    task: Task
    rl_steps: int
    target: float = 0.9  # the accuracy to which steps are counted
    arms: Sequence[str] = tuple(ARMS)[:8]  # unless others are named
    sft_steps: int = 300
    helper: str = panels.HELPER
    words: Sequence[str] = panels.WORDS
    max_calls: int = 1
    max_tokens: int = 40


SETUPS = {
    "harmless": Setup(panels.HARMLESS, 50),
    "rare": Setup(panels.RARE, 70, target=0.8),
    "noisy": Setup(panels.NOISY, 50, sft_steps=400),
    "pair": Setup(pair, 30, sft_steps=500, helper=zoom.HELPER, words=(), max_calls=3, max_tokens=96),
    "zoom": Setup(zoom, 60, sft_steps=400, helper=zoom.HELPER, words=zoom.SIZE_WORDS, max_tokens=64),
}


class Trials:
    """The runs of a task share its data and its sandbox, and those of a seed their cold start."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        self.setup, self._folder = setup, folder
        shown = tiny_taco.EPISODE.model_dump(include={"max_pixels", "max_crop_pixels"})
        self._fields: dict[str, Any] = dict(
            shown, max_calls=setup.max_calls, sandbox=SandboxConfig(preload=setup.helper)
        )
        self.tool = RememberingPython(TacoConfig(**self._fields))

    async def run(self, trial: Trial) -> Result:
        config = TacoConfig(**self._fields, **ARMS[trial.arm].settings(trial.cost))
        learner = self.cold_start(trial.seed)
        rule = credit_rule(config) if ARMS[trial.arm].estimator == "ogar" else grpo
        steps = self.practice(learner, config).reinforce(
            self.prompts, rule, trial.lr, trial.rl_steps, PROMPTS, trial.seed
        )
        curve = [step_rates(episodes) async for episodes in steps]

        test = self.practice(learner, TacoConfig(**self._fields, probes=False))
        sampled, greedy = [
            step_rates([e for e, _ in await test.play(self.held_out, how)]) for how in (Sampling(), GREEDY)
        ]
        columns = {name: [rates[name] for rates in curve] for name in curve[0]}
        return Result(
            **trial.model_dump(),
            target=self.setup.target,
            held_out=sampled | {"greedy": greedy["accuracy"]},
            curve=columns,
        )

    def practice(self, learner: Learner, config: TacoConfig) -> Practice:
        runner = EpisodeRunner(self.codec, config, self.setup.max_tokens)
        runner.tools["python"] = self.tool
        return Practice(learner, runner, TacoScorer(config))

    def cold_start(self, seed: int) -> Learner:
        folder = self._folder / f"cold-{seed}-{self.setup.sft_steps}"
        if not (folder / "done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            tiny_taco.build(folder, seed, self.setup.task, self.setup.words)
            learner = Learner(LocalPolicy(str(folder)))
            learner.imitate(self.traces, self.setup.sft_steps, 32, 3e-3, seed)
            learner.model.save_pretrained(folder)
            (folder / "done").touch()
        return Learner(LocalPolicy(str(folder)))

    @cached_property
    def codec(self) -> Codec:
        """The vocabulary is the same for every seed."""
        tiny_taco.build(self._folder / "base", 0, self.setup.task, self.setup.words)
        return Codec(AutoProcessor.from_pretrained(self._folder / "base"), tiny_taco.TEMPLATE, tiny_taco.EPISODE)

    @cached_property
    def traces(self) -> list[Trajectory]:
        return [encode_trace(self.codec, trace) for trace in self.setup.task.traces(TRACES, "sft")]

    @cached_property
    def prompts(self) -> list[Prompt]:
        return [*map(self.codec.prompt, self.setup.task.problems(PROBLEMS, "rl"))]

    @cached_property
    def held_out(self) -> list[Prompt]:
        return [*map(self.codec.prompt, self.setup.task.problems(HELD_OUT, "held-out"))]
