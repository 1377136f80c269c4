# SPDX-License-Identifier: Apache-2.0
"""One question to a saved model, through the loop that trained it. `ask` calls it."""

from PIL.Image import Image

from taco_reward.answers import unmatchable
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.episode.policy import Sampling
from taco_reward.episode.record import Episode
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.policies.loading import PlayConfig, load_checkpoint
from taco_reward.rewards.config import TacoScoring
from taco_reward.rewards.scoring import TacoScorer


async def play_one(model: str, problem: Problem, config: PlayConfig, scored: bool) -> tuple[Episode, list[Image]]:
    """The episode, and its crops as the model saw them."""
    _check(problem, scored)  # before the model, which can take minutes to load
    checkpoint = load_checkpoint(model, config)
    async with checkpoint.runner() as runner:
        policy = await checkpoint.policy(runner.codec)
        episode, trajectory = await runner.run(policy, runner.prompt(problem), Sampling(config.temperature))
    if scored:
        await TacoScorer(checkpoint.config.part(TacoScoring)).score_episode(episode, problem)
    return episode, trajectory.crops


def _check(problem: Problem, scored: bool) -> None:
    for image in problem.images:
        load_image(image)
    if not problem.question.replace(IMAGE_MARK, "").strip() or problem.question.count(IMAGE_MARK) > len(problem.images):
        raise DataError(f"The question must have some text, and at most one {IMAGE_MARK}, for its image.")
    if scored and (reason := unmatchable(problem.truth, problem.options)):
        raise DataError(f"--answer cannot be scored: {reason}. Give a short answer, or leave it out.")
