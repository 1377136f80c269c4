# SPDX-License-Identifier: Apache-2.0
"""An evaluation without a trainer: it plays a plan's items in this process or against an endpoint, and resumes."""

import asyncio
import hashlib
import json
import logging
import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from pydantic import Field
from rich import progress as bars
from rich.console import Console

from taco_reward.data.problem import Problem
from taco_reward.data.screening import check_rows
from taco_reward.episode.log import thumbnail
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Policy, Sampling
from taco_reward.episode.record import Episode, Route
from taco_reward.errors import ConfigError, DataError, TacoError
from taco_reward.evaluation.blanks import SLACK_TOKENS, with_blanks
from taco_reward.evaluation.config import EvaluateConfig
from taco_reward.evaluation.losses import cause_of, write_causes
from taco_reward.evaluation.plan import PlannedFiles, make_plan, plays_tools
from taco_reward.evaluation.progress import Progress, data_fingerprint, model_fingerprint
from taco_reward.evaluation.records import losses_allowed
from taco_reward.evaluation.toolless import ToollessRunner, toolless_template
from taco_reward.policies.loading import PlayConfig, load_checkpoint
from taco_reward.rewards.config import ArgosScoring, TacoScoring
from taco_reward.rewards.scoring import ArgosScorer, EpisodeScorer, TacoScorer, route_of
from taco_reward.utils.secrets import without_secrets
from taco_reward.utils.settings import parse_settings
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.roles import roles_for

logger = logging.getLogger(__name__)

# These change no episode, so a resumed run may have other values. The template counts by its text.
_FREE: dict[str, Any] = {
    **dict.fromkeys(("endpoint", "max_concurrent", "max_retries", "max_failure_rate", "max_prompt_tokens"), True),
    **dict.fromkeys(("pictured_items", "prompt_template"), True),
    "evaluate": {"out"},
    "sandbox": {"workers", "cache_mb"},
}


class _EvaluateSection(EvaluateConfig):
    out: str = ""
    tools: bool = True


class StandaloneConfig(PlayConfig):
    evaluate: _EvaluateSection = _EvaluateSection()
    verifier: dict[str, Any] = {}  # Argos's, as `taco-reward verify` takes them
    probes: bool = False
    n: int = Field(default=1, ge=1)  # samples of each item
    max_failure_rate: float = Field(default=0.1, ge=0, lt=1)
    pictured_items: int | None = Field(default=None, ge=0)  # whose images the log keeps. Any may flip, so None is all


def _to_save(settings: dict[str, Any]) -> dict[str, Any]:
    """The template stays as it is: every checkpoint holds it too."""
    declared = StandaloneConfig().model_dump()
    declared["verifier"] = VerifierConfig.model_validate({}).model_dump() | {"terms": {}}
    return without_secrets(settings, declared) | {"template": settings["template"]}


def _argos_scorer(config: StandaloneConfig) -> ArgosScorer:
    """By default only the answer is scored, so no teacher loads unless an item needs the judge."""
    profile = "gpu" if torch.cuda.is_available() else "cpu"
    defaults = {"profile": profile, "coordinates": config.coordinates, "weights": {"grounding": 0, "reasoning": 0}}
    values: Any = OmegaConf.to_container(OmegaConf.merge(defaults, config.verifier))
    return ArgosScorer(parse_settings(VerifierConfig, values, "verifier").part(ArgosScoring))


class Evaluation:
    def __init__(self, model: str, paths: Sequence[str], config: StandaloneConfig, encoding: str | None = None) -> None:
        if config.n > 1 and not config.temperature:
            raise ConfigError("temperature is 0, so every sample would be the greedy one. Raise it, or leave n alone.")
        self._plan = make_plan(paths, config.evaluate, encoding)
        self._files = PlannedFiles(paths, self._plan, encoding)
        checkpoint, kind = load_checkpoint(model, config), EpisodeRunner
        self._scorer: EpisodeScorer
        if checkpoint.recipe == "argos":
            self._scorer = _argos_scorer(checkpoint.config)
        elif config.verifier or config.evaluate.judge:
            raise ConfigError(f"verifier.* and evaluate.judge are Argos's, and {model} is not. Leave them out.")
        else:
            self._scorer = TacoScorer(checkpoint.config.part(TacoScoring))
            if not plays_tools(checkpoint.path, config.evaluate.tools, checkpoint.config.max_calls):
                template, kind = toolless_template(checkpoint.path, config.prompt_template), ToollessRunner
                without_calls = checkpoint.config.model_copy(update={"max_calls": 0})
                checkpoint = replace(checkpoint, template=template, config=without_calls)
        self._checkpoint, self._config, self._runner = checkpoint, checkpoint.config, checkpoint.runner(kind)
        asked = sorted(self._files.asked)
        self._pictured = set(random.Random(0).sample(asked, len(asked))[: config.pictured_items])
        self._record = {
            "model": checkpoint.path,
            "files": [str(Path(path).expanduser().absolute()) for path in paths],
            "settings": _to_save(
                self._config.model_dump(mode="json", exclude=_FREE) | {"template": checkpoint.template}
            ),
            "fingerprints": {
                "model": model_fingerprint(checkpoint.path),
                "data": data_fingerprint(self._plan, map(self._files.__getitem__, asked)),
            },
        }

    async def run(self, out: Path | None) -> Path:
        """Play the items that the folder lacks, and return it."""
        folder = Path(out or self._config.evaluate.out or self._default_folder()).expanduser()
        progress = Progress(folder, self._record, _to_save)
        async with self._runner:
            with progress.held():
                played = progress.played(self._config.n)
                waiting = sorted(self._files.asked.keys() - played)
                print(f"{progress.folder}: {len(played)} items are played, and {len(waiting)} are to go.", flush=True)
                if waiting:
                    await self._check(waiting)
                    policy = await self._checkpoint.policy(self._runner.codec)
                    progress.begin(self._plan)
                    await self._play_all(waiting, policy, progress)
        return progress.folder

    def _default_folder(self) -> str:
        """The same for the same evaluation, so that repeating a command resumes it."""
        identity = json.dumps([self._record["fingerprints"], self._record["settings"]], sort_keys=True)
        return f"runs/evaluate/{self._checkpoint.recipe}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"

    async def _check(self, positions: list[int]) -> None:
        """All that can be found wrong before the model loads."""
        runner, limit, verifier = self._runner, self._config.max_prompt_tokens, self._scorer.verifier
        routes: list[Route] = []
        loops: set[str | None] = set()

        def check(problem: Problem) -> None:
            blank = with_blanks(problem, self._config.max_pixels)
            length = len(runner.prompt(blank).token_ids)
            if problem.images and length + SLACK_TOKENS * len(problem.images) > limit:
                length = len(runner.prompt(problem).token_ids)
            if length > limit:
                raise DataError(f"the prompt takes {length} tokens, and max_prompt_tokens is {limit}. Raise that")
            if verifier:
                shown = (
                    problem if verifier.config.weights.grounding else blank
                )  # a photo and a chart have other teachers
                routes.append(route_of(shown, verifier.config, bool(self._scorer.function)))
            loops.add(problem.agent_name)

        check_rows(self._files, positions, check)
        if others := sorted(filter(None, loops - {f"{self._checkpoint.recipe}_agent"})):
            logger.warning("Every row is played by the checkpoint's own loop, also those that name %s.", others)
        await runner.check(runner.prompt(self._files[positions[0]]))
        if verifier:
            await verifier.teachers.ready(roles_for(verifier.config, routes))

    async def _play_all(self, positions: list[int], policy: Policy, progress: Progress) -> None:
        config, total, waiting = self._config, len(self._files.asked), iter(positions)
        allowed, causes = losses_allowed(total, config.max_failure_rate), Counter[str]()
        columns = (*bars.Progress.get_default_columns()[:2], bars.MofNCompleteColumn(), bars.TimeRemainingColumn())

        async def work() -> None:
            while causes.total() <= allowed and (position := next(waiting, None)) is not None:
                try:
                    played = await self._play_item(position, policy)
                except ConfigError:
                    raise  # it would meet the other items too
                except Exception as error:
                    logger.warning(
                        "Lost %s: %s", self._files.where(position), error, exc_info=not isinstance(error, TacoError)
                    )
                    causes[cause_of(error)] += 1
                else:
                    progress.add(*played)
                bar.advance(task)

        with bars.Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task("Evaluating", total=total, completed=total - len(positions))
            # Each takes one item at a time, so memory does not grow with the benchmark.
            workers = [asyncio.create_task(work()) for _ in range(max(1, config.max_concurrent // config.n))]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
                write_causes(progress.folder, causes)

    async def _play_item(self, position: int, policy: Policy) -> tuple[list[Episode], list[bytes]]:
        """All of an item's samples or none, since failures could strike one kind of response more than another."""
        prompt = await asyncio.to_thread(lambda: self._runner.prompt(self._files[position]))

        async def sample(is_pictured: bool) -> tuple[Episode, list[bytes]]:
            started = time.monotonic()
            episode, trajectory = await self._runner.run(policy, prompt, Sampling(self._config.temperature))
            episode.seconds, episode.step, episode.group = round(time.monotonic() - started, 3), 0, str(position)
            await self._scorer.score_episode(episode, prompt.problem, prompt.extents)
            views = trajectory.context().views if is_pictured else []
            return episode, await asyncio.to_thread(lambda: [thumbnail(view) for view in views])

        tasks = [asyncio.create_task(sample(n == 0 and position in self._pictured)) for n in range(self._config.n)]
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result()[0] for task in tasks], tasks[0].result()[1]
