# SPDX-License-Identifier: Apache-2.0
"""Runs `taco-reward curate`: reads the input, and writes the kept rows, the dropped rows and their counts."""

import glob
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import SecretStr

from taco_reward.chat.connection import Connection
from taco_reward.curation.cluster import outcomes_on_ray
from taco_reward.curation.config import CurationConfig
from taco_reward.curation.funnel import Funnel
from taco_reward.curation.row_state import Dropped, Outcome
from taco_reward.curation.worker import Job
from taco_reward.data.files import ProblemFiles
from taco_reward.data.writing import parquet_rows, replacing
from taco_reward.errors import ConfigError, Fault, TacoError


class _NothingKept(Exception):
    pass


class Run:
    """Building one checks all that can be checked without Ray or a model."""

    def __init__(
        self, config: CurationConfig, source: Path, out: Path, address: str | None = None, encoding: str | None = None
    ) -> None:
        source, self.out = source.expanduser().absolute(), out.expanduser().absolute()
        if self.out.suffix != ".parquet" or self.out.is_dir():
            raise ConfigError(f"--out {out}: name a file that ends in .parquet.")
        self.dropped, self.summary = self.out.with_suffix(".dropped.jsonl"), self.out.with_suffix(".funnel.json")
        self._files = self.out, self.dropped, self.summary
        self.funnel = Funnel(len(ProblemFiles(source, encoding)), config.active_stages())
        if any(path.exists() and path.samefile(source) for path in self._files):
            raise ConfigError(f"--out {out} would overwrite the input. Name another file.")
        served = [chat for chat in config.chats() if chat.url]
        for chat in served:
            Connection(chat)  # refuses a bad url or a missing key
        keys = {name: SecretStr(os.environ[name]) for chat in served if (name := chat.api_key_env)}
        cache = (config.cache or self.out.with_suffix(".cache")).expanduser().absolute()
        self._address = None if address == "local" else address  # to Ray it means a new one, and not on loopback
        self.job = Job(config, source, cache, keys, None if self._address else Path.home(), encoding)

    def start(self, advance: Callable[[], None]) -> None:
        try:
            self.job.cache.mkdir(parents=True, exist_ok=True)
            with outcomes_on_ray(self.job, self.funnel.rows, self._address) as outcomes:
                self.write(outcomes, advance)
        except OSError as error:
            raise ConfigError(f"{error}. Check --out, cache and the free space.") from None
        except Fault as error:
            raise Fault(f"{error}\nNo row was dropped for this, and the same command resumes.") from None

    def write(self, outcomes: Iterable[Outcome], advance: Callable[[], None] = lambda: None) -> None:
        """A failure changes no file. If no row is kept, the side files say why and the output stays as it was."""
        for path in self._files:
            for draft in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):  # a killed run's
                draft.unlink()
        funnel = self.funnel
        with replacing(self.summary) as summary, replacing(self.dropped) as dropped, suppress(_NothingKept):
            with parquet_rows(self.out) as add, dropped.open("w") as side:
                for outcome in outcomes:
                    if isinstance(outcome, TacoError):
                        raise outcome
                    if isinstance(outcome, Dropped):
                        funnel.reasons[outcome.stage][outcome.reason] += 1
                        side.write(json.dumps(asdict(outcome), default=str) + "\n")
                    else:
                        funnel.kept += 1
                        add(outcome)
                    advance()
                counts = funnel.summary()
                if (decided := counts["kept"] + counts["dropped"]) != funnel.rows:
                    raise Fault(f"Ray gave back {decided} of {funnel.rows} rows.")
                summary.write_text(json.dumps(counts, indent=2) + "\n")
                if not funnel.kept:
                    raise _NothingKept
