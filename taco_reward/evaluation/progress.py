# SPDX-License-Identifier: Apache-2.0
"""The folder of `taco-reward evaluate` while it fills. Its episode log is also its record of what has been played."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub.utils.sha import sha_fileobj
from transformers.utils import cached_file

from taco_reward.data.problem import Problem
from taco_reward.data.writing import replacing
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Episode
from taco_reward.errors import ConfigError
from taco_reward.evaluation.records import CAUSES, PLAN, SCORES, Plan
from taco_reward.utils.secrets import KEY_FILE, keys_in

CONFIG, STEP = "config.yaml", "val-000000"
_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".txt", ".model")


def model_fingerprint(model: str) -> str:
    """By content, since training again into one folder keeps the path. A Hub model's is its commit."""
    if not Path(model).is_dir():
        return f"{model}@{Path(cached_file(model, 'config.json')).parent.name}"
    files = [file for file in sorted(Path(model).iterdir()) if file.suffix in _MODEL_FILES]
    with ThreadPoolExecutor() as pool:  # a 7B model's shards are 16 GB
        return _joined(pool.map(_digest, files))


def data_fingerprint(plan: Plan, problems: Iterable[Problem]) -> str:
    """Of the items and their media, wherever the files lie."""

    def pieces() -> Iterator[Any]:
        yield ascii([benchmark.model_dump(exclude={"files"}) for benchmark in plan.benchmarks]).encode()
        for problem in problems:
            yield ascii(replace(problem, images=[], video=None, response_images=[])).encode()
            yield from (ascii(turn).encode() for turn in problem.history)
            yield from filter(None, [*problem.images, problem.video])

    return _joined(map(_digest, pieces()))


def _digest(piece: bytes | Path) -> bytes:
    if isinstance(piece, bytes):
        return hashlib.sha256(piece).digest()
    with suppress(OSError), piece.open("rb") as file:  # whoever needs a missing file names it
        return sha_fileobj(file)
    return b""


def _joined(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()


class Progress:
    """`record` says what is evaluated, and how. Its `fingerprints` and `settings` must match those of a resumed run."""

    def __init__(self, folder: Path, record: dict[str, Any], to_save: Callable[[dict], dict]) -> None:
        """`to_save` has hidden the secrets in `record`'s settings. An older folder's may still need that."""
        self.folder, self._record, self._to_save = folder, record, to_save
        self._log = EpisodeLog(folder).folder / f"{STEP}.jsonl"

    @contextmanager
    def held(self) -> Iterator[None]:
        """The lock ends with the process, however that ends."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise ConfigError(f"--out {self.folder}: {error.strerror}. Name another folder.") from None
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(
                    f"Another evaluation is writing {self.folder}. Wait, or name another --out."
                ) from None
            except OSError:
                pass  # some network file systems have no locks
            self._check_same()
            yield
        finally:
            os.close(lock)

    def _check_same(self) -> None:
        if not any(self.folder.glob("[!.]*")):
            return
        try:
            earlier = yaml.safe_load((self.folder / CONFIG).read_bytes())
            fingerprints, settings = dict(earlier["fingerprints"]), self._to_save(dict(earlier["settings"]))
        except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError):
            raise ConfigError(
                f"--out {self.folder} holds something other than a run of `taco-reward evaluate`. Name a new folder."
            ) from None
        now = self._record["settings"]
        changes = [
            f"{name} was {old!r:.80}, not {now[name]!r:.80}"
            for name, old in settings.items()
            if now.get(name, old) != old
        ]
        if len(keys_in(str([settings, now]))) > 1:
            changes.append(f"its hidden settings can be compared only under the key of its first run, in {KEY_FILE}")
        changes += [
            f"its {name} differs" for name, new in self._record["fingerprints"].items() if fingerprints.get(name) != new
        ]
        if changes:
            raise ConfigError(
                f"{self.folder} holds another evaluation, so it cannot be resumed: {'; '.join(changes)}. "
                "Restore that, or name a new folder in --out."
            )

    def played(self, samples: int) -> set[int]:
        """The items that have all their samples. A kill may have cut the last one's lines short, and those go."""
        if not self._log.exists():
            return set()
        with self._log.open("r+b") as lines:
            ends = [0]
            for line in lines:
                if line.endswith(b"\n"):
                    ends.append(ends[-1] + len(line))
            lines.truncate(ends[::samples][-1])
        return {episode.index for episode in EpisodeLog(self.folder).read("val")}

    def begin(self, plan: Plan) -> None:
        """Nothing is written before this, so that a command which was refused can be corrected and run again."""
        for name, text in ((CONFIG, yaml.safe_dump(self._record)), (PLAN, plan.model_dump_json(ensure_ascii=True))):
            with replacing(self.folder / name) as draft:
                draft.write_text(text, encoding="utf-8")
        for stale in (SCORES, CAUSES):
            (self.folder / stale).unlink(missing_ok=True)
        self._log.parent.mkdir(exist_ok=True)

    def add(self, episodes: Sequence[Episode], thumbnails: Sequence[bytes]) -> None:
        """All the samples of one item, and any pictures of the first."""
        log, stem = EpisodeLog(self.folder), f"{STEP}/{episodes[0].index}"
        lines = [log.line(episode, stem, () if n else thumbnails) for n, episode in enumerate(episodes)]
        with self._log.open("a", encoding="ascii") as file:
            file.write("".join(lines))
