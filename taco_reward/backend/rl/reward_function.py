# SPDX-License-Identifier: Apache-2.0
"""Finds the verl reward function of a run, and sees before any model loads that it can be called."""

import inspect
from collections.abc import Iterator

from omegaconf import DictConfig
from verl.trainer.ppo.reward import get_custom_reward_fn
from verl.utils.reward_score import default_compute_score

from taco_reward.backend import checks
from taco_reward.data.problem import Problem
from taco_reward.errors import DataError

KEY = "reward.custom_reward_function"
ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")


def function_problems(config: DictConfig) -> Iterator[str]:
    if not config.reward.custom_reward_function.path:
        return
    checks.anchor_paths(config, f"{KEY}.path")
    try:
        function, kwargs = get_custom_reward_fn(config).args
    except Exception as error:  # importing runs the user's code
        yield f"{KEY} cannot be loaded: {error.__cause__ or error!r}. Give a file as its path, and a function's name."
        return
    router = ("reward_router_address", "reward_model_tokenizer") * config.reward.reward_model.enable
    try:
        inspect.signature(function).bind(**dict.fromkeys((*ARGUMENTS, *router)) | kwargs)
    except TypeError as error:
        name = config.reward.custom_reward_function.name
        yield f"{KEY}: {error}. Write it as `def {name}({', '.join((*ARGUMENTS, *router, *kwargs))})`."


def require_verls_scorer(problem: Problem, known: set[str]) -> None:
    """`known` holds the data sources that have passed."""
    if problem.data_source not in known:
        try:
            default_compute_score(problem.data_source, "", problem.ground_truth)
        except NotImplementedError:
            raise DataError(
                f"verl has no scorer for the data_source {problem.data_source!r}. Name your own in {KEY}.path"
            ) from None
        except Exception:  # such as over the empty response. It has a scorer
            pass
        known.add(problem.data_source)
