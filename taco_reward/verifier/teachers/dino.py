# SPDX-License-Identifier: Apache-2.0
"""Grounding DINO. It mixes the label into the picture's features, so only its backbone's work can be shared."""

import torch
import transformers
from PIL.Image import Image
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert

from taco_reward.verifier.teachers.boxes import Candidate, distinct, text_ids
from taco_reward.verifier.teachers.protocols import Box
from taco_reward.verifier.teachers.runner import View, finite, load_teacher

MIN_SCORE = 0.35  # the box threshold in its authors' README
MAX_LABEL_TOKENS = 64


class _Replay(torch.nn.Module):
    """Takes the backbone's place, since the model's forward has no argument for its features."""

    features: View = ()

    def forward(self, pixels: torch.Tensor, mask: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        levels = [level.expand(len(pixels), -1, -1, -1) for level in self.features]
        self.features = ()
        return [(level, torch.ones_like(level[:, 0], dtype=torch.bool)) for level in levels]


class Dino:
    max_queries = 4

    def __init__(self, name: str, device: str) -> None:
        self.model = load_teacher(transformers.AutoModelForZeroShotObjectDetection, name, device)
        self._processor = transformers.AutoProcessor.from_pretrained(name)
        self._replay, holder = _Replay(), self.model.model.backbone
        self._backbone, holder.conv_encoder = holder.conv_encoder, self._replay

    def view(self, image: Image) -> View:
        inputs = self._processor.image_processor(images=image, return_tensors="pt").to(self.model.device)
        levels = self._backbone(inputs.pixel_values, inputs.pixel_mask)
        return [torch.tensor(inputs.pixel_values.shape[1:]), *(level for level, _ in levels)]

    def answer(self, view: View, size: tuple[int, int], queries: list[str]) -> list[list[Candidate]]:
        """Each label has a row of its own: labels in one caption would change each other's boxes."""
        tokenizer, device = self._processor.tokenizer, self.model.device
        stop, question = tokenizer.convert_tokens_to_ids([".", "?"])  # either ends a phrase
        skipped = {stop, question, tokenizer.unk_token_id}
        phrases = [[t for t in text_ids(tokenizer, label) if t not in skipped][:MAX_LABEL_TOKENS] for label in queries]
        rows = [torch.tensor([tokenizer.cls_token_id, *phrase, stop, tokenizer.sep_token_id]) for phrase in phrases]
        ids = pad_sequence(rows, batch_first=True, padding_value=tokenizer.pad_token_id).to(device)
        shape, *self._replay.features = view
        output = self.model(
            pixel_values=torch.zeros((), device=device).expand(len(rows), *shape.tolist()),  # read for its shape
            input_ids=ids,
            attention_mask=(ids != tokenizer.pad_token_id).long(),
        )
        scores = finite(output.logits.sigmoid().amax(-1)).cpu()
        corners = box_convert(finite(output.pred_boxes), "cxcywh", "xyxy").clamp(0, 1).cpu()
        return [
            [Candidate(Box(*boxes[i].tolist()), score[i].item()) for i in distinct(boxes, score, MIN_SCORE)]
            if phrase
            else []
            for phrase, boxes, score in zip(phrases, corners, scores, strict=True)
        ]
