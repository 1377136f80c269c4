# SPDX-License-Identifier: Apache-2.0
"""lmms-eval against `taco-reward serve` must give every item the mark that `taco-reward evaluate` gives it.

MODEL is a model of the zoom task, such as runs/quickstart/sft. PYTHON is that of an environment with lmms-eval.
The harness reads a local file, sends it with its own OpenAI client, and scores it by its own exact match.
Half of the images lie on their side, which the model never saw: two perfect scores would prove little.
"""

import json
import os
import subprocess
from pathlib import Path

import yaml

from benchmarks.harness import COMMAND, SERVED_NAME, Figures, run, scratch, served
from taco_reward.demo.tasks import zoom
from taco_reward.images import load_image

MAX_TOKENS = 64
TASK = {
    "task": "zoom",
    "dataset_path": "json",
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "question",
    "doc_to_target": "answer",
    "generation_kwargs": {"max_new_tokens": 4096, "temperature": 0},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}
VISUALS = "from PIL import Image\n\ndef visuals(doc):\n    return [Image.open(doc['image']).convert('RGB')]\n"


def write_task(folder: Path, items: int) -> Path:
    """One file of questions, which both sides read."""
    with (file := folder / "zoom.jsonl").open("w") as rows:
        for problem in zoom.problems(items, "harness"):
            image = folder / f"{problem.index}.png"
            load_image(problem.images[0]).rotate(90 * (problem.index % 4 > 1)).save(image)
            print(json.dumps({"question": problem.question, "answer": problem.truth, "image": str(image)}), file=rows)
    task = yaml.safe_dump(TASK | {"dataset_kwargs": {"data_files": {"test": str(file)}}})
    (folder / "zoom.yaml").write_text(task + "doc_to_visual: !function utils.visuals\n")
    (folder / "utils.py").write_text(VISUALS)
    return file


def measure(model: str, python: Path, items: int = 200) -> Figures:
    folder, setting = scratch(), f"max_tokens={MAX_TOKENS}"
    file = write_task(folder, items)
    subprocess.run([*COMMAND, "evaluate", model, str(file), "--out", str(folder / "ours"), setting], check=True)
    ours = json.loads((folder / "ours/scores.json").read_text())["benchmarks"]["zoom"]
    with served(model, setting) as (url, _):
        command = [str(python), "-m", "lmms_eval", "--model", "openai", "--tasks", "zoom", "--log_samples"]
        command += ["--model_args", f"model={SERVED_NAME},base_url={url},api_key=unused"]
        command += ["--include_path", str(folder), "--output_path", str(folder / "theirs")]
        subprocess.run(command, check=True, env=os.environ | {"HF_HOME": str(folder / "cache")})
    samples = map(json.loads, next(folder.glob("theirs/**/*samples*.jsonl")).read_text().splitlines())
    wrong = {sample["doc_id"] for sample in samples if not sample["exact_match"]}
    differing = wrong ^ set(ours["wrong_items"])
    return {"accuracy": ours["score"]["accuracy"], "differing": len(differing), "lost": ours["lost"]}


if __name__ == "__main__":
    run(measure, at_most={"differing": 0, "lost": 0})
