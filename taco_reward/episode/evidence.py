# SPDX-License-Identifier: Apache-2.0
"""From scored episodes to the tensors that the credit rules take."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from taco_reward.credit import Segment, accuracy_advantages, change, process_advantages
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.record import Episode
from taco_reward.tokens import grammar


@dataclass(frozen=True)
class Evidence:
    segments: Tensor
    deltas: Tensor
    values: Tensor | None = None
    malformed_endings: Tensor | None = None
    gate_accuracy: bool = True
    idle_calls: Tensor | None = None

    @classmethod
    def of(cls, episodes: Sequence[Episode | None], config: CreditConfig) -> "Evidence":
        """None stands for a padding row."""

        def padded(rows: Iterable[Sequence[float]]) -> Tensor:
            return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)

        marks = [_marks(episode, config.credit_per_call) for episode in episodes]
        before, after = (padded([float(pair[end]) for pair in row] for row in marks) for end in (0, 1))
        deltas = padded([float(change(*pair)) for pair in row] for row in marks)
        idle_calls = [
            [call.is_idle for call in episode.calls] if episode and episode.calls else [False] for episode in episodes
        ]
        # A gain across idle code opens the gates, so that the reasoning which made it is rewarded, but has no value.
        idle = padded(row if config.credit_per_call else [all(row)] for row in idle_calls)
        unearned = deltas.clamp(min=0) * idle
        worth = (deltas if config.use_dapr else before + after) - unearned
        values = worth - config.redundant_call_cost * ((before == 1) & (after == 1))
        if not config.credit_per_call:
            deltas, values = deltas[:, 0], values[:, 0]
        endings = None
        if config.blame_ending:
            endings = torch.tensor([bool(episode and ends_malformed(episode)) for episode in episodes])
        segments = padded(episode.segments() if episode else [Segment.OTHER] for episode in episodes)
        return cls(segments, deltas, values, endings, config.use_ogar, padded(idle_calls))

    def accuracy(self, rewards: Tensor, groups: Iterable[Hashable], norm_by_std: bool = True) -> Tensor:
        return accuracy_advantages(
            rewards,
            self.deltas,
            self.segments,
            groups,
            norm_by_std=norm_by_std,
            gate_accuracy=self.gate_accuracy,
            malformed_endings=self.malformed_endings,
            idle_calls=self.idle_calls,
        )

    def process(self, groups: Iterable[Hashable], norm_by_std: bool = True) -> Tensor:
        return process_advantages(
            self.deltas, self.segments, groups, norm_by_std=norm_by_std, values=self.values, idle_calls=self.idle_calls
        )


@dataclass(frozen=True)
class Ogar:
    """The paper's credit rule, with the ablations and options that `config` chooses."""

    config: CreditConfig
    norm_by_std: bool = True

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode | None], groups: Sequence[str]) -> dict[str, Tensor]:
        evidence = Evidence.of(episodes, self.config)
        return {
            "accuracy": self.config.accuracy_weight * evidence.accuracy(rewards, groups, self.norm_by_std),
            "process": self.config.process_weight * evidence.process(groups, self.norm_by_std),
        }


def ends_malformed(episode: Episode) -> bool:
    """Ill-formed, although all was in order up to the last call."""
    if episode.well_formed or not episode.calls:
        return False
    last = max(n for n, span in enumerate(episode.spans) if span.segment == Segment.CODE)
    # A token that straddles <code> counts as code, so the prose may end inside that span.
    written = (span.text.partition(grammar.CODE)[0] for span in episode.spans[: last + 1] if span.segment)
    return grammar.is_open_thought("".join(written), episode.thought)


def _marks(episode: Episode | None, per_call: bool) -> list[tuple[int, int]]:
    """The probes' marks before and after each call, or all the calls together."""
    if episode is None or not episode.calls:
        return [(0, 0)]
    score = episode.score
    if score is None or score.a1 is None or (per_call and len(score.between) != len(episode.calls) - 1):
        raise ValueError("An episode lacks the probes that its credit needs. Play and score it with the same config.")
    marks = [score.a1, *(score.between if per_call else ())]
    return list(pairwise([*marks, marks[-1] if score.a2 is None else score.a2]))
