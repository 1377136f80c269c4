# SPDX-License-Identifier: Apache-2.0
"""Logs each step's episodes, and works out its metrics and alarms. Our sampler calls it."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from taco_reward.backend.patches.file_logger import FileLogger
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.rollouts import Rollout
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.metrics import summarise_terms
from taco_reward.evaluation.losses import write_causes
from taco_reward.report.alarms import Watch
from taco_reward.report.trainer_files import CONFIG, METRICS, to_save


class StepLog:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._config = recipe, recipe.config
        self._pictured = recipe.settings.image_episodes_per_step
        self._log = EpisodeLog(self._config.trainer.default_local_dir)
        self._watch: Watch | None = None
        self._rollouts: list[Rollout] = []
        self._others = 0

    def open(self, tracking: Any, resumed: int) -> None:
        """Keep verl's metrics and the run's settings beside the episodes, for the report. `tracking` is verl's."""
        if not self._config.trainer.val_only:
            tracking.logger["episodes"] = FileLogger(self._log.folder / METRICS, resumed, trains=True)
            settings = to_save(OmegaConf.to_container(self._config, resolve=True))
            (self._log.folder / CONFIG).write_text(json.dumps(settings, indent=1, default=str), encoding="utf-8")

    def add(self, rollouts: list[Rollout], others: int) -> None:
        """`others` counts the rows that another loop has played, of which we have no episode."""
        self._rollouts += rollouts
        self._others += others

    def close(self, split: str, step: int, lost: dict[str, str]) -> dict[str, float]:
        """Write the step, which comes before its checkpoint, and return its metrics. `lost` has each group's cause."""
        rollouts = sorted(self._rollouts, key=lambda rollout: (rollout.episode.index, rollout.key))
        episodes, self._rollouts = [rollout.episode for rollout in rollouts], []
        sampling = self._config.actor_rollout_ref.rollout
        size = sampling.n if split == "train" else sampling.val_kwargs.n
        metrics: dict[str, float] = {"groups_lost": len(lost), "rows_lost": len(lost) * size}
        metrics["rows_of_other_loops"], self._others = self._others, 0
        if episodes:
            metrics |= self._recipe.summarise(episodes) | summarise_terms(episodes)
            if split == "train":
                metrics |= self._alarms(step).metrics(step, episodes)
            most_crops = sorted(range(len(rollouts)), key=lambda row: -len(rollouts[row].thumbnails))
            self._log.write(
                split, step, episodes, {row: rollouts[row].thumbnails for row in most_crops[: self._pictured]}
            )
        if lost and self._config.trainer.val_only:
            write_causes(Path(self._config.trainer.default_local_dir), Counter(lost.values()))
        prefix = self._recipe.name if split == "train" else f"val-{self._recipe.name}"
        return {f"{prefix}/{name}": value for name, value in metrics.items()}

    def _alarms(self, step: int) -> Watch:
        """At a run's first step, take in the steps that it resumes from, and set aside those that it plays again."""
        if self._watch is None:
            self._log.rewind(step - 1)
            self._watch = Watch(filtered=bool((self._config.algorithm.get("filter_groups") or {}).get("enable")))
            self._watch.recall(self._log)
        return self._watch
