# SPDX-License-Identifier: Apache-2.0
"""Scoring the rollouts of stock `verl.trainer.main_ppo`, whose dataset and prompts are the user's own."""

import asyncio
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from PIL import Image
from qwen_vl_utils import fetch_image
from transformers import AutoImageProcessor

from recipe.argos.settings import stock_config
from taco_reward.backend.verifier_pool import VerifierPool, check_layout
from taco_reward.data.layouts import image_bytes, parse_row
from taco_reward.episode.verdict import Extent, Sample, Verdict
from taco_reward.episode.vision import shown_size
from taco_reward.errors import ConfigError, DataError, TacoError
from taco_reward.memo import Memo
from taco_reward.verifier.scenes import shrink
from taco_reward.verifier.verifier import roles_for

WAIT_SECONDS = 10
CACHE_BYTES = 256 << 20
logger = logging.getLogger(__name__)


class StockScorer:
    def __init__(self, config: DictConfig, tokenizer: Any) -> None:
        self._argos = argos = stock_config(config)
        check_layout(argos, config.trainer)
        self.pool = VerifierPool(argos)
        self.pool.wait_until_ready(roles_for(argos, []))
        self._tokenizer, self._model = tokenizer, config.actor_rollout_ref.model.path
        self._patch_size = config.data.get("image_patch_size", 14)
        self._processor_kwargs = dict(config.data.get("mm_processor_kwargs") or {})
        self._images = AutoImageProcessor.from_pretrained(self._model) if argos.coordinates == "shown" else None
        self._groups: Memo[Sample] = Memo(CACHE_BYTES, lambda group: 4096 + sum(map(len, group.problem.images)))
        self._said = -float("inf")

    async def verify(self, row: Any) -> Verdict:
        fields, responses = row.non_tensor_batch, row.batch["responses"]
        length = int(row.batch["attention_mask"][-len(responses) :].sum())
        response = self._tokenizer.decode(responses[:length])  # some models' tags are special tokens
        group = await self._groups.get(fields["uid"], lambda: asyncio.to_thread(self._group, fields))
        while True:
            try:
                return await self.pool.verify(replace(group, response=response))
            except DataError:
                raise
            except TacoError as error:
                # verl would train on without this rollout, which would punish exactly the right answers.
                if time.monotonic() - self._said >= WAIT_SECONDS:
                    self._said = time.monotonic()
                    logger.warning("Argos is waiting for its teachers, since main_ppo cannot drop a group: %s", error)
                await asyncio.sleep(WAIT_SECONDS)

    def _group(self, fields: dict[str, Any]) -> Sample:
        """What the rollouts of a group share: a sample without its response."""
        contents = [message["content"] for message in fields["raw_prompt"] if message["role"] == "user"]
        parts = [part for c in contents for part in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]
        images = [self._as_shown(part) for part in parts if part["type"] == "image"]
        videos = [str(part["video"]).removeprefix("file://") for part in parts if part["type"] == "video"]
        if videos and self._images:
            raise ConfigError("The size at which main_ppo shows a video is unknown to us. Use recipe.argos.main.")
        row = {
            **{key: fields.get(key) for key in ("data_source", "reward_model", "extra_info")},
            "prompt": [{"role": "user", "content": "".join(part.get("text", "") for part in parts)}],
            "images": [image for image, _ in images],
            "videos": videos,
        }
        return Sample(parse_row(row, Path.cwd() / "row", 0), "", [extent for _, extent in images] or None)

    def _as_shown(self, part: dict[str, Any]) -> tuple[bytes, Extent]:
        """Through verl's own decoding, which ignores EXIF rotation: the teachers must see what the policy saw."""
        view = fetch_image(part, image_patch_size=self._patch_size)
        extent: Extent = (1000, 1000)
        if self._images:
            extent = shown_size(self._images, view, **self._processor_kwargs)
        elif self._argos.coordinates == "original":
            source = part["image"]
            extent = (Image.open(source.removeprefix("file://")) if isinstance(source, str) else source).size
        view.info = {}
        return image_bytes(shrink(view)), extent
