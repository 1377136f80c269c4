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

from rich import progress as bars
from rich.console import Console

from taco_reward.data.problem import Problem
from taco_reward.data.screening import check_rows
from taco_reward.episode.log import thumbnail
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Policy, Sampling
from taco_reward.episode.record import Episode, Route
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import ConfigError, DataError, TacoError
from taco_reward.evaluation.blanks import SLACK_TOKENS, with_blanks
from taco_reward.evaluation.losses import cause_of, write_causes
from taco_reward.evaluation.plan import PlannedFiles, make_plan, plays_tools
from taco_reward.evaluation.progress import Progress, data_fingerprint, model_fingerprint
from taco_reward.evaluation.records import losses_allowed
from taco_reward.evaluation.settings import FREE, StandaloneConfig, build_scorer, to_save
from taco_reward.evaluation.toolless import ToollessRunner, toolless_template
from taco_reward.policies.loading import load_checkpoint
from taco_reward.rewards.scoring import route_of
from taco_reward.tokens.codec import tokenizer_of
from taco_reward.verifier.roles import roles_for

logger = logging.getLogger(__name__)


class Evaluation:
    recipe: str | None = None  # None follows the checkpoint

    def __init__(self, model: str, paths: Sequence[str], config: StandaloneConfig, encoding: str | None = None) -> None:
        if config.n > 1 and not config.temperature:
            raise ConfigError("temperature is 0, so every sample would be the greedy one. Raise it, or leave n alone.")
        planned = config.evaluate.model_copy(update={"judge": config.has_judge})
        self._plan = make_plan(paths, planned, encoding, config.has_function)
        self._files = PlannedFiles(paths, self._plan, encoding)
        checkpoint, kind = load_checkpoint(model, config, self.recipe), EpisodeRunner
        self._scorer = build_scorer(checkpoint)
        has_tools = plays_tools(checkpoint.path, config.evaluate.tools, checkpoint.config.max_calls)
        if checkpoint.recipe == "taco" and not has_tools:
            template, kind = toolless_template(checkpoint.path, config.prompt_template), ToollessRunner
            without_calls = checkpoint.config.model_copy(update={"max_calls": 0})
            checkpoint = replace(checkpoint, template=template, config=without_calls)
        self._checkpoint, self._config, self._runner = checkpoint, checkpoint.config, checkpoint.runner(kind)
        asked = sorted(self._files.asked)
        self._pictured = set(random.Random(0).sample(asked, len(asked))[: config.pictured_items])
        fingerprints = {
            "model": model_fingerprint(checkpoint.path),
            "data": data_fingerprint(self._plan, map(self._files.__getitem__, asked)),
        }
        source = config.reward.source()
        if source:  # or a resumed run would mix the scores of two versions of it
            fingerprints["reward function"] = hashlib.sha256(source.read_bytes()).hexdigest()
        self._record: dict[str, Any] = {
            "model": checkpoint.path,
            "files": [str(Path(path).expanduser().absolute()) for path in paths],
            "settings": to_save(self._config.model_dump(mode="json", exclude=FREE) | {"template": checkpoint.template}),
            "fingerprints": fingerprints,
        }
        self.policy: Policy | None = None  # once it is loaded. Another evaluation of the same model may take it over

    @property
    def max_calls(self) -> int:
        return self._config.max_calls

    async def run(self, out: Path | None) -> Path:
        """Play the items that the folder lacks, and return it."""
        folder = Path(out or self._config.evaluate.out or self._default_folder()).expanduser()
        progress = Progress(folder, self._record, to_save)
        async with self._runner:
            with progress.held():
                played = progress.played(self._config.n)
                waiting = sorted(self._files.asked.keys() - played)
                print(f"{progress.folder}: {len(played)} items are played, and {len(waiting)} are to go.", flush=True)
                if waiting:
                    await self._check(waiting)
                    self.policy = self.policy or await self._checkpoint.policy(self._runner.codec)
                    progress.begin(self._plan)
                    await self._play_all(waiting, self.policy, progress)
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
            self._scorer.check(problem)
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
            await self._score(episode, trajectory, policy)
            views = trajectory.context().views if is_pictured else []
            return episode, await asyncio.to_thread(lambda: [thumbnail(view) for view in views])

        tasks = [asyncio.create_task(sample(n == 0 and position in self._pictured)) for n in range(self._config.n)]
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result()[0] for task in tasks], tasks[0].result()[1]

    async def _score(self, episode: Episode, trajectory: Trajectory, policy: Policy) -> None:
        prompt, text = trajectory.prompt, None
        if self._scorer.function:  # which is shown the text as verl decodes it
            text = tokenizer_of(self._checkpoint.processor).decode(trajectory.token_ids, skip_special_tokens=True)
        await self._scorer.score_episode(episode, prompt.problem, prompt.extents, text)
