# SPDX-License-Identifier: Apache-2.0
"""verl's own `timing_s/step`, through `main_ppo` with Ray and the queue: TACO with probes, and stock GRPO.

Both play the same scripted calls of the same tool, on our CPU rollout server. Half of the groups have no signal.
"""

import io
import json
from pathlib import Path
from statistics import median
from typing import Any

from PIL import Image
from skimage import data as photos

from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo.stages import overrides, run_stage

SCRIPTED = "benchmarks.scripted_rollouts"  # by name, since importing it replaces the rollout server
QUESTIONS = ("Is the vessel at the left?", "Is the vessel thin?")  # every rollout gets the second right
ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
STOCK = {"algorithm.adv_estimator": "grpo", f"{ROLLOUT}.agent.default_agent_loop": "tool_agent"}
TACO = {
    "algorithm.adv_estimator": "ogar",
    f"{ROLLOUT}.agent.default_agent_loop": "taco_agent",
    "reward.reward_manager.name": "dapr",
    "trainer.v1.sampler.custom_sampler.path": "pkg://recipe.taco.recipe",
    "trainer.v1.sampler.custom_sampler.name": "sampler",
}
PARAMETERS = {"type": "object", "properties": {"at": {"type": "integer"}}, "required": ["at"]}
SCHEMA = {"type": "function", "function": {"name": "zoom", "description": "Crop.", "parameters": PARAMETERS}}


def settings(folder: Path, model: Path, side: int, steps: int) -> dict[str, Any]:
    """Those of both runs. Each group has a photo of its own, `side` pixels wide."""
    problems = []
    for number, question in enumerate(QUESTIONS * steps):
        photo = io.BytesIO()
        Image.fromarray(photos.retina()).rotate(number).resize((side, side)).save(photo, "JPEG")
        problems.append(Problem(question, "yes", [photo.getvalue()]))
    write_parquet(problems, folder / "rows.parquet")
    tool = {"class_name": f"{SCRIPTED}.Zoom", "config": {"type": "native"}, "tool_schema": SCHEMA}
    (folder / "tools.json").write_text(json.dumps({"tools": [tool]}))
    return {
        "data.train_files": folder / "rows.parquet",
        "data.val_files": folder / "rows.parquet",
        "data.train_batch_size": len(QUESTIONS),
        "data.shuffle": False,
        "data.max_prompt_length": 3000,
        "data.max_response_length": 1000,
        "actor_rollout_ref.model.path": model,
        "actor_rollout_ref.model.external_lib": SCRIPTED,
        f"{ACTOR}.ppo_mini_batch_size": len(QUESTIONS),
        f"{ROLLOUT}.n": 8,
        f"{ROLLOUT}.max_model_len": 4096,
        f"{ROLLOUT}.max_num_batched_tokens": 65536,
        f"{ROLLOUT}.multi_turn.enable": True,
        f"{ROLLOUT}.multi_turn.tool_config_path": folder / "tools.json",
        "reward.custom_reward_function.path": f"pkg://{SCRIPTED}",
        "trainer.val_before_train": False,
    }


def micro_batches(budget: int | None) -> dict[str, Any]:
    if budget:
        return {f"{ACTOR}.use_dynamic_bsz": True, f"{ACTOR}.ppo_max_token_len_per_gpu": budget}
    return {f"{ACTOR}.ppo_micro_batch_size_per_gpu": 1, f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu": 1}


def step_ratio(model: Path, side: int, budget: int, stock_budget: int | None, repeats: int) -> float:
    """The first step is left out: it starts the tools, and holds our checks."""
    steps, seconds, lengths = repeats + 1, {}, {}
    common = settings(model, model, side, steps)
    runs = {
        "TACO": TACO | micro_batches(budget) | {"+taco.max_pixels": side**2},
        "Stock GRPO": STOCK | micro_batches(stock_budget),
    }
    for name, own in runs.items():
        timed = run_stage(name, "taco_reward.backend.cpu", overrides(common | own), model / name, steps)[1:]
        means = {key: median(step[key] for step in timed) for key in timed[0]}
        seconds[name], lengths[name] = means["timing_s/step"], means["perf/total_num_tokens"]
        assert means["training/num_turns/min"] == 4 and means["actor/grad_norm"] > 0, "a script has gone wrong"
        parts = ", ".join(f"{part} {means[f'timing_s/{part}']:.1f}" for part in ("gen", "old_log_prob", "update_actor"))
        print(f"{name}: {seconds[name]:.1f} s a step of {lengths[name]:.0f} tokens ({parts}).", flush=True)
    assert abs(lengths["TACO"] / lengths["Stock GRPO"] - 1) < 0.01, "the two runs must play the same rollouts"
    return seconds["TACO"] / seconds["Stock GRPO"]
