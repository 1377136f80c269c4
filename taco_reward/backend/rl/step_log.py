# SPDX-License-Identifier: Apache-2.0
"""Logs each step's episodes, and works out its metrics and alarms. Our sampler calls it."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage

from taco_reward.backend.patches.file_logger import FileLogger
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.rollouts import Rollout
from taco_reward.episode.evidence import apply_rule, record_credit
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.metrics import summarise_terms
from taco_reward.episode.record import Episode
from taco_reward.evaluation.losses import write_causes
from taco_reward.report.alarms import Watch
from taco_reward.report.trainer_files import CONFIG, METRICS, to_save


class StepLog:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._config, self._rule = recipe, recipe.config, recipe.credit()
        self._pictured = recipe.settings.image_episodes_per_step
        self._log = EpisodeLog(self._config.trainer.default_local_dir)
        self._watch: Watch | None = None
        self._rollouts: list[Rollout] = []

    def open(self, tracking: Any, resumed: int) -> None:
        """Keep verl's metrics and the run's settings beside the episodes, for the report. `tracking` is verl's."""
        if not self._config.trainer.val_only:
            tracking.logger["episodes"] = FileLogger(self._log.folder / METRICS, resumed, trains=True)
            settings = to_save(OmegaConf.to_container(self._config, resolve=True))
            (self._log.folder / CONFIG).write_text(json.dumps(settings, indent=1, default=str), encoding="utf-8")

    def add(self, rollouts: list[Rollout], split: str) -> None:
        if rollouts and split == "train":
            self._record_credit([rollout.episode for rollout in rollouts])
        self._rollouts += rollouts

    def close(self, split: str, step: int, lost: dict[str, str]) -> dict[str, float]:
        """Write the step, which comes before its checkpoint, and return its metrics. `lost` has each group's cause."""
        rollouts = sorted(self._rollouts, key=lambda rollout: (rollout.episode.index, rollout.key))
        episodes, self._rollouts = [rollout.episode for rollout in rollouts], []
        sampling = self._config.actor_rollout_ref.rollout
        size = sampling.n if split == "train" else sampling.val_kwargs.n
        metrics: dict[str, float] = {"groups_lost": len(lost), "rows_lost": len(lost) * size}
        if episodes:
            metrics |= self._recipe.summarise(episodes) | summarise_terms(episodes)
            if split == "train":
                metrics |= self._alarms(step).metrics(step, episodes)
            most_crops = sorted(range(len(rollouts)), key=lambda row: -len(rollouts[row].thumbnails))
            self._log.write(
                split, step, episodes, {row: rollouts[row].thumbnails for row in most_crops[: self._pictured]}
            )
        if lost and "evaluate" in self._config:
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

    def _record_credit(self, episodes: list[Episode]) -> None:
        """verl runs its estimator later, and shows us no result. So we run it too, if the rewards are all it needs."""
        algorithm = self._config.algorithm
        if algorithm.use_kl_in_reward or not (self._rule or algorithm.adv_estimator == "grpo"):
            return
        rewards = torch.tensor([episode.reward for episode in episodes])
        if self._rule:
            named = apply_rule(self._rule, rewards, episodes)
            process = [named.pop("process")] if "process" in named and len(named) > 1 else []
            channels = [torch.stack(list(named.values())).sum(0), *process]
        else:
            tokens = torch.ones(1, max(len(episode.segments()) for episode in episodes))
            groups, by_std = [episode.group for episode in episodes], algorithm.norm_adv_by_std_in_grpo
            channels = [
                compute_grpo_outcome_advantage(rewards[:, None], tokens, groups, norm_adv_by_std_in_grpo=by_std)[0]
            ]
        for episode, *rows in zip(episodes, *channels, strict=True):
            record_credit(episode, *rows)
