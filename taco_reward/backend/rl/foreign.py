# SPDX-License-Identifier: Apache-2.0
"""Argos's verdict on the rollouts of a loop that is not ours, whose dataset and prompts are the user's own."""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from PIL import ExifTags, Image
from qwen_vl_utils import fetch_image
from transformers import AutoImageProcessor, AutoProcessor

from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.dataset import from_prompt
from taco_reward.backend.rl.verifier_pool import VerifierPool, check_layout
from taco_reward.data.layouts import image_bytes
from taco_reward.episode.record import Claim, Verdict
from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError, DataError, Fault, TacoError
from taco_reward.images import load_image
from taco_reward.tokens.codec import thought_of
from taco_reward.tokens.coordinates import SCALES, Extent
from taco_reward.tokens.grammar import Thought, is_well_formed
from taco_reward.tokens.vision import shown_size
from taco_reward.utils.memo import Memo
from taco_reward.verifier.claims import reasoning_of, rewrite_claims, spell
from taco_reward.verifier.notations import as_tags
from taco_reward.verifier.roles import roles_for
from taco_reward.verifier.scenes import shrink

WAIT_SECONDS, OUTAGE_SECONDS = 10, 1800
CACHE_BYTES = 256 << 20
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Group:
    """What the rollouts of a group share. verl shows the policy a photo as it is stored, without its EXIF rotation."""

    sample: Sample  # without a response. Its images and extents are upright, as the teachers need them
    orientations: list[int]  # EXIF's number for each image; 1 is upright

    def with_response(self, response: str, thought: Thought) -> Sample:
        turned = response
        if set(self.orientations) - {1}:
            reasoning = reasoning_of(response)
            turned = response.replace(reasoning, rewrite_claims(as_tags(reasoning), self._upright), 1)
        return replace(self.sample, response=turned, well_formed=is_well_formed(response, thought))

    def _upright(self, claim: Claim) -> str:
        if claim.x is None or claim.y is None or not 1 <= claim.image <= len(self.orientations):
            return spell(claim)
        orientation, (width, height) = self.orientations[claim.image - 1], (self.sample.extents or [])[claim.image - 1]
        x, y = (claim.y, claim.x) if orientation in SIDEWAYS else (claim.x, claim.y)
        x, y = width - x if orientation in (2, 3, 6, 7) else x, height - y if orientation in (3, 4, 7, 8) else y
        return spell(claim.model_copy(update={"x": x, "y": y}))


class ForeignScorer:
    def __init__(self, recipe: Recipe, pool: VerifierPool, tokenizer: Any) -> None:
        config, argos = recipe.config, recipe.settings
        check_layout(argos, config.trainer)
        pool.wait_until_ready(roles_for(argos, []))
        self._argos, self._pool, self._tokenizer, self._model = argos, pool, tokenizer, recipe.model.path
        self._can_drop_groups = config.trainer.v1.sampler.sampler_kwargs.get("checked")
        self._given_up: Fault | None = None
        processor = AutoProcessor.from_pretrained(self._model)  # a model without vision gives only its tokenizer
        self._thought: Thought = thought_of(processor) if hasattr(processor, "tokenizer") else "optional"
        self._patch_size = config.data.get("image_patch_size", 14)
        self._processor_kwargs = dict(config.data.get("mm_processor_kwargs") or {})
        self._images = AutoImageProcessor.from_pretrained(self._model) if argos.coordinates == "shown" else None
        self._groups: Memo[Group] = Memo(CACHE_BYTES, lambda it: 4096 + sum(map(len, it.sample.problem.images)))
        self._said = -float("inf")

    async def verify(self, fields: dict[str, Any], ids: list[int], accuracy: float | None = None) -> Verdict:
        ended = bool(ids) and ids[-1] in (self._tokenizer.eos_token_id, self._tokenizer.pad_token_id)
        # Special tokens stay: some models' tags are such, and any other makes the response ill-formed.
        response = self._tokenizer.decode(ids[: len(ids) - ended])
        group = await self._groups.get(fields["uid"], lambda: asyncio.to_thread(self._group, fields))
        deadline = time.monotonic() + OUTAGE_SECONDS
        # Without our sampler, verl would train on without this rollout, which would punish exactly the right answers.
        # So we wait. In the end we fail every rollout, the wrong ones too, since verl stops on an empty batch.
        while not self._given_up:
            try:
                return await self._pool.verify(replace(group.with_response(response, self._thought), accuracy=accuracy))
            except TacoError as error:
                if self._can_drop_groups or isinstance(error, DataError):
                    raise
                if time.monotonic() >= deadline:
                    self._given_up = Fault(f"Argos's teachers have been down for {OUTAGE_SECONDS} s: {error}")
                elif time.monotonic() - self._said >= WAIT_SECONDS:
                    self._said = time.monotonic()
                    logger.warning("Argos is waiting for its teachers, since this run cannot drop a group: %s", error)
                await asyncio.sleep(WAIT_SECONDS)
        raise Fault(str(self._given_up))

    def _group(self, fields: dict[str, Any]) -> Group:
        shown: list[tuple[bytes, Extent, int]] = []

        def read(part: Mapping[str, Any]) -> bytes:
            shown.append(self._as_shown(part))
            return shown[-1][0]

        messages = list(fields["raw_prompt"])
        while messages and messages[-1]["role"] != "user":  # another loop may go on from a reply, or a tool's result
            messages.pop()
        problem = from_prompt(fields | {"raw_prompt": messages}, read)
        if problem.video and self._images:
            raise ConfigError("The size at which verl's loop shows a video is unknown to us. Use argos_agent.")
        return Group(Sample(problem, "", [extent for _, extent, _ in shown] or None), [turn for _, _, turn in shown])

    def _as_shown(self, part: Mapping[str, Any]) -> tuple[bytes, Extent, int]:
        """The pixels that verl decoded for the policy and their extent, both set upright, and the EXIF orientation."""
        view, source = fetch_image(dict(part), image_patch_size=self._patch_size), part["image"]
        extent: Extent = SCALES.get(self._argos.coordinates, view.size)
        if self._images:
            extent = shown_size(self._images, view, **self._processor_kwargs)
        elif self._argos.coordinates == "original":
            extent = (Image.open(source.removeprefix("file://")) if isinstance(source, str) else source).size
        # The view of a transparent image has lost its EXIF.
        orientation = (view if isinstance(source, str) else source).getexif().get(ExifTags.Base.Orientation, 1)
        view.info = {}
        view.getexif()[ExifTags.Base.Orientation] = orientation
        return image_bytes(shrink(load_image(view))), extent[::-1] if orientation in SIDEWAYS else extent, orientation
