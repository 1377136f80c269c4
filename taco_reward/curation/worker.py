# SPDX-License-Identifier: Apache-2.0
"""The Ray actor: it holds a pipeline's models, sandbox and verifier, and takes rows by their positions."""

import asyncio
import os
import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from taco_reward.curation.config import ArgosConfig, CurationConfig, TacoRlConfig, TacoSftConfig
from taco_reward.curation.row_state import Outcome, Pipeline, decide
from taco_reward.curation.source import Source
from taco_reward.errors import TacoError


@dataclass(frozen=True)
class Job:
    config: CurationConfig
    source: Path
    cache: Path
    keys: dict[str, SecretStr]  # by variable. Ray would write a runtime_env, or a plain argument, into its logs
    home: Path | None
    encoding: str | None


def open_pipeline(config: CurationConfig, folder: Path) -> Pipeline:
    from taco_reward.curation.cache import CallCache  # these load torch, which the driver does without

    if isinstance(config, ArgosConfig):
        from taco_reward.curation.argos import Argos

        return Argos(config, CallCache(folder))
    from taco_reward.curation.taco import TacoRl, TacoSft

    if isinstance(config, TacoSftConfig):
        return TacoSft(config, CallCache(folder))
    assert isinstance(config, TacoRlConfig)
    return TacoRl(config, CallCache(folder))


class Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        os.environ.update({name: key.get_secret_value() for name, key in job.keys.items()})

    @cached_property
    def _opened(self) -> tuple[Pipeline, Source]:
        job = self._job
        return open_pipeline(job.config, job.cache), Source(job.source, job.home, job.encoding)

    async def __call__(self, batch: dict[str, Any]) -> dict[str, bytes]:
        """Errors of ours travel as outcomes, so that they arrive without Ray's tracebacks."""
        outcomes: list[Outcome]
        try:
            pipeline, source = self._opened
        except TacoError as error:
            outcomes = [type(error)(f"In a worker: {error}")]
        else:
            positions = range(batch["start"], batch["stop"])
            outcomes = await asyncio.gather(*(decide(pipeline, self._job.config, source, n) for n in positions))
        return {"outcomes": pickle.dumps(outcomes)}
