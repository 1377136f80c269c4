# SPDX-License-Identifier: Apache-2.0
"""What Argos's reward teaches the tiny model, against the same training without it. It runs without Ray.

    python -m benchmarks.argos_gain real-teachers   # the pointing task, with OWL-ViT and SAM-2 as teachers
    python -m benchmarks.argos_gain with-taco       # a task with calls and points, with exact masks as the teacher

No teacher takes part in the measurement: a held-out point is right if it lies on a red pixel.
"""

from dataclasses import replace
from enum import Enum

from transformers.utils import logging as transformers_logging

from benchmarks.harness import Figures, Measures, print_gains, run, scratch
from taco_reward.data.problem import Problem
from taco_reward.demo import tiny_taco
from taco_reward.demo.learner import Learner
from taco_reward.demo.practice import Practice, RememberingPython, grpo
from taco_reward.demo.tasks import panels, shapes
from taco_reward.demo.tasks.generated import Task
from taco_reward.demo.tiny_argos import EXACT_TEACHERS, WHOLE_TOKENS
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.evidence import Ogar
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Sampling
from taco_reward.episode.record import Episode
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.config import ArgosScoring, TacoScoring
from taco_reward.rewards.scoring import ArgosScorer, TacoScorer
from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.codec import Codec, Prompt
from taco_reward.verifier.claims import parse_claims

TRACES, HELD_OUT = 1600, 400


class Experiment(str, Enum):
    REAL_TEACHERS = "real-teachers"
    WITH_TACO = "with-taco"


class NamedShapes:
    """The pointing task, for a real detector: that finds a "red circle", but seldom a "red shape"."""

    def problems(self, count: int, seed: str) -> list[Problem]:
        return [replace(problem, visual="photo") for problem in shapes.problems(count, seed)]

    def traces(self, count: int, seed: str) -> list[Problem]:
        traces = shapes.traces(count, seed)
        return [replace(each, response=str(each.response).replace("red shape", f"red {each.truth}")) for each in traces]


def points_at_red(episode: Episode, prompt: Prompt) -> bool:
    (image,), claims = prompt.originals, parse_claims(episode.response())
    places = [(int(claim.x), int(claim.y)) for claim in claims if claim.x is not None and claim.y is not None]
    inside = [(x, y) for x, y in places if 0 <= x < image.width and 0 <= y < image.height]
    return len(claims) == len(inside) == 1 and image.getpixel(inside[0]) == shapes.COLOURS["red"]


async def measure(practice: Practice, prompts: list[Prompt]) -> Measures:
    found: dict[str, list[float]] = {}
    for name, sampling in {"sampled": Sampling(), "greedy": GREEDY}.items():
        episodes = [episode for episode, _ in await practice.play(prompts, sampling)]
        found[f"{name} grounding"] = [*map(points_at_red, episodes, prompts)]
        found[f"{name} accuracy"] = [bool(episode.score and episode.score.final == 1) for episode in episodes]
    return found


async def train(experiment: Experiment, seed: int = 0, sft_steps: int = 500, rl_steps: int = 60) -> Figures:
    transformers_logging.disable_progress_bar()
    folder, with_taco = scratch(), experiment is Experiment.WITH_TACO
    task: Task
    if with_taco:
        task, words, pictures = panels.Panels("pointed", right_point_share=0.4), [*panels.WORDS], 160
        config = tiny_taco.EPISODE.model_copy(update={"sandbox": SandboxConfig(preload=panels.HELPER)})
        teachers: dict = {"teachers": {"loader": EXACT_TEACHERS}, "bearing": "none"}
    else:
        task, words, pictures = NamedShapes(), [*shapes.SIDES], 48  # the teachers take 4 s for each
        config = EpisodeConfig.plain().model_copy(update={"max_pixels": shapes.VIEW_PIXELS})
        teachers = {"profile": "cpu", "teachers": {"cache_mb": 4096}}
    verifier = ArgosScoring.model_validate({"weights": {"reasoning": 0}, **teachers})
    by_rules, tool = TacoScorer(TacoScoring()), RememberingPython(config)
    by_argos = TacoScorer(TacoScoring(outcome="verifier", verifier=verifier)) if with_taco else ArgosScorer(verifier)

    tiny_taco.build(folder, seed, task, [*WHOLE_TOKENS, *words])
    learner = Learner(LocalPolicy(str(folder), seed=seed))
    codec = Codec(learner.policy.processor, tiny_taco.TEMPLATE, config)
    learner.imitate(
        [encode_trace(codec, each) for each in task.traces(TRACES, f"sft {seed}")], sft_steps, 32, 3e-3, seed
    )
    learner.model.save_pretrained(folder)

    runner = EpisodeRunner(codec, config, max_tokens=64)
    runner.tools = dict.fromkeys(runner.tools, tool)
    prompts = [*map(codec.prompt, task.problems(pictures, f"rl {seed}"))]
    held_out = [*map(codec.prompt, task.problems(HELD_OUT, f"held-out {seed}"))]
    cold = await measure(Practice(learner, runner, by_rules), held_out)
    print_gains("Cold start", cold)
    for title, score in {"RL on the answer alone": by_rules, "RL with Argos": by_argos}.items():
        learner = Learner(LocalPolicy(str(folder)))
        steps = Practice(learner, runner, score).reinforce(
            prompts, Ogar() if with_taco else grpo, 3e-4, rl_steps, 8, seed
        )
        async for _ in steps:
            pass
        figures = print_gains(title, await measure(Practice(learner, runner, by_rules), held_out), cold)
    await tool.close()
    return figures


if __name__ == "__main__":
    run(train)
