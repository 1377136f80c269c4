# SPDX-License-Identifier: Apache-2.0
"""Remembers what the checks before a run learn by decoding a row's media, so that a later start decodes none again."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

from huggingface_hub import constants
from PIL.Image import Image
from tqdm import tqdm

import taco_reward
from taco_reward.backend.checkpoints import in_use
from taco_reward.backend.recipe import Recipe
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.data.screening import check_rows
from taco_reward.data.writing import replacing
from taco_reward.tokens.codec import tokenizer_of
from taco_reward.verifier.scenes import media_key

Facts = dict[str, Any]  # of one row, in JSON's types
PROGRESS_SECONDS = 2  # a shorter check shows no bar


class CheckedRows:
    """Facts are kept for one way of encoding rows. A change to it, or to a row or its media, has them found again.

    `encode` gives a row's token ids. `settings` is whatever else the facts depend on.
    """

    def __init__(
        self, recipe: Recipe, processor: Any, encode: Callable[[Problem], list[int]], settings: object = None
    ) -> None:
        self._encode = encode
        images = getattr(processor, "image_processor", None)
        model = [tokenizer_of(processor).backend_tokenizer.to_str(), processor.chat_template, repr(images)]
        code = [file.read_bytes() for file in sorted(Path(taco_reward.__file__).parent.rglob("*.py"))]
        libraries = [version(name) for name in ("transformers", "pillow", "av")]
        self._setup = _digest([recipe.name, recipe.template, in_use(recipe), settings, model, code, libraries])
        # The first serves other runs on this machine, and the second a resume on any machine.
        self._homes = [Path(constants.HF_ASSETS_CACHE, "taco-reward", "checked-rows")]
        if not recipe.config.trainer.get("val_only"):
            self._homes.append(Path(recipe.config.trainer.default_local_dir, ".checked-rows").expanduser())

    def check(
        self,
        files: ProblemFiles,
        positions: Sequence[int],
        find: Callable[[Problem], Facts],
        judge: Callable[[Problem, Facts], None],
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        """`judge` each row in this rank's share by its facts, and `find` those that are new. Both raise `DataError`."""
        folders = self._folders(files, positions[0])
        stored = [_read(folder) for folder in folders]
        known = {key: facts for each in stored for key, facts in each.items()}
        share, seen = positions[rank::world_size], {}
        pace = {"delay": PROGRESS_SECONDS, "mininterval": PROGRESS_SECONDS}
        bar = tqdm(total=len(share), desc="Checking rows", unit="row", disable=rank > 0, **pace)

        def one(problem: Problem) -> None:
            key = _row_key(problem)
            seen[key] = known.get(key) or find(problem)
            judge(problem, seen[key])
            with bar.get_lock():
                bar.update()

        try:
            with bar:
                check_rows(files, share, one)
        except BaseException:
            del folders[1:]  # a run that is refused gets no folder, but mending its one bad row should be quick
            raise
        finally:
            for folder, held in zip(folders, stored, strict=False):
                _write(folder, {key: facts for key, facts in seen.items() if key not in held})

    def _folders(self, files: ProblemFiles, sample: int) -> list[Path]:
        """Named by one row's real tokens too, which show a change in the user's own tools or dialect."""
        problem = replace(files[sample], extra_info={})  # so that it is offered every tool
        with files.blame(sample):
            name = _digest([self._setup, self._encode(problem)])
        return [home / name for home in self._homes]


def _row_key(problem: Problem) -> str:
    unread = {"index": None, "tools_kwargs": None}
    return _digest(vars(problem) | unread | {"extra_info": problem.extra_info.get("tool_selection")})


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=_identity, sort_keys=True).encode()).hexdigest()[:32]


def _identity(value: object) -> object:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Image):
        return media_key(Problem("", "", [value]))
    if isinstance(value, Path):
        with suppress(OSError, ValueError):  # decoding it will say what is wrong
            status = value.stat()
            return str(value), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return repr(value)


def _read(folder: Path) -> dict[str, Facts]:
    facts: dict[str, Facts] = {}
    with suppress(OSError, ValueError):  # what cannot be read is found again
        for file in folder.glob("*.json"):
            facts |= json.loads(file.read_bytes())
    return facts


def _write(folder: Path, facts: dict[str, Facts]) -> None:
    """A new file each time, since ranks and runs write together."""
    if not facts:
        return
    # A read-only disk only costs the next start its time.
    with suppress(OSError), replacing(folder / f"{uuid4().hex}.json") as draft:
        draft.write_text(json.dumps(facts), encoding="utf-8")
