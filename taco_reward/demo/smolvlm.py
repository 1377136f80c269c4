# SPDX-License-Identifier: Apache-2.0
"""The pretrained SmolVLM-256M, with views small enough for a CPU to train it."""

from pathlib import Path

from transformers import AutoModelForImageTextToText, AutoProcessor

from taco_reward.tokens.prompt import save_template

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEMPLATE = "$question\n$images"
VIEW = 256  # pixels a side, and so 16 tokens an image. The model's own tiles of 512 cost four times as much


def small_view_processor() -> AutoProcessor:
    sizes = {"size": {"longest_edge": VIEW}, "max_image_size": {"longest_edge": VIEW}}
    return AutoProcessor.from_pretrained(MODEL, do_image_splitting=False, image_seq_len=(VIEW // 64) ** 2, **sizes)


def save_base(folder: Path, template: str = TEMPLATE) -> None:
    """The small views are saved with the model, so that plain transformers sees what training saw."""
    small_view_processor().save_pretrained(folder)
    AutoModelForImageTextToText.from_pretrained(MODEL).save_pretrained(folder)
    for recipe in ("taco", "argos"):
        save_template(template, folder, recipe)
