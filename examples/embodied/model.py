# SPDX-License-Identifier: Apache-2.0
"""A random Qwen3-VL of 0.3M parameters, which sees a view as 7 × 7 tokens."""

import json
from itertools import islice
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from examples.embodied.world import SIDE, World
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.tokens.prompt import save_template

TAGS = ["<think>", "</think><answer>", "</answer>", '<point x="', '" y="', '">', "</point>", ", "]
PATCH = 16
GRID = SIDE // PATCH


def build(folder: Path, world: World, traces: Path, seed: int) -> None:
    """The quickstarts' model, with a vision tower that learns to point in a few minutes."""
    with traces.open() as file:
        corpus = [row[text] for row in map(json.loads, islice(file, 300)) for text in ("question", "response")]
    build_tiny_model(folder, corpus, [*TAGS, *world.words], seed, qwen3=True)
    save_template("$question", folder, "argos")  # a model this small reads no instructions

    processor = AutoProcessor.from_pretrained(folder)
    images = processor.image_processor
    images.merge_size = images.temporal_patch_size = 1
    images.image_mean, images.image_std = [0.3] * 3, [2.0] * 3  # small inputs, or Adam's steps swamp the patches
    processor.save_pretrained(folder)

    config = AutoConfig.from_pretrained(folder)
    config.text_config.rope_parameters["rope_theta"] = 1e4
    vision = config.vision_config
    vision.spatial_merge_size = vision.temporal_patch_size = 1
    vision.num_position_embeddings, vision.deepstack_visual_indexes = GRID**2, []
    torch.manual_seed(seed)
    model = AutoModelForImageTextToText.from_config(config)
    tower = model.model.visual
    tower.patch_embed.proj.weight.data.normal_(0, 0.4)
    # A code for the row plus one for the column, so that x and y are learnt apart.
    rows, columns = 0.35 * torch.randn(2, GRID, vision.hidden_size)
    tower.pos_embed.weight.data = (rows[:, None] + columns).flatten(0, 1)
    model.save_pretrained(folder)
