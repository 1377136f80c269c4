# SPDX-License-Identifier: Apache-2.0
"""OWL-ViT and OWLv2. They embed boxes and labels apart, so a further label on a picture costs next to nothing."""

import torch
import transformers
from PIL.Image import Image
from torch.nn.functional import elu, normalize
from torchvision.ops import box_convert

from taco_reward.verifier.teachers.boxes import Candidate, distinct, text_ids
from taco_reward.verifier.teachers.presence import FLOOR, Rivals
from taco_reward.verifier.teachers.protocols import Box
from taco_reward.verifier.teachers.runner import View, finite, load_teacher

# Logits. A box counts if it is within SPREAD of the label's best, or above SURE.
SPREAD, SURE = 1.5, -1.5
BLANK = 0.02  # the deviation of normalised pixels: about one grey level


class Owl:
    max_queries = 64

    def __init__(self, name: str, device: str) -> None:
        self.model = load_teacher(transformers.AutoModelForZeroShotObjectDetection, name, device)
        self._processor = transformers.AutoProcessor.from_pretrained(name)
        self._rivals = Rivals(self.embed)

    def view(self, image: Image) -> View:
        """For each box: its corners, and the weights and bias that turn a label's embedding into a logit."""
        pixels = self._processor.image_processor(images=image, return_tensors="pt").pixel_values
        grid = self.model.image_embedder(pixels.to(self.model.device))[0]
        features, head = grid.flatten(1, 2), self.model.class_head
        corners = box_convert(self.model.box_predictor(features, grid)[0], "cxcywh", "xyxy")
        if self.model.config.model_type == "owlv2":  # which pads a picture to a square, where OWL-ViT stretches it
            corners *= max(image.size) / corners.new_tensor(image.size * 2)
        if pixels.std((2, 3)).max() < BLANK:  # or a black frame would be a television
            corners.zero_()
        scale = elu(head.logit_scale(features[0])) + 1
        weights, bias = normalize(head.dense0(features[0]), dim=-1) * scale, head.logit_shift(features[0]) * scale
        return corners.clamp(0, 1), weights, bias

    def embed(self, labels: list[str]) -> torch.Tensor:
        tokenizer, room = self._processor.tokenizer, self.model.config.text_config.max_position_embeddings - 2
        rows = [
            [tokenizer.bos_token_id, *text_ids(tokenizer, f"a photo of a {label}")[:room], tokenizer.eos_token_id]
            for label in labels
        ]
        # Attention is causal and the end token is the one read, so padding after it needs no mask.
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
        towers = getattr(self.model, self.model.config.model_type)
        pooled = towers.text_model(input_ids=ids.to(self.model.device)).pooler_output
        return finite(normalize(towers.text_projection(pooled), dim=-1))

    def answer(self, view: View, size: tuple[int, int], queries: list[str]) -> list[list[Candidate]]:
        corners, weights, bias = view
        answers = []
        for text, label in zip(queries, self.embed(queries), strict=True):
            logits = (weights @ torch.cat([label[None], self._rivals.members(text)]).T + bias).amax(-1)
            found = distinct(corners, logits, max(FLOOR, min(SURE, logits.max().item() - SPREAD)))
            present = self._rivals.present(label, logits[found], weights[found] @ self._rivals.nouns.T + bias[found])
            boxes = [Box(*box) for box in corners[found].tolist()]
            answers.append(list(map(Candidate, boxes, logits[found].sigmoid().tolist(), present)))
        return answers
