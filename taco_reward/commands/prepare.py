# SPDX-License-Identifier: Apache-2.0
"""`taco-reward prepare`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from taco_reward.commands.options import Encoding


class Recipe(str, Enum):
    taco = "taco"
    argos = "argos"


def prepare(
    source: Annotated[str, Argument(metavar="IN", help="A file, a folder of shards, or with --split a Hub data set.")],
    out: Annotated[Path, Option(help="The .parquet file to write.")],
    columns: Annotated[
        list[str] | None, Option("--map", metavar="FIELD=COLUMN", help="Read a field from this column. Repeatable.")
    ] = None,
    media_root: Annotated[
        Path | None, Option(help="Where relative image and video paths start.", show_default="each file's folder")
    ] = None,
    split: Annotated[str | None, Option(help="The split of a Hub data set, or of a folder.")] = None,
    subset: Annotated[str | None, Option(help="The subset of a Hub data set, or of a folder.")] = None,
    encoding: Encoding = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Write bad rows to a side file, and go on.")] = False,
    keep_prompts: Annotated[
        bool, Option("--keep-prompts", help="Keep other projects' tool lists and answer formats in the prompts.")
    ] = False,
    tolerance: Annotated[
        str | None, Option(help="How far off each component of an action may be: one number, or one for each.")
    ] = None,
    model: Annotated[str | None, Option(help="Measure prompts for this model, and set overlong ones aside.")] = None,
    recipe: Annotated[Recipe, Option(help="With --model: whose prompt. A video's is always Argos's.")] = Recipe.taco,
    max_prompt_length: Annotated[
        int | None, Option(min=1, help="With --model: the most tokens in a prompt.", show_default="8192")
    ] = None,
    max_pixels: Annotated[
        int | None, Option(min=56 * 56, help="With --model: the pixels shown of an image.", show_default="the recipe's")
    ] = None,
) -> None:
    """Turn a data set into verl parquet, for RL or SFT with either recipe. Its columns tell the layout."""
    from taco_reward.errors import ConfigError
    from taco_reward.prepare import run
    from taco_reward.prepare.rows import parse_map

    mapping, lengths = parse_map(columns or []), None
    if model:
        from taco_reward.prepare.lengths import PromptLengths

        lengths = PromptLengths(model, recipe.value, max_pixels)
    elif max_prompt_length or max_pixels:
        raise ConfigError("Prompts can only be measured for a model. Add --model.")
    limit = max_prompt_length or run.Options.max_prompt_length
    options = run.Options(
        mapping, media_root, split, subset, skip_bad, lengths, limit, keep_prompts, encoding, tolerance
    )
    for line in run.prepare(source, out, options).lines():
        typer.echo(line)
