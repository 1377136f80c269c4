# SPDX-License-Identifier: Apache-2.0
"""`taco-reward verify`."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeRemainingColumn

from taco_reward.commands.options import Encoding, without_recipe


def verify(
    source: Annotated[Path, typer.Argument(metavar="IN", help="JSON lines: id, question, response, answer, media.")],
    out: Annotated[Path, typer.Option(help="The verdicts, one JSON line for each row, in the same order.")],
    settings: Annotated[list[str] | None, typer.Argument(help="key=value, such as weights.reasoning=0.")] = None,
    profile: Annotated[str, typer.Option(help="The teachers: gpu or cpu.")] = "gpu",
    draw: Annotated[Path | None, typer.Option(help="A folder for the images, with their points and masks.")] = None,
    encoding: Encoding = None,
) -> None:
    """Score responses with Argos: the answer, the points and events cited, and the reasoning."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it warns of SAM-2's own published checkpoints
    from taco_reward.rewards.custom import VerifyConfig
    from taco_reward.rewards.scoring import ArgosScorer
    from taco_reward.utils.settings import parse_overrides
    from taco_reward.verifier.files import ResponseFile, verify_file
    from taco_reward.verifier.metrics import summarise_verdicts

    config = parse_overrides(VerifyConfig, without_recipe(settings or []), {"profile": profile})
    scorer = ArgosScorer(config, config.reward.load())
    rows = ResponseFile(source, encoding)
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console) as progress:
        bar = progress.add_task("Verifying", total=len(rows))
        scoring = verify_file(scorer.verifier, rows, out, draw, lambda: progress.advance(bar), scorer.verify)
        verdicts, errors = asyncio.run(scoring)

    means = summarise_verdicts(verdicts)
    terms = [f"{term} {means[term]:.3f}" for term in ("reward", "accuracy", "grounding", "reasoning") if term in means]
    console.print(f"Scored {len(verdicts)} of {len(rows)} rows into {out}. {', '.join(terms)}")
    if ill_formed := sum(verdict.ill_formed for verdict in verdicts):
        console.print(
            f"{ill_formed} are `ill_formed` and earn 0. The format is <think>…</think><answer>…</answer>. "
            "For a model that writes no <think>, such as Qwen3-VL Instruct, set think_tags=optional."
        )
    if errors:
        console.print(f"{len(errors)} have an `error` and no scores. The first: {errors[0]}")
    raise typer.Exit(0 if verdicts else 1)
