# SPDX-License-Identifier: Apache-2.0
"""The comparison's runs on SmolVLM-256M. Each stage trains a new LoRA adapter on the language model."""

from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, ClassVar

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText

from taco_reward.decoding.views import remember_views
from taco_reward.demo import smolvlm, tiny_taco
from taco_reward.demo.comparison import step_rates
from taco_reward.demo.learner import Learner
from taco_reward.demo.trials import Trials
from taco_reward.episode.policy import GREEDY
from taco_reward.policies.local import LocalPolicy

RANK, ALPHA, ADAPTED = 16, 32, ".*text_model.*_proj"


class PretrainedTrials(Trials):
    limits: ClassVar[dict[str, int]] = {"probe_max_tokens": 4}

    def _build(self, folder: Path, seed: int) -> None:
        smolvlm.save_base(folder, tiny_taco.TEMPLATE)

    def _load(self, folder: Path, seed: int) -> Learner:
        return self._adapt(folder, seed)[0]

    def _imitate(self, draft: Path, rng: Random) -> Learner:
        traces = self.traces
        learner, adapted = self._adapt(self._folder / "base", rng.getrandbits(31))
        learner.imitate(traces, self.setup.sft_steps, 4, 1e-3, rng.getrandbits(31))
        adapted.merge_and_unload()  # so that `audit` and verl can load it
        return learner

    def _adapt(self, folder: Path, seed: int) -> tuple[Learner, Any]:
        policy = LocalPolicy(str(folder), max_batch=64, prefix_cache=True)
        model = policy.decoder.model
        model.model.get_image_features = self._tower
        torch.manual_seed(seed)
        adapter = LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=ADAPTED)
        return Learner(policy), get_peft_model(model, adapter)

    @cached_property
    def _tower(self) -> Any:
        """It stays frozen, so all the runs together encode each picture once."""
        model = AutoModelForImageTextToText.from_pretrained(smolvlm.MODEL, dtype=torch.float32)
        remember_views(model)
        return model.model.get_image_features

    async def _soundness(self, learner: Learner) -> float:
        """How often it reads a large sign. A call neither helps nor harms there, so it favours no arm."""
        easy = [item for item in self.setup.task.problems(self.setup.checked, "check") if item.category == "easy"]
        return step_rates(await self._test(learner, [*map(self.codec.prompt, easy)], GREEDY))["accuracy"]
