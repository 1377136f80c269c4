# SPDX-License-Identifier: Apache-2.0
"""One question to a saved model, in this process and through the loop that trained it."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from PIL.Image import Image
from pydantic import Field
from transformers.utils import cached_file
from transformers.utils import logging as transformers_logging

from taco_reward.answers import unmatchable
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.episode.record import Episode
from taco_reward.errors import ConfigError, DataError
from taco_reward.images import load_image
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.checkpoint import find_model, with_saved
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.coordinates import Coordinates, native_coordinates
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.tokens.prompt import load_template, saved_template
from taco_reward.utils.settings import parse_overrides


class AskConfig(EpisodeConfig):
    """A field that is not set follows the checkpoint, where that has a value for it."""

    max_tokens: int = Field(default=4096, ge=1)
    temperature: float = Field(default=0.0, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**63)
    coordinates: Coordinates | None = None  # for a model trained by Argos; None takes the model's own


def read_config(file: Path | None, overrides: Sequence[str]) -> AskConfig:
    """Only from a file that the user names: one that came with a model could switch off the sandbox's isolation."""
    try:
        base = yaml.safe_load(file.expanduser().read_bytes()) if file else None
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"--config {file} cannot be read: {error}. Give a YAML file of settings.") from None
    if not isinstance(base, dict | None):
        raise ConfigError(f"--config {file} holds no settings. Write one `key: value` a line.")
    return parse_overrides(AskConfig, overrides, base)


async def play_one(model: str, problem: Problem, config: AskConfig, scored: bool) -> tuple[Episode, list[Image]]:
    """The episode, and its crops as the model saw them."""
    _check(problem, scored)  # before the model, which can take minutes to load
    policy, codec, config = _load(find_model(model), config)
    async with EpisodeRunner(codec, config, config.max_tokens) as runner:
        episode, trajectory = await runner.run(policy, codec.prompt(problem), Sampling(config.temperature))
    if scored:
        episode.score = await Scorer(config).score(episode)
    return episode, trajectory.crops


def _check(problem: Problem, scored: bool) -> None:
    for image in problem.images:
        load_image(image)
    if not problem.question.replace(IMAGE_MARK, "").strip() or problem.question.count(IMAGE_MARK) > 1:
        raise DataError(f"The question must have some text, and at most one {IMAGE_MARK}.")
    if scored and (reason := unmatchable(problem.truth, problem.options)):
        raise DataError(f"--answer cannot be scored: {reason}. Give a short answer, or leave it out.")


def _load(model: str, config: AskConfig) -> tuple[LocalPolicy, Codec, AskConfig]:
    transformers_logging.disable_progress_bar()
    try:
        if not cached_file(model, "config.json", _raise_exceptions_for_missing_entries=False):
            raise OSError("there is no config.json")
        recipe = "argos" if saved_template(model, "argos") and not saved_template(model) else "taco"
        config = with_saved(config, model, recipe, {"max_response_length": "max_tokens"})
        policy = LocalPolicy(model, seed=config.seed)
    except ConfigError:
        raise
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot load the model {model}: {str(error).partition(chr(10))[0].rstrip('.')}. Give a vision-language "
            "model's name on the Hub, a run's folder, RUN/global_step_N or RUN/global_step_N/actor/huggingface."
        ) from None
    template = load_template(model, config.prompt_template, recipe)
    if recipe == "taco":
        return policy, Codec(policy.processor, config.template(model), config), config
    views, coordinates = GroundedViews(max_pixels=config.max_pixels), config.coordinates or native_coordinates(model)
    return (
        policy,
        GroundedCodec(policy.processor, template, views, coordinates),
        config.model_copy(update=EpisodeConfig.plain().model_dump(include={"dialect", "max_calls"})),
    )
