# SPDX-License-Identifier: Apache-2.0
"""A tiny text-only model learns to use a verl tool, in the Hermes format and under a graded reward of our own.

    python -m examples.learn_calculator

A random model needs a cold start, which an instruct model does not. Here that teaches it to call the calculator one
time in four, and otherwise to guess. RL then teaches it that calling pays.
"""

import json
import random
import re
from pathlib import Path
from typing import Any

import typer

from taco_reward.demo.stages import fresh_folder, overrides, run_stage
from taco_reward.errors import plain_errors

TOOLS = Path(__file__).absolute().with_name("calculator_tool.yaml")


def compute_score(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> float:
    """The share of the product's digits that are right."""
    answer = "".join(re.findall(r"<answer>(.*?)</answer>", solution_str))
    return sum(a == b for a, b in zip(answer, ground_truth, strict=False)) / max(len(answer), len(ground_truth))


def write_rows(file: Path, pairs: list[tuple[int, int]]) -> Path:
    with file.open("w") as lines:
        for number, (a, b) in enumerate(pairs):
            call = json.dumps({"name": "calculator", "arguments": {"expression": f"{a}*{b}"}})
            steps = f"<tool_call>{call}</tool_call><tool_response>{a * b}</tool_response>" * (number % 4 == 0)
            row = {"question": f"What is {a}*{b}?", "answer": str(a * b), "images": [], "data_source": "products"}
            print(json.dumps(row | {"response": f"{steps}<answer>{a * b}</answer>"}), file=lines)
    return file


@plain_errors()
def main(out: Path = Path("runs/calculator"), seed: int = 0, sft_steps: int = 450, rl_steps: int = 16) -> None:
    """Cold-start a tiny model, train it with TACO, and score it on held-out products before and after."""
    # Not at the top, since each of verl's reward workers imports this file.
    from taco_reward.demo.tiny_model import build_tiny_text_model, tiny_rl_settings, tiny_sft_settings
    from taco_reward.tokens.prompt import save_template

    out, pairs = fresh_folder(out), [(a, b) for a in range(32, 100) for b in range(32, a)]
    random.Random(seed).shuffle(pairs)
    held_out, train = write_rows(out / "held-out.jsonl", pairs[:64]), write_rows(out / "train.jsonl", pairs[64:])
    build_tiny_text_model(out / "model", [train.read_text().replace('\\"', '"')], ["<answer>", "</answer>"], seed)
    save_template("$question", out / "model")

    settings = tiny_sft_settings(out / "model", train) | {"+taco.tools.verl.tool_config_path": TOOLS}
    run_stage("Cold start", "recipe.taco.sft", ["backend=cpu", *overrides(settings)], out / "sft", sft_steps)
    settings = tiny_rl_settings(out / "sft", train, seed) | {
        "actor_rollout_ref.rollout.multi_turn.tool_config_path": TOOLS,
        "reward.custom_reward_function.path": Path(__file__).absolute(),
        "actor_rollout_ref.actor.optim.lr": 3e-4,
        "data.val_files": held_out,
        "data.max_response_length": 64,
        "trainer.test_freq": rl_steps,
    }
    steps = run_stage("RL", "recipe.taco.main", ["backend=cpu", *overrides(settings)], out / "rl", rl_steps)
    before, *_, after = (step["val-taco/score"] for step in steps if "val-taco/score" in step)
    print(f"Held-out score: {before:.2f} before RL, {after:.2f} after. Try `taco-reward report {out / 'rl'}`.")


if __name__ == "__main__":
    typer.run(main)
