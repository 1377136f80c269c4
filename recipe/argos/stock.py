# SPDX-License-Identifier: Apache-2.0
"""Scoring the rollouts of stock `verl.trainer.main_ppo`, whose dataset and prompts are the user's own."""

import asyncio
import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from PIL import ExifTags, Image
from qwen_vl_utils import fetch_image
from transformers import AutoImageProcessor, AutoProcessor

from recipe.argos.settings import stock_config
from taco_reward.backend.rl.verifier_pool import VerifierPool, check_layout
from taco_reward.data.layouts import image_bytes, parse_row
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK
from taco_reward.episode.verdict import Claim, Sample, Verdict
from taco_reward.errors import ConfigError, DataError, TacoError
from taco_reward.images import load_image
from taco_reward.tokens.codec import thought_of
from taco_reward.tokens.coordinates import Extent
from taco_reward.tokens.grammar import Thought, is_well_formed
from taco_reward.tokens.vision import shown_size
from taco_reward.utils.memo import Memo
from taco_reward.verifier.claims import rewrite_claims, spell
from taco_reward.verifier.roles import roles_for
from taco_reward.verifier.scenes import shrink

WAIT_SECONDS = 10
CACHE_BYTES = 256 << 20
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Group:
    """What the rollouts of a group share. verl shows the policy a photo as it is stored, without its EXIF rotation."""

    sample: Sample  # without a response. Its images and extents are upright, as the teachers need them
    orientations: list[int]  # EXIF's number for each image; 1 is upright

    def with_response(self, response: str, thought: Thought) -> Sample:
        turned = response if set(self.orientations) <= {1} else rewrite_claims(response, self._upright)
        return replace(self.sample, response=turned, well_formed=is_well_formed(response, thought))

    def _upright(self, claim: Claim) -> str:
        if claim.x is None or claim.y is None or not 1 <= claim.image <= len(self.orientations):
            return spell(claim)
        orientation, (width, height) = self.orientations[claim.image - 1], (self.sample.extents or [])[claim.image - 1]
        x, y = (claim.y, claim.x) if orientation in SIDEWAYS else (claim.x, claim.y)
        x, y = width - x if orientation in (2, 3, 6, 7) else x, height - y if orientation in (3, 4, 7, 8) else y
        return spell(claim.model_copy(update={"x": x, "y": y}))


class StockScorer:
    def __init__(self, config: DictConfig, tokenizer: Any) -> None:
        self._argos = argos = stock_config(config)
        check_layout(argos, config.trainer)
        self.pool = VerifierPool(argos)
        self.pool.wait_until_ready(roles_for(argos, []))
        self._tokenizer, self._model = tokenizer, config.actor_rollout_ref.model.path
        processor = AutoProcessor.from_pretrained(self._model)  # a model without vision gives only its tokenizer
        self._thought: Thought = thought_of(processor) if hasattr(processor, "tokenizer") else "optional"
        self._patch_size = config.data.get("image_patch_size", 14)
        self._processor_kwargs = dict(config.data.get("mm_processor_kwargs") or {})
        self._images = AutoImageProcessor.from_pretrained(self._model) if argos.coordinates == "shown" else None
        self._groups: Memo[Group] = Memo(CACHE_BYTES, lambda it: 4096 + sum(map(len, it.sample.problem.images)))
        self._said = -float("inf")

    async def verify(self, row: Any) -> Verdict:
        fields, responses = row.non_tensor_batch, row.batch["responses"]
        length = int(row.batch["attention_mask"][-len(responses) :].sum())
        ids = responses[:length].tolist()
        ended = bool(ids) and ids[-1] in (self._tokenizer.eos_token_id, self._tokenizer.pad_token_id)
        # Special tokens stay: some models' tags are such, and any other makes the response ill-formed.
        response = self._tokenizer.decode(ids[: len(ids) - ended])
        group = await self._groups.get(fields["uid"], lambda: asyncio.to_thread(self._group, fields))
        while True:
            try:
                return await self.pool.verify(group.with_response(response, self._thought))
            except DataError:
                raise
            except TacoError as error:
                # verl would train on without this rollout, which would punish exactly the right answers.
                if time.monotonic() - self._said >= WAIT_SECONDS:
                    self._said = time.monotonic()
                    logger.warning("Argos is waiting for its teachers, since main_ppo cannot drop a group: %s", error)
                await asyncio.sleep(WAIT_SECONDS)

    def _group(self, fields: dict[str, Any]) -> Group:
        contents = [message["content"] for message in fields["raw_prompt"] if message["role"] == "user"]
        parts = [part for c in contents for part in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]
        images = [self._as_shown(part) for part in parts if part["type"] == "image"]
        videos = [str(part["video"]).removeprefix("file://") for part in parts if part["type"] == "video"]
        if videos and self._images:
            raise ConfigError("The size at which main_ppo shows a video is unknown to us. Use recipe.argos.main.")
        marks = {"image": IMAGE_MARK, "video": VIDEO_MARK}  # they may be all that is left without the instructions
        question = "".join(marks.get(part["type"]) or part.get("text", "") for part in parts)
        row = {
            **{key: fields.get(key) for key in ("data_source", "reward_model", "extra_info")},
            "prompt": [{"role": "user", "content": question}],
            "images": [image for image, _, _ in images],
            "videos": videos,
        }
        sample = Sample(parse_row(row, Path.cwd() / "row", 0), "", [extent for _, extent, _ in images] or None)
        return Group(sample, [orientation for _, _, orientation in images])

    def _as_shown(self, part: dict[str, Any]) -> tuple[bytes, Extent, int]:
        """The pixels that verl decoded for the policy and their extent, both set upright, and the EXIF orientation."""
        view, source = fetch_image(part, image_patch_size=self._patch_size), part["image"]
        extent: Extent = (1000, 1000)
        if self._images:
            extent = shown_size(self._images, view, **self._processor_kwargs)
        elif self._argos.coordinates == "original":
            extent = (Image.open(source.removeprefix("file://")) if isinstance(source, str) else source).size
        # The view of a transparent image has lost its EXIF.
        orientation = (view if isinstance(source, str) else source).getexif().get(ExifTags.Base.Orientation, 1)
        view.info = {}
        view.getexif()[ExifTags.Base.Orientation] = orientation
        return image_bytes(shrink(load_image(view))), extent[::-1] if orientation in SIDEWAYS else extent, orientation
