# SPDX-License-Identifier: Apache-2.0
"""Prompt lengths, by the code that training uses. The only part of `prepare` that loads transformers."""

from functools import cached_property
from typing import Any

from transformers import AutoProcessor

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.errors import ConfigError
from taco_reward.tokens.checkpoint import find_model, saved_settings
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.tokens.prompt import load_template


class PromptLengths:
    def __init__(self, model: str, recipe: str, max_pixels: int | None) -> None:
        self._model = find_model(model)
        self._views = {"max_pixels": max_pixels} if max_pixels else {}
        try:
            self._processor = AutoProcessor.from_pretrained(self._model)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--model {model}: name a model folder or a Hub model. {error}") from None
        self._for_images = self._argos if recipe == "argos" else self._taco

    def __call__(self, problem: Problem) -> int:
        return len((self._argos if problem.video else self._for_images).prompt(problem).token_ids)

    @cached_property
    def _taco(self) -> Codec:
        config = EpisodeConfig.model_validate(self._settings("taco", "max_pixels"))
        return Codec(self._processor, load_template(self._model), config)

    @cached_property
    def _argos(self) -> Codec:
        views = GroundedViews.model_validate(self._settings("argos", *GroundedViews.model_fields))
        coordinates = saved_settings(self._model, "argos").get("coordinates", "original")
        return GroundedCodec(self._processor, load_template(self._model, recipe="argos"), views, coordinates)

    def _settings(self, recipe: str, *names: str) -> dict[str, Any]:
        """Those that the checkpoint was trained with, under the user's own."""
        saved = saved_settings(self._model, recipe)
        return {name: saved[name] for name in names if name in saved} | self._views
