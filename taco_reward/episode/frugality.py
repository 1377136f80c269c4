# SPDX-License-Identifier: Apache-2.0
"""Credit rules that discourage needless calls: our `+method=frugal`, and its published rival `+method=hdpo`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from taco_reward.credit import Segment
from taco_reward.credit.groups import Calls, labels_of
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.evidence import Evidence, default_rule, padded
from taco_reward.episode.record import Episode

GUESSING = 0.5  # a model that knows nothing may be wrong no more often than this, as between yes and no


@dataclass(frozen=True)
class Frugal:
    """The default rule, and a value for calling: how much this prompt needs a call, less how often the model calls.

    A price on needless calls alone spills over to the needed ones, which then die out. This one falls as calls get
    rare, and turns into a gain on the prompts that the model gets wrong without its tools.
    """

    config: CreditConfig = CreditConfig()
    norm_by_std: bool = True
    weight: float = 2.0  # the reward's step from a wrong answer to a right one

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode], groups: Sequence[str]) -> dict[str, Tensor]:
        channels = default_rule(self.config)(self.config, self.norm_by_std)(rewards, episodes, groups)

        labels, need = labels_of(groups), _need(episodes, groups)
        call_rate = fmean(bool(episode.calls) for episode in episodes)
        values = torch.tensor([need.get(label, call_rate) - call_rate for label in labels])

        found = Evidence.of(episodes, self.config)
        calls = Calls(found.segments, found.idle_tokens, found.ill_formed)
        # Not scaled, or the smallest value would push as hard as the largest.
        centred = calls.normalise(calls.worth("values", values), labels, by_std=False)
        choice = (found.segments == Segment.PRE) | (found.segments == Segment.CODE)
        return channels | {"process": channels["process"] + self.weight * calls.spread_value(centred, choice)}


def _need(episodes: Sequence[Episode], groups: Sequence[str]) -> dict[Hashable, float]:
    """By group, from its share of wrong answers before any call. The whole group decides, so that one guess cannot."""
    wrong = defaultdict(list)
    for episode, label in zip(episodes, labels_of(groups), strict=True):
        if not episode.calls:
            wrong[label].append(not episode.is_right)
        elif episode.score and episode.a1 and not episode.a1.is_cut_off:
            wrong[label].append(episode.score.a1 != 1)
    return {label: min(1.0, fmean(answers) / GUESSING) for label, answers in wrong.items()}


@dataclass(frozen=True)
class Hdpo:
    """GRPO, and a second advantage among a group's right rollouts, from 1 / (calls + 1). It needs no probes.

    This is the advantage of Metis (github.com/Accio-Lab/Metis). Its loss averages the second one over only those rows
    of a micro-batch that have one, so it pushes harder than this where a micro-batch holds several rows.
    """

    config: CreditConfig = CreditConfig()
    norm_by_std: bool = True

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode], groups: Sequence[str]) -> dict[str, Tensor]:
        segments, labels = padded([episode.segments() for episode in episodes]), labels_of(groups)
        every = Calls(segments, None, None)
        accuracy = every.normalise(every.column("rewards", rewards), labels, self.norm_by_std) * every.written

        is_right = torch.tensor([episode.is_right for episode in episodes])
        right = Calls(segments * is_right[:, None], None, None)  # the others count as padding
        thrift = torch.tensor([[1 / (len(episode.calls) + 1)] for episode in episodes])
        process = right.normalise(thrift, labels, self.norm_by_std) * right.written
        return {"accuracy": self.config.accuracy_weight * accuracy, "process": self.config.process_weight * process}
