# SPDX-License-Identifier: Apache-2.0
"""Train the pretrained SmolVLM-256M-Instruct with TACO on the CPU, on your own pictures.

    python examples/train_smolvlm.py [QUESTIONS.jsonl]

Each line holds `image` (a path, relative to the file), `question` and `answer`.
"""

import json
import random
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from transformers import AutoModelForImageTextToText
from transformers.utils import logging as transformers_logging

from taco_reward import Sandbox
from taco_reward.data.files import ProblemFiles, write_parquet
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.data.screening import check_rows, matchable_rows, report_sentences
from taco_reward.demo.smolvlm import TEMPLATE, VIEW, save_base, small_view_processor
from taco_reward.demo.stages import fresh_folder, overrides, run_stage
from taco_reward.demo.tasks.photos import CORNERS, write_photo_questions
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import EpisodeConfig
from taco_reward.errors import DataError, plain_errors
from taco_reward.images import load_image
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.vision import fit_view

SHOWN = {"taco.max_pixels": 4 * VIEW**2, "taco.max_crop_pixels": 4 * VIEW**2}
MAX_PROMPT_TOKENS = 512
CALLS = 0.5  # of the traces. Rollouts that all call, or all do not, tend to score alike and give no gradient
SFT_BATCH, RL_BATCH, ROLLOUTS = 4, 3, 4
COLUMNS = {
    "accuracy": "taco/accuracy",
    "calls": "taco/call_rate",
    "useful": "taco/outcome/useful",
    "misleading": "taco/outcome/misleading",
    "gradient": "actor/grad_norm",
    "sampler gap": "training/rollout_probs_diff_max",
    "seconds": "timing_s/step",
}


def usable_problems(path: Path, codec: Codec) -> list[Problem]:
    def check(problem: Problem) -> None:
        if len(codec.prompt(problem).token_ids) > MAX_PROMPT_TOKENS:
            raise DataError(f"the prompt takes over {MAX_PROMPT_TOKENS} tokens. Shorten the question")
        encode_trace(codec, direct_trace(problem))

    files = ProblemFiles(path)
    rows = matchable_rows(files)
    check_rows(files, rows, check)
    report_sentences(files, rows)
    return [files[row] for row in rows]


def direct_trace(problem: Problem) -> Problem:
    response = f"<think>I can see it.</think>\n<answer>{problem.truth}</answer>"
    return replace(problem, response=response, response_images=[])


def calling_code(problem: Problem, rng: random.Random) -> str:
    """A call that follows the question's words, or else looks at any corner. It teaches the format, and little more."""
    question = problem.question.lower()
    if "upside down" in question or "rotated" in question:
        step = "rotate(180)"
    else:
        column, row = CORNERS[next((name for name in CORNERS if name in question), rng.choice(list(CORNERS)))]
        width, height = load_image(problem.images[0]).size
        left, top = column * width * 3 // 4, row * height * 3 // 4
        step = f"crop(({left},{top},{left + max(1, width // 4)},{top + max(1, height // 4)}))"
    return f"Image.open(image_path).{step}.show()"


def trace_with(problem: Problem, code: str, observation: str) -> str:
    return (
        f"<think>I need a better look.\n<code>\n```python\n{code}\n```\n</code>"
        f"<sandbox_output>{observation}</sandbox_output></think>\n<answer>{problem.truth}</answer>"
    )


def calling_trace(problem: Problem, sandbox: Sandbox, rng: random.Random) -> Problem:
    code = calling_code(problem, rng)
    with sandbox.session(problem.images) as session:
        images = [fit_view(image, SHOWN["taco.max_crop_pixels"]) for image in session.run(code).images]
    return replace(problem, response=trace_with(problem, code, IMAGE_MARK * len(images)), response_images=[*images])


def train(
    questions: Annotated[
        Path | None, typer.Argument(help="Your JSON lines. Default: photos from skimage.data.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/smolvlm"),
    sft_steps: Annotated[int, typer.Option(min=1)] = 30,
    rl_steps: Annotated[int, typer.Option(min=1)] = 5,
    seed: int = 0,
) -> None:
    """A short cold start on a third of the rows, then TACO on the rest."""
    started, rng = time.monotonic(), random.Random(seed)
    transformers_logging.disable_progress_bar()
    with plain_errors():
        codec = Codec(small_view_processor(), TEMPLATE, EpisodeConfig())
        if questions and out.absolute() in questions.absolute().parents:
            raise DataError(f"{questions} is inside {out}, which a new run renames. Pass another --out.")
        problems = usable_problems(questions, codec) if questions else []
        out = fresh_folder(out)
        problems = problems or usable_problems(write_photo_questions(out / "photos", 120, seed), codec)

        rng.shuffle(problems)
        share = min(max(1, len(problems) // 3), sft_steps * SFT_BATCH)
        cold, rest = problems[:share], (problems[share:] or problems)[: rl_steps * RL_BATCH]
        with Sandbox() as sandbox:
            traces = [
                calling_trace(problem, sandbox, rng)
                if problem.images and rng.random() < CALLS
                else direct_trace(problem)
                for problem in islice(cycle(cold), sft_steps * SFT_BATCH)
            ]
        write_parquet(traces, out / "data/sft.parquet")
        write_parquet(rest, out / "data/rl.parquet")

        save_base(out / "base")

        sft = {
            "model.path": out / "base",
            "model.freeze_vision_tower": True,
            "data.train_files": out / "data/sft.parquet",
            "data.train_batch_size": SFT_BATCH,
            "data.micro_batch_size_per_gpu": SFT_BATCH,
            "optim.lr": 2e-4,
            "optim.lr_scheduler_type": "cosine",
            "checkpoint.save_contents": ["hf_model"],
        }
        run_stage("Cold start", "recipe.taco.sft", ["backend=cpu", *overrides(sft | SHOWN)], out / "sft", sft_steps)
        rl = {
            "actor_rollout_ref.model.path": out / f"sft/global_step_{sft_steps}/huggingface",
            "actor_rollout_ref.actor.freeze_vision_tower": True,
            "actor_rollout_ref.actor.optim.lr": 5e-6,
            "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": ROLLOUTS,
            "actor_rollout_ref.rollout.n": ROLLOUTS,
            "data.train_files": out / "data/rl.parquet",
            "data.train_batch_size": min(RL_BATCH, len(rest)),
            "data.max_prompt_length": MAX_PROMPT_TOKENS,
            "data.max_response_length": 160,
            "taco.max_calls": 2,
        }
        steps = run_stage("TACO", "recipe.taco.main", ["backend=cpu", *overrides(rl | SHOWN)], out / "rl", rl_steps)

    exported = out / f"rl/global_step_{rl_steps}/actor/huggingface"
    model = AutoModelForImageTextToText.from_pretrained(exported)
    rows = [{name: step[key] for name, key in COLUMNS.items()} for step in steps]
    (out / "summary.json").write_text(
        json.dumps({"steps": rows, "seconds": round(time.monotonic() - started)}, indent=2)
    )
    table = Table("step", *COLUMNS)
    for number, row in enumerate(rows, 1):
        table.add_row(str(number), *(f"{value:.2g}" for value in row.values()))
    Console().print(table)
    print(f"{exported} loads in plain transformers as {type(model).__name__}.")
    print("These are training batches of a few rollouts. They show that the path works, not that the model improved.")


if __name__ == "__main__":
    typer.run(train)
