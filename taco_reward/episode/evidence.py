# SPDX-License-Identifier: Apache-2.0
"""From scored episodes to token advantages. The `ogar` estimator calls it, and so does the log."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from taco_reward.credit import Segment, change, ogar_advantages
from taco_reward.credit.call_value import call_value_advantages
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.protocols import CreditRule
from taco_reward.episode.record import Credit, Episode
from taco_reward.errors import ConfigError


@dataclass(frozen=True)
class Evidence:
    segments: Tensor
    deltas: Tensor
    values: Tensor
    gate_accuracy: bool = True
    idle_calls: Tensor | None = None

    @classmethod
    def of(cls, episodes: Sequence[Episode | None], config: CreditConfig) -> "Evidence":
        """None stands for a padding row."""

        def padded(rows: Iterable[Sequence[float]]) -> Tensor:
            return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)

        pairs = [*map(_probe_pair, episodes)]
        deltas = torch.tensor([float(change(a.score, b.score)) for a, b in pairs])
        sums = torch.tensor([float(a.value + b.value) for a, b in pairs])
        if config.likelihood_probes:  # the chance that both answers would have been right
            redundant = torch.tensor([float((a.score or 0) * (b.score or 0)) for a, b in pairs])
        else:
            redundant = torch.tensor([a.mark == b.mark == 1 for a, b in pairs]) & (deltas == 0)
        idle_calls = [
            [all(call.is_idle for call in calls) for calls in (episode.rounds() if episode else ())] or [False]
            for episode in episodes
        ]
        # A gain across idle code opens the gates, so that the reasoning which made it is rewarded, but has no value.
        unearned = deltas.clamp(min=0) * torch.tensor([*map(all, idle_calls)])
        worth = (deltas if config.use_dapr else sums) - unearned
        values = worth - config.redundant_call_cost * redundant
        segments = padded(episode.segments() if episode else [Segment.OTHER] for episode in episodes)
        return cls(segments, deltas, values, config.use_ogar, padded(idle_calls))


@dataclass(frozen=True)
class Ogar:
    """The default `CreditRule`. The paper's rule, its ablations and our options are its instances, by `config`."""

    config: CreditConfig = CreditConfig()
    norm_by_std: bool = True

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode | None], groups: Sequence[str]) -> dict[str, Tensor]:
        evidence = vars(Evidence.of(episodes, self.config))
        accuracy, process = ogar_advantages(rewards, groups=groups, norm_by_std=self.norm_by_std, **evidence)
        return {"accuracy": self.config.accuracy_weight * accuracy, "process": self.config.process_weight * process}


@dataclass(frozen=True)
class CallValue:
    """The default `CreditRule` for likelihood probes. Their Δ is never exactly 0, which OGAR's gates look for."""

    config: CreditConfig
    norm_by_std: bool = True

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode | None], groups: Sequence[str]) -> dict[str, Tensor]:
        found = Evidence.of(episodes, self.config)
        accuracy, process = call_value_advantages(
            rewards, found.values, found.segments, groups, norm_by_std=self.norm_by_std, idle_calls=found.idle_calls
        )
        return {"accuracy": self.config.accuracy_weight * accuracy, "process": process}


def apply_rule(rule: CreditRule, rewards: Tensor, episodes: Sequence[Episode]) -> dict[str, Tensor]:
    """A result of another shape would be broadcast onto the wrong tokens, so it is refused."""
    channels = rule(rewards, episodes, [str(episode.group) for episode in episodes])
    shape = (len(episodes), max(len(episode.segments()) for episode in episodes))
    values = channels.values() if isinstance(channels, dict) else ()
    if not values or not all(isinstance(it, Tensor) and it.shape == shape and it.isfinite().all() for it in values):
        raise ConfigError(f"taco.credit must return a dict of finite tensors [B, T], here {list(shape)}.")
    return channels


def record_credit(episode: Episode, accuracy: Tensor, process: Tensor | None = None) -> None:
    """For the log: from each channel's weighted advantages [T] to the mean on each span."""
    start = 0
    for span in episode.spans:
        tokens, start = slice(start, start + span.tokens), start + span.tokens
        means = [channel[tokens].double().mean().item() for channel in (accuracy, process) if channel is not None]
        # JSON has no NaN, and the log of a run that diverged must still open.
        if span.segment != Segment.OTHER and all(map(math.isfinite, means)):
            rounded = (float(f"{mean:.6g}") or 0.0 for mean in means)  # a shut gate can leave -0.0
            span.credit = Credit(accuracy=next(rounded), process=next(rounded, None))


class _Probed(NamedTuple):
    mark: int = 0
    score: float | None = None

    @property
    def value(self) -> float:
        """The paper's r: 1 if right, -1 if wrong and 0 for no answer."""
        return 0 if self.score is None else 2 * self.score - 1


def _probe_pair(episode: Episode | None) -> tuple[_Probed, _Probed]:
    """The probes before the first call and after the last."""
    if episode is None or not episode.calls:
        return _Probed(), _Probed()
    score = episode.score
    if score is None or score.a1 is None:
        raise ValueError("An episode lacks the probes that its credit needs. Play and score it with the same config.")
    taken = list(map(_Probed, score.probe_marks(), score.probe_scores()))
    return taken[0], taken[0 if score.a2 is None else -1]
