# SPDX-License-Identifier: Apache-2.0
"""Problems as verl's RL trainer passes them around. Images stay encoded until a rollout needs them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from torch.utils.data import Dataset

from taco_reward.data.files import ProblemFiles
from taco_reward.data.layouts import verl_row
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.data.screening import matchable_rows
from taco_reward.evaluation.records import Plan


def sample_rows(positions: list[int], max_samples: int, config: DictConfig) -> list[int]:
    """verl's `*_max_samples`: a random subset if the data is shuffled, else the first rows. The same on a resume."""
    if not 0 < max_samples < len(positions):
        return positions
    if not config.get("shuffle", True):
        return positions[:max_samples]
    return sorted(np.random.default_rng(config.get("seed") or 0).choice(positions, max_samples, replace=False).tolist())


class ProblemDataset(Dataset):
    def __init__(self, data_files: Any, config: DictConfig, max_samples: int = -1, **_: Any) -> None:
        self.files = ProblemFiles(data_files)
        self.usable = self._usable_rows()
        self.positions = sample_rows(self.usable, max_samples, config)

    def _usable_rows(self) -> list[int]:
        return list(range(len(self.files)))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, item: int) -> dict[str, Any]:
        problem = self.files[self.positions[item]]
        row = verl_row(problem)
        first, *rest = row["prompt"][0]["content"].split(IMAGE_MARK)
        content: list[dict[str, Any]] = [{"type": "text", "text": first}]
        for image, text in zip(row["images"], rest, strict=True):
            content += [{"type": "image", "image": image["bytes"]}, {"type": "text", "text": text}]
        if problem.video:
            content = [{"type": "video", "video": problem.video}, {"type": "text", "text": problem.question}]
        return {
            "raw_prompt": [{"role": "user", "content": content}],
            "index": problem.index,
            "dummy_tensor": torch.zeros(1, dtype=torch.uint8),  # verl needs one tensor to size a batch
            **{key: row[key] for key in ("data_source", "reward_model", "extra_info")},
        }


class MatchableDataset(ProblemDataset):
    """Without the rows whose truth no rule can match, for a recipe that has no judge."""

    def _usable_rows(self) -> list[int]:
        return matchable_rows(self.files)


class PlannedFiles(ProblemFiles):
    """Each row as the evaluation in `folder` asks it."""

    def __init__(self, paths: Any, folder: str) -> None:
        super().__init__(paths)
        self.asked = Plan.read(Path(folder)).asked()

    def __getitem__(self, position: int) -> Problem:
        problem = super().__getitem__(position)
        if position not in self.asked:
            return problem
        benchmark, item = self.asked[position]
        category = ", ".join(item.categories) or None
        return replace(problem, data_source=benchmark.name, category=category, truth=item.truth, scorer=item.scorer)


class BenchmarkDataset(ProblemDataset):
    """The items of an evaluation's plan, which has reported the rows that it leaves out."""

    def __init__(self, data_files: Any, config: DictConfig, *_: Any, **__: Any) -> None:
        self.files = files = PlannedFiles(data_files, config.evaluation)
        self.usable, self.positions = self._usable_rows(), sorted(files.asked)


def problem_from(fields: Mapping[str, Any]) -> Problem:
    """The inverse of `ProblemDataset.__getitem__`, from the fields that an agent loop is given."""
    parts = fields["raw_prompt"][-1]["content"]
    extra = fields["extra_info"]
    return Problem(
        question="".join(IMAGE_MARK if part["type"] == "image" else part.get("text", "") for part in parts),
        truth=fields["reward_model"]["ground_truth"],
        images=[part["image"] for part in parts if part["type"] == "image"],
        choices=extra.get("choices"),
        data_source=fields["data_source"],
        category=extra.get("category"),
        index=int(fields["index"]),
        video=parts[0].get("video"),
        scorer=extra.get("scorer"),
        visual=extra.get("visual"),
    )
