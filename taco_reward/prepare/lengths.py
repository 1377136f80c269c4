# SPDX-License-Identifier: Apache-2.0
"""Prompt lengths, by the code that training uses. The only part of `prepare` that loads transformers."""

from functools import cache
from typing import Any

from transformers import AutoProcessor

from taco_reward.data.problem import Problem
from taco_reward.errors import ConfigError
from taco_reward.tokens.checkpoint import find_model, saved_settings
from taco_reward.tokens.codec import Codec, Views
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.tokens.prompt import load_template


class PromptLengths:
    def __init__(self, model: str, recipe: str, max_pixels: int | None) -> None:
        self._model, self._recipe = find_model(model), recipe
        self._views = {"max_pixels": max_pixels} if max_pixels else {}
        try:
            self._processor = AutoProcessor.from_pretrained(self._model)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--model {model}: name a model folder or a Hub model. {error}") from None
        self._codec = cache(self._build_codec)
        self._codec(recipe)

    def __call__(self, problem: Problem) -> int:
        return len(self._codec("argos" if problem.video else self._recipe).prompt(problem).token_ids)

    def _build_codec(self, recipe: str) -> Codec:
        saved: dict[str, Any] = saved_settings(self._model, recipe) | self._views
        template = load_template(self._model, recipe=recipe)
        views = GroundedViews(**{name: saved[name] for name in GroundedViews.model_fields if name in saved})
        if recipe == "taco":
            return Codec(self._processor, template, views.part(Views))
        return GroundedCodec(self._processor, template, views, saved.get("coordinates", "original"))
