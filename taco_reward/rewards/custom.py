# SPDX-License-Identifier: Apache-2.0
"""`reward.custom_reward_function`, as verl reads it, for the commands that run without verl."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from taco_reward.errors import ConfigError
from taco_reward.rewards.config import ArgosScoring
from taco_reward.utils.settings import Settings
from taco_reward.utils.targets import find

KEY = "reward.custom_reward_function"
ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")


class CustomFunction(Settings):
    path: str | None = None  # a file, or pkg://a.module
    name: str = "compute_score"
    reward_kwargs: dict[str, Any] = {}


class RewardSection(Settings):
    custom_reward_function: CustomFunction = CustomFunction()

    def load(self) -> Callable[..., Any] | None:
        named = self.custom_reward_function
        if not named.path:
            if named != CustomFunction():
                raise ConfigError(f"{KEY}.path is not set. Name the function's file.")
            return None
        target = f"{named.path.removeprefix('file://')}:{named.name}"
        if named.path.startswith("pkg://"):
            target = f"{named.path.removeprefix('pkg://').replace('/', '.')}.{named.name}"
        if os.getcwd() not in sys.path:  # as under `python -m`, where the file's own imports have always worked
            sys.path.append(os.getcwd())
        try:
            function = find(target)
        except Exception as error:  # importing runs the user's code
            raise ConfigError(not_loaded(error)) from error
        require_signature(function, named.name, named.reward_kwargs)
        return partial(function, **named.reward_kwargs)

    def source(self) -> Path | None:
        """The function's file, once it is loaded."""
        path = self.custom_reward_function.path
        if path and path.startswith("pkg://"):
            path = sys.modules[path.removeprefix("pkg://").replace("/", ".")].__file__
        return Path(path.removeprefix("file://")).expanduser() if path else None


class VerifyConfig(ArgosScoring):
    """The settings of `taco-reward verify`."""

    reward: RewardSection = RewardSection()


def not_loaded(error: Exception) -> str:
    return f"{KEY} cannot be loaded: {error.__cause__ or error!r}. Give a file as its path, and a function's name."


def require_signature(function: Any, name: str, kwargs: Mapping[str, Any], further: Sequence[str] = ()) -> None:
    try:
        inspect.signature(function).bind(**dict.fromkeys((*ARGUMENTS, *further)) | dict(kwargs))
    except TypeError as error:
        arguments = ", ".join((*ARGUMENTS, *further, *kwargs))
        raise ConfigError(f"{KEY}: {error}. Write it as `def {name}({arguments})`.") from None
