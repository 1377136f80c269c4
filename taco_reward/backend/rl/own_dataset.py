# SPDX-License-Identifier: Apache-2.0
"""Checks the rows of the user's own `data.custom_cls`, as verl's trainer builds it and before any model loads.

The preflight cannot build one: verl's base class starts the tools' Ray actors, and a second build may take minutes.
"""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import wrapt
from torch.utils.data import Subset

from taco_reward.backend import checks
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.agent_names import report_other_loops
from taco_reward.backend.rl.dataset import from_own_dataset
from taco_reward.backend.rl.preflight import load_runner
from taco_reward.backend.rl.row_checks import RowChecks
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.errors import DataError

SAMPLE = 256  # rows. A dataset may run the processor on each, or make up millions, so no start should read them all


class OwnRows(ProblemFiles):
    """Those of a dataset's `items`, by their position in that list."""

    def __init__(self, dataset: Any, items: Sequence[int], split: str) -> None:
        self._dataset, self._items, self._split = dataset, items, split
        self._reading = Lock()  # verl never reads a dataset in two threads

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: int) -> Problem:
        with self.blame(position):
            try:
                with self._reading:
                    fields = self._dataset[self._items[position]]
            except Exception as error:
                raise DataError(f"`__getitem__` raised {error!r}. Fix the class that data.custom_cls names") from error
            return from_own_dataset({**fields, "index": position})

    def where(self, position: int) -> str:
        return f"data.{self._split}_files, item {self._items[position]} of {type(self._dataset).__name__}"


def check_when_built(recipe: Recipe) -> None:
    def checked(create: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        dataset, trainer = create(*args, **kwargs), recipe.config.trainer
        if kwargs["is_train"]:
            dataset = without_unfit_rows(recipe, dataset, "train")
            checks.fit_epochs(recipe.config, len(dataset))
        elif trainer.val_before_train or trainer.test_freq > 0:
            dataset = without_unfit_rows(recipe, dataset, "val")
        return dataset

    wrapt.wrap_function_wrapper("verl.trainer.ppo.v1.trainer_base", "create_rl_dataset", checked)


def without_unfit_rows(recipe: Recipe, dataset: Any, split: str) -> Any:
    """If an even sample has no row to leave out, the others are checked only as our loop plays them."""
    if not len(dataset):
        raise DataError(f"data.custom_cls gave no rows for data.{split}_files. Check the files, and its own filters.")
    row_checks, every = RowChecks(recipe, *load_runner(recipe)), range(len(dataset))

    def fit(items: Sequence[int]) -> list[int]:
        rows = OwnRows(dataset, items, split)
        usable = recipe.usable_rows(rows)
        overlong, loops = row_checks.screen(split, rows, usable)
        report_other_loops(recipe, rows, loops)
        return [items[position] for position in sorted(set(usable) - set(overlong))]

    sample = sorted({len(dataset) * n // SAMPLE for n in range(SAMPLE)})
    kept = fit(sample)
    if kept == sample:
        return dataset
    return Subset(dataset, kept if len(sample) == len(dataset) else fit(every))
