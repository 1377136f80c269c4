# SPDX-License-Identifier: Apache-2.0
"""The steps that every recipe's RL takes before any model loads."""

from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig

from taco_reward.backend import checks
from taco_reward.backend.checkpoints import lift_engine_limit
from taco_reward.backend.launch import anchor_paths
from taco_reward.backend.rl.checks import check_rollout_engine
from taco_reward.backend.rl.dataset import BenchmarkDataset, ProblemDataset
from taco_reward.data.problem import Problem
from taco_reward.data.screening import check_rows
from taco_reward.errors import ConfigError, DataError
from taco_reward.tokens.codec import Codec


def find_processor(config: DictConfig, recipe: str) -> Any:
    paths = ("data.train_files", "data.val_files", f"{recipe}.prompt_template")
    anchor_paths(config, *paths, "trainer.default_local_dir", "trainer.resume_from_path")
    check_rollout_engine(config)
    model = config.actor_rollout_ref.model
    processor = checks.load_processor(model, "actor_rollout_ref.model", config.trainer.device == "cpu")
    lift_engine_limit(config, processor)
    return processor


def fit_context(config: DictConfig, reserved: int = 0) -> None:
    """`reserved` tokens are for probes, after a full prompt and response."""
    rollout = config.actor_rollout_ref.rollout
    needed = rollout.prompt_length + rollout.response_length + reserved
    if rollout.max_model_len is None:
        rollout.max_model_len = needed
    elif rollout.max_model_len < needed:
        raise ConfigError(
            f"actor_rollout_ref.rollout.max_model_len={rollout.max_model_len}: set it to null, or to {needed} or more. "
            f"It must hold a full prompt and response{', and a probe' * bool(reserved)}."
        )


def check_data(
    config: DictConfig, recipe: str, kind: type[ProblemDataset], codec: Codec, check: Callable[[str, Problem], None]
) -> dict[str, ProblemDataset]:
    """Build every prompt, give each split's rows to `check` too, and fill in the fields that follow from the data."""
    data, limit = config.data, config.actor_rollout_ref.rollout.prompt_length
    datasets = {}
    evaluating = "evaluation" in data  # its benchmarks stand as the training files too, so they are checked once
    kind = BenchmarkDataset if evaluating else kind
    for split in ("train", "val") if data.val_files and not evaluating else ("train",):

        def check_row(problem: Problem, split: str = split) -> None:
            if (length := len(codec.prompt(problem).token_ids)) > limit:
                setting = "video_frames" if problem.video else "max_pixels"
                raise DataError(
                    f"the prompt takes {length} tokens, and data.max_prompt_length is {limit}. "
                    f"Raise that, or lower {recipe}.{setting}"
                )
            check(split, problem)

        dataset = datasets[split] = kind(data[f"{split}_files"], data, data[f"{split}_max_samples"])
        check_rows(dataset.files, dataset.positions, check_row)
    if not evaluating:
        checks.fit_epochs(config, len(datasets["train"]))
    if not data.val_files:
        # verl builds a validation loader whether or not it validates.
        data.val_files, config.trainer.val_before_train = data.train_files, False
    return datasets
