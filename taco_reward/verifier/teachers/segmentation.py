# SPDX-License-Identifier: Apache-2.0
"""SAM-2 as the segmenter."""

import torch
import transformers
from PIL.Image import Image
from torch.nn.functional import interpolate

from taco_reward.verifier.config import TeachersConfig
from taco_reward.verifier.teachers.protocols import Box, Mask, Picture, Point
from taco_reward.verifier.teachers.runner import Runner, View, finite, load_teacher

MAX_MASK_SIDE = 1024


class Sam:
    def __init__(self, name: str, device: str) -> None:
        self.model = load_teacher(transformers.Sam2Model, name, device)
        self._processor = transformers.AutoImageProcessor.from_pretrained(name)
        self.max_queries = 2 if device == "cpu" else 16  # on a CPU, a larger batch doubles the time for each prompt

    def view(self, image: Image) -> View:
        pixels = self._processor(images=image, return_tensors="pt").pixel_values
        return self.model.get_image_embeddings(pixels.to(self.model.device))

    def answer(self, view: View, size: tuple[int, int], queries: list[Box | Point]) -> list[Mask]:
        logits: dict[Box | Point, torch.Tensor] = {}
        for kind in (Box, Point):
            if prompts := [query for query in queries if isinstance(query, kind)]:
                logits.update(zip(prompts, self._decode(view, prompts), strict=True))
        scale = min(1, MAX_MASK_SIDE / max(size))
        shape = [max(1, round(side * scale)) for side in reversed(size)]
        return [
            (interpolate(logits[query][None, None], shape, mode="bilinear")[0, 0] > 0).cpu().numpy()
            for query in queries
        ]

    def _decode(self, view: View, prompts: list[Box | Point]) -> torch.Tensor:
        places = torch.tensor([prompts], dtype=torch.float32, device=self.model.device)
        places *= self.model.config.prompt_encoder_config.image_size
        # SAM offers three masks and rates them. For a box its favourite often omits a part, such as a cup's outside.
        if isinstance(prompts[0], Box):
            masks = finite(self.model(image_embeddings=list(view), input_boxes=places).pred_masks[0])
            return masks.sum(1) - masks.amax(1) - masks.amin(1)  # the median, so two votes of three
        output = self.model(image_embeddings=list(view), input_points=places[:, :, None])
        return finite(output.pred_masks[0, range(len(prompts)), output.iou_scores[0].argmax(-1)])


class SamSegmenter:
    def __init__(self, config: TeachersConfig) -> None:
        # The published checkpoints hold the video model, of which the image model is a part.
        self.runner: Runner[Box | Point, Mask] = Runner(config, "segmenter", {"sam2": Sam, "sam2_video": Sam})

    async def ready(self) -> None:
        await self.runner.network()

    async def segment(self, picture: Picture, prompt: Box | Point) -> Mask:
        return await self.runner.ask(picture, prompt)
