# SPDX-License-Identifier: Apache-2.0
"""A recipe's trainer, made to play a whole benchmark through verl's validation and to count what it loses."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from transfer_queue import KVBatchMeta
from verl.utils.import_utils import load_class_from_fqn

from taco_reward.backend.episode_trainer import EpisodeTrainerMixin
from taco_reward.backend.groups import Losses
from taco_reward.backend.rl.evaluation import losses_allowed
from taco_reward.evaluation.records import CAUSES
from taco_reward.evaluation.toolless import ToollessRunner


class _EmptyBatch(Exception):
    """verl cannot read a batch of no rows."""


class EvaluationMixin(EpisodeTrainerMixin):
    """Goes before a recipe's trainer among the bases."""

    val_dataloader: Any
    val_dataset: Any

    def on_rollouts(self, batch: KVBatchMeta, losses: Losses) -> None:
        if not batch.keys:
            self.journal.losses.append(losses)
            raise _EmptyBatch
        super().on_rollouts(batch, losses)

    def _validate(self) -> dict[str, float]:
        items, batches, journal = len(self.val_dataset), self.val_dataloader, self.journal
        allowed = losses_allowed(items, self.max_failure_rate)
        self.max_failure_rate = 1.0  # no batch stops it
        try:
            for number, batch in enumerate(batches, 1):
                self.val_dataloader = [batch]
                with suppress(_EmptyBatch):
                    super(EpisodeTrainerMixin, self)._validate()  # type: ignore[misc]
                print(f"Played batch {number} of {len(batches)}.")
                if journal.lost()["groups_lost"] > allowed:
                    break
        finally:
            journal.write(self.episode_log, "val", 0, self._pictured)
            if causes := Counter(cause for losses in journal.losses for cause in losses.causes):
                path = Path(self.config.trainer.default_local_dir, CAUSES)
                path.write_text(json.dumps(dict(causes.most_common(10))))
        # Not verl's accuracy, which knows no benchmark's rule.
        return {"evaluate/episodes": len(journal.episodes), "evaluate/items_lost": journal.lost()["groups_lost"]}


def evaluator(config: DictConfig) -> Any:
    trainer = load_class_from_fqn(config.trainer.recipe_class, "trainer")
    return type("Evaluator", (EvaluationMixin, trainer), {})(config=config)


def toolless_loop(loop: str, **arguments: Any) -> Any:
    """The agent loop of the class `loop`, with the tool off."""
    agent = load_class_from_fqn(loop, "agent loop")(**arguments)
    if not isinstance(agent.shared.runner, ToollessRunner):
        agent.shared.runner = ToollessRunner(**vars(agent.shared.runner))
    return agent
