# SPDX-License-Identifier: Apache-2.0
"""The tasks and arms of `recipe.taco.compare`, and one run of an arm on a task."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, ClassVar, cast

from transformers import AutoProcessor

from taco_reward.demo import tiny_taco
from taco_reward.demo.comparison import Result, Trial, step_rates
from taco_reward.demo.learner import Learner
from taco_reward.demo.practice import Practice, RememberingPython, grpo
from taco_reward.demo.tasks import pair, panels, signs, zoom
from taco_reward.demo.tasks.generated import Task
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode import frugality
from taco_reward.episode.evidence import credit_rule
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Sampling
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.config import TacoConfig
from taco_reward.rewards.scoring import TacoScorer
from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.codec import Codec, Prompt

WARM_UP = 4  # steps. Without them, accuracy often falls at first
RATES = (3.5e-4, 5.5e-4, 9e-4)  # which tuning tries for every arm
SOUND, ATTEMPTS = 0.9, 6  # of a cold start: the share of items on which it must describe the picture rightly


@dataclass(frozen=True)
class Arm:
    fields: dict[str, Any] = field(default_factory=dict)  # under `taco.`
    lr: float = 5.5e-4
    estimator: str = "ogar"
    imitates: bool = False  # the ideal response to each prompt, which no credit rule is told


# Each of the first five has its best rate in `--tune`. The ablations were not tuned.
ARMS = {
    "grpo": Arm({"probes": False}, lr=3.5e-4, estimator="grpo"),
    "hdpo": Arm({"credit": f"{frugality.__name__}.Hdpo", "probes": False}),
    "taco": Arm(),
    "frugal": Arm({"credit": f"{frugality.__name__}.Frugal", "use_ogar": False}, lr=3.5e-4),
    "imitation": Arm({"probes": False}, estimator="grpo", imitates=True),
    "no-ogar": Arm({"use_ogar": False}),
    "no-dapr": Arm({"use_dapr": False}),
}
COMPARED = tuple(ARMS)[:5]


@dataclass(frozen=True)
class Setup:
    task: Task
    rl_steps: int
    target: float = 0.9  # the accuracy to which steps are counted
    sft_steps: int = 300
    helper: str = panels.HELPER
    words: Sequence[str] = panels.WORDS
    max_calls: int = 1
    max_tokens: int = 40
    traces: int = 1600
    problems: int = 160
    held_out: int = 200
    checked: int = 64
    prompts: int = 8  # in a step
    lr: float | None = None  # for every arm, where their own were tuned on another model

    @property
    def arms(self) -> list[str]:
        """Those that it can run. Only the panel tasks know their ideal responses."""
        return [name for name, arm in ARMS.items() if isinstance(self.task, panels.Panels) or not arm.imitates]


SETUPS = {
    "harmless": Setup(panels.HARMLESS, 50),
    "rare": Setup(panels.RARE, 70, target=0.8),
    "noisy": Setup(panels.NOISY, 50, sft_steps=400),
    "pair": Setup(pair, 30, sft_steps=500, helper=zoom.HELPER, words=(), max_calls=3, max_tokens=96),
    "zoom": Setup(zoom, 60, sft_steps=400, helper=zoom.HELPER, words=zoom.SIZE_WORDS, max_tokens=64),
    "signs": Setup(
        signs,
        30,
        sft_steps=90,
        helper=signs.HELPER,
        max_tokens=72,
        traces=240,
        problems=64,
        held_out=100,
        checked=48,
        prompts=4,
        lr=3.5e-4,
    ),
}


class Trials:
    """The runs of a task share its data and its sandbox, and those of a seed their cold start. On the tiny model."""

    limits: ClassVar[dict[str, int]] = tiny_taco.EPISODE.model_dump(include={"max_pixels", "max_crop_pixels"})

    def __init__(self, setup: Setup, folder: Path) -> None:
        self.setup, self._folder = setup, folder
        self._fields: dict[str, Any] = dict(
            self.limits, max_calls=setup.max_calls, sandbox=SandboxConfig(preload=setup.helper)
        )
        self.tool = RememberingPython(TacoConfig(**self._fields))

    async def run(self, trial: Trial) -> Result:
        arm = ARMS[trial.arm]
        config = TacoConfig(**self._fields, **arm.fields)
        learner, soundness = await self.cold_start(trial.seed)
        rule = credit_rule(config) if arm.estimator == "ogar" else grpo
        ideal = self.ideal if arm.imitates else []
        steps = self.practice(learner, config).reinforce(
            self.prompts, rule, trial.lr, trial.rl_steps, self.setup.prompts, trial.seed, WARM_UP, ideal
        )
        curve = [step_rates(episodes) async for episodes in steps]

        sampled, greedy = [step_rates(await self._test(learner, self.held_out, how)) for how in (Sampling(), GREEDY)]
        columns = {name: [rates[name] for rates in curve] for name in curve[0]}
        return Result(
            **trial.model_dump(),
            target=self.setup.target,
            cold_start=soundness,
            held_out=sampled | {"greedy": greedy["accuracy"]},
            curve=columns,
        )

    def practice(self, learner: Learner, config: TacoConfig) -> Practice:
        runner = EpisodeRunner(self.codec, config, self.setup.max_tokens)
        runner.tools["python"] = self.tool
        return Practice(learner, runner, TacoScorer(config))

    async def cold_start(self, seed: int) -> tuple[Learner, float]:
        """The first sound one, since SFT at this size is a lottery; or else the best. With its soundness."""
        folder = self._folder / f"cold-{seed}-{self.setup.sft_steps}"
        mark = folder / "soundness"
        if not mark.exists():
            shutil.rmtree(folder, ignore_errors=True)
            best, rng = -1.0, Random(seed)
            self._build(folder, seed)
            for _ in range(ATTEMPTS):
                learner = self._imitate(folder / "draft", rng)
                soundness = await self._soundness(learner)
                if soundness > best:
                    best = soundness
                    learner.model.save_pretrained(folder)
                if best >= SOUND:
                    break
            else:
                print(f"No cold start of seed {seed} is sound: the best has {best:.2f}. Raise --sft-steps.")
            mark.write_text(str(best))
        return self._load(folder, seed), float(mark.read_text())

    def _build(self, folder: Path, seed: int) -> None:
        tiny_taco.build(folder, seed, self.setup.task, self.setup.words)

    def _load(self, folder: Path, seed: int) -> Learner:
        return Learner(LocalPolicy(str(folder)))

    def _imitate(self, draft: Path, rng: Random) -> Learner:
        self._build(draft, rng.getrandbits(31))
        learner = Learner(LocalPolicy(str(draft)))
        learner.imitate(self.traces, self.setup.sft_steps, 32, 3e-3, rng.getrandbits(31))
        shutil.rmtree(draft)
        return learner

    async def _soundness(self, learner: Learner) -> float:
        """How often it names the red panel and the letter's size. That comes before any call, so it favours no arm."""

        def opening(response: str | None) -> str:
            return re.split("<code>|</think>", response or "")[0]

        traces = self.setup.task.traces(self.setup.checked, "check")
        pairs = zip(await self._test(learner, [*map(self.codec.prompt, traces)], GREEDY), traces, strict=True)
        return round(fmean(opening(episode.response()) == opening(trace.response) for episode, trace in pairs), 3)

    async def _test(self, learner: Learner, prompts: Sequence[Prompt], sampling: Sampling) -> list[Episode]:
        practice = self.practice(learner, TacoConfig(**self._fields, probes=False))
        return [episode for episode, _ in await practice.play(prompts, sampling)]

    @cached_property
    def codec(self) -> Codec:
        """The vocabulary is the same for every seed."""
        self._build(self._folder / "base", 0)
        processor = AutoProcessor.from_pretrained(self._folder / "base")
        return Codec(processor, tiny_taco.TEMPLATE, TacoConfig(**self._fields))

    @cached_property
    def traces(self) -> list[Trajectory]:
        return [encode_trace(self.codec, trace) for trace in self.setup.task.traces(self.setup.traces, "sft")]

    @cached_property
    def prompts(self) -> list[Prompt]:
        return [*map(self.codec.prompt, self.setup.task.problems(self.setup.problems, "rl"))]

    @cached_property
    def ideal(self) -> list[Trajectory]:
        task = cast(panels.Panels, self.setup.task)
        return [encode_trace(self.codec, trace) for trace in task.ideal(self.setup.problems, "rl")]

    @cached_property
    def held_out(self) -> list[Prompt]:
        return [*map(self.codec.prompt, self.setup.task.problems(self.setup.held_out, "held-out"))]
