# SPDX-License-Identifier: Apache-2.0
"""Loads a checkpoint to play it as it was trained. `ask`, `serve`, `evaluate` and the quickstarts all use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from pydantic import Field
from transformers import AutoProcessor
from transformers.utils import cached_file
from transformers.utils import logging as transformers_logging

from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Policy
from taco_reward.errors import ConfigError
from taco_reward.policies.endpoint import EndpointPolicy
from taco_reward.policies.local import LocalPolicy
from taco_reward.policies.server import connect
from taco_reward.tokens.checkpoint import find_model, saved_settings, with_saved
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.coordinates import Coordinates, native_coordinates
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.tokens.prompt import load_template, saved_template


class PlayConfig(EpisodeConfig, GroundedViews):
    """A field that is not set follows the checkpoint, where that has a value for it."""

    max_tokens: int = Field(default=4096, ge=1)  # of a response, observations included
    max_prompt_tokens: int = Field(default=8192, ge=1)  # or the training's limit, if that is higher
    temperature: float = Field(default=0.0, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**63)
    coordinates: Coordinates | None = None  # for a model trained by Argos; None takes the model's own
    max_concurrent: int = Field(default=64, ge=1)  # episodes
    endpoint: str | None = None  # the URL of a `vllm serve`. None runs the model in this process
    endpoint_model: str | None = None  # its name there, if the server was started on a copy


Config = TypeVar("Config", bound=PlayConfig)


@dataclass(frozen=True)
class Checkpoint(Generic[Config]):
    """All but the weights, which `policy` loads, so that a command can check its input first."""

    path: str
    recipe: str
    config: Config
    processor: Any
    template: str

    def runner(self, kind: type[EpisodeRunner] = EpisodeRunner) -> EpisodeRunner:
        config = self.config
        if self.recipe == "argos":
            assert config.coordinates
            codec: Codec = GroundedCodec(self.processor, self.template, config, config.coordinates)
        else:
            codec = Codec(self.processor, self.template, config)
        return kind(codec, config, config.max_tokens)

    async def policy(self, codec: Codec) -> Policy:
        config = self.config
        if config.endpoint:
            server = await connect(config.endpoint, config.endpoint_model, self.path, config.max_concurrent)
            # On a CPU, vLLM 0.24.0 dies on a seeded prompt that it reads in chunks. Only the user may risk that.
            is_seeded = "seed" in config.model_fields_set or not server.is_on_cpu
            if config.temperature and not is_seeded:
                print("The endpoint runs on a CPU, so its samples are not seeded. See `seed` in docs/evaluation.md.")
            return EndpointPolicy(server, codec, self.processor, config.seed if is_seeded else None)
        with _loading(self.path):
            if torch.cuda.is_available():
                return LocalPolicy(self.path, seed=config.seed, device="cuda", max_batch_tokens=131072)
            return LocalPolicy(self.path, seed=config.seed)


def load_checkpoint(model: str, config: Config, recipe: str | None = None) -> Checkpoint[Config]:
    """`model` is a run's folder, a `global_step_N` folder, a model's folder or a Hub name."""
    if config.endpoint_model and not config.endpoint:
        raise ConfigError("endpoint_model names a model on a server. Give --endpoint too.")
    transformers_logging.disable_progress_bar()
    path = find_model(model)
    with _loading(path):
        if not cached_file(path, "config.json", _raise_exceptions_for_missing_entries=False):
            raise OSError("there is no config.json")
        recipe = recipe or ("argos" if saved_template(path, "argos") and not saved_template(path) else "taco")
        saved = saved_settings(path, recipe)
        if "max_tokens" not in config.model_fields_set and "max_response_length" in saved:
            config = config.model_copy(update={"max_tokens": saved["max_response_length"]})
        config = with_saved(config, path, recipe, saved, {"max_response_length": config.max_tokens})
        processor = AutoProcessor.from_pretrained(path, trust_remote_code=False)
    changes: dict[str, Any] = {}
    if "max_prompt_tokens" not in config.model_fields_set:
        changes["max_prompt_tokens"] = max(config.max_prompt_tokens, saved.get("max_prompt_length", 0))
    if recipe == "argos":
        changes |= EpisodeConfig.plain().model_dump(include={"dialect", "max_calls"})
        changes["coordinates"] = config.coordinates or native_coordinates(path)
    template = config.template(path) if recipe == "taco" else load_template(path, config.prompt_template, recipe)
    return Checkpoint(path, recipe, config.model_copy(update=changes), processor, template)


@contextmanager
def _loading(model: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot load the model {model}: {str(error).partition(chr(10))[0].rstrip('.')}. Give a model's name on "
            "the Hub, a run's folder, RUN/global_step_N or RUN/global_step_N/actor/huggingface."
        ) from None
