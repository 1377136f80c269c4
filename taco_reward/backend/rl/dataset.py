# SPDX-License-Identifier: Apache-2.0
"""Problems as verl's RL trainer passes them around.

verl copies a row into each of its rollouts, and sends that to every worker at every pass. So a row of ours holds no
image, only its place in the data files, where `Problems` finds it again.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from qwen_vl_utils import fetch_image
from torch.utils.data import Dataset
from verl.utils.dataset.rl_dataset import RLHFDataset

from taco_reward.backend.rl.agent_names import raw_prompt
from taco_reward.data.files import ProblemFiles
from taco_reward.data.layouts import parse_row, verl_row
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem
from taco_reward.data.verl_schema import OWN_COLUMN
from taco_reward.errors import DataError
from taco_reward.evaluation.plan import PlannedFiles
from taco_reward.evaluation.records import Plan

_SIZES = {"min_pixels", "max_pixels", "resized_height", "resized_width"}  # which an image part may ask for


def open_files(paths: Any, data: DictConfig) -> ProblemFiles:
    """`data.evaluation` names the folder of a plan, which sets each row's truth and scorer."""
    return PlannedFiles(paths, Plan.read(Path(data.evaluation))) if "evaluation" in data else ProblemFiles(paths)


def sample_rows(positions: list[int], max_samples: int, config: DictConfig) -> list[int]:
    """verl's `*_max_samples`: a random subset if the data is shuffled, else the first rows. The same on a resume."""
    if not 0 < max_samples < len(positions):
        return positions
    if not config.get("shuffle", True):
        return positions[:max_samples]
    return sorted(np.random.default_rng(config.get("seed") or 0).choice(positions, max_samples, replace=False).tolist())


class ProblemDataset(Dataset):
    """The rows that the preflight has checked, less those that it has put in `data.left_out`."""

    process_multi_modal_info = RLHFDataset.process_multi_modal_info  # verl's own loops ask the dataset's class

    def __init__(self, data_files: Any, config: DictConfig, max_samples: int = -1, **_: Any) -> None:
        is_train = data_files == config.train_files and max_samples == config.train_max_samples
        self._key = "train_files" if is_train or "val_files" not in config.left_out else "val_files"
        self.files = open_files(data_files, config)
        self._own_loop = config.get("default_agent_loop")  # set only if some row names another
        self._own_names = config.get("own_agent_names")
        unusable, overlong = (set(config.left_out[self._key][kind]) for kind in ("unusable", "overlong"))
        usable = [position for position in range(len(self.files)) if position not in unusable]
        self.positions = [position for position in sample_rows(usable, max_samples, config) if position not in overlong]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, item: int) -> dict[str, Any]:
        problem = self.files[self.positions[item]]
        row = verl_row(replace(problem, images=[], video=None, response_images=[]))
        loop: dict[str, Any] = {}
        if self._own_loop:
            is_other = problem.agent_name and problem.agent_name not in self._own_names
            loop = {"agent_name": problem.agent_name if is_other else self._own_loop}
            loop["tools_kwargs"] = problem.extra_info.get("tools_kwargs") or {}
        return {
            **loop,
            "raw_prompt": row["prompt"] if loop.get("agent_name") == self._own_loop else raw_prompt(problem),
            "files": self._key,
            "index": problem.index,
            "dummy_tensor": torch.zeros(1, dtype=torch.uint8),  # verl needs one tensor to size a batch
            **{key: row[key] for key in ("data_source", "reward_model", "extra_info")},
        }


def is_ours(fields: Mapping[str, Any]) -> bool:
    """Whether a row comes from `ProblemDataset`. The user's own may have a column called `files` too."""
    return str(fields.get("files")) in ("train_files", "val_files")


class Problems:
    """For an agent loop or a reward manager: from the fields that verl gives it to the problem, with its media."""

    def __init__(self, data: DictConfig) -> None:
        self._open = cache(lambda key: open_files(data[key], data))
        self._opening = Lock()  # a batch's groups all ask at once, and `datasets` cannot open files in two threads

    def of(self, fields: Mapping[str, Any]) -> Problem:
        if not is_ours(fields):
            return from_own_dataset(fields)
        with self._opening:
            files = self._open(str(fields["files"]))
        return files[int(fields["index"])]


def from_own_dataset(fields: Mapping[str, Any]) -> Problem:
    """With the fields that verl reads beside the prompt, and that only a dataset class can set freely."""
    if "raw_prompt" not in fields:
        raise DataError("it has no `raw_prompt`, from which verl's loops take the messages. Add it")
    problem = from_prompt(fields, partial(_image_of, fields))
    return replace(problem, agent_name=fields.get("agent_name"), tools_kwargs=fields.get("tools_kwargs") or {})


def _image_of(fields: Mapping[str, Any], part: Mapping[str, Any]) -> Any:
    """As stored, unless the row counts on verl's way to load it. So does a tool that is handed the same image."""
    part = {name: value for name, value in part.items() if value is not None}
    is_address = isinstance(part.get("image"), str) and part["image"].startswith(("http://", "https://", "data:"))
    if not (is_address or part.keys() & _SIZES or fields.get("tools_kwargs")):
        return _as_stored(part)
    try:
        image = fetch_image(part)
    except Exception as error:  # Pillow's decoders raise many types
        raise DataError(f"verl cannot load its image: {error!r}. Replace it") from error
    image.info = {}  # verl ignores the EXIF rotation
    return image


def _as_stored(part: Mapping[str, Any]) -> Any:
    return part.get("bytes") or part.get("image") or part.get("path")


def from_prompt(fields: Mapping[str, Any], read: Callable[[Mapping[str, Any]], Any] = _as_stored) -> Problem:
    """A row of verl's own dataset, or of the user's. `read` turns each of the prompt's image parts into a file."""
    marks = {"image": IMAGE_MARK, "video": VIDEO_MARK}  # they may be all that is left without the instructions
    prompt, parts = [], []
    for message in fields["raw_prompt"]:
        content = message["content"] or ""
        own = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        prompt.append({**message, "content": "".join(marks.get(p["type"]) or p.get("text", "") for p in own)})
        parts += own
    row = {
        **{key: fields.get(key) for key in ("data_source", "reward_model", "extra_info", OWN_COLUMN)},
        "prompt": prompt,
        "images": [read(part) for part in parts if part["type"] == "image"],
        "videos": [str(part["video"]).removeprefix("file://") for part in parts if part["type"] == "video"],
    }
    problem = parse_row(row, Path.cwd() / "row", 0)
    with suppress(TypeError, ValueError):  # verl takes it from `extra_info`, where it may be anything
        problem = replace(problem, index=int(fields.get("index", 0)))
    return problem
