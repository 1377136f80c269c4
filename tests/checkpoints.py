# SPDX-License-Identifier: Apache-2.0
"""A run's folder as our trainers leave it, made without training."""

import shutil

from taco_reward.tokens.checkpoint import LATEST_FILE, Saved, saving


def save_checkpoint(model, run, recipe="taco", step=2, template="$question", within="actor/huggingface", **settings):
    """Return the export. `model` is copied there in place of verl's own save."""
    export = run / f"global_step_{step}" / within
    with saving(export, Saved(recipe=recipe, **settings), template):
        shutil.copytree(model, export, ignore=shutil.ignore_patterns("*_prompt.txt", "taco_*"), dirs_exist_ok=True)
    (run / LATEST_FILE).write_text(str(step))
    return export
