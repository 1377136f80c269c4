# SPDX-License-Identifier: Apache-2.0
"""What plain transformers makes of the tokens that an engine wrote."""

from functools import cache

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from taco_reward.tokens.processor import lift_pixel_limit


@cache
def load(folder, dtype):
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
    processor = AutoProcessor.from_pretrained(folder)
    lift_pixel_limit(processor)  # the images have been fitted already
    return model, processor.image_processor


@torch.no_grad()
def log_probs(folder, prompt, images, written, temperature=1.0, bias=None, dtype="float32"):
    model, image_processor = load(folder, dtype)
    ids = torch.tensor([prompt + written[:-1]])
    kinds = (ids == model.config.image_token_id).long()
    pixels = image_processor(images, return_tensors="pt")
    logits = model(ids, mm_token_type_ids=kinds, logits_to_keep=len(written), **pixels).logits[0].float()
    if bias:
        logits[:, list(bias)] += torch.tensor(list(bias.values()))
    return (logits / temperature).log_softmax(-1)[range(len(written)), written]
