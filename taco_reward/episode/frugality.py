# SPDX-License-Identifier: Apache-2.0
"""Credit rules that discourage needless calls: our `+method=frugal`, and its published rival `+method=hdpo`."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from taco_reward.credit import Outcome, Segment
from taco_reward.credit.groups import Calls, labels_of
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.evidence import CallValue, Evidence, Ogar, padded
from taco_reward.episode.record import Episode


@dataclass(frozen=True)
class Frugal:
    """The default rule, and a price on each redundant call: what the batch's calls earned on average.

    So nothing is charged until calls pay, and a model that is still learning to use its tool keeps trying.
    """

    config: CreditConfig = CreditConfig()
    norm_by_std: bool = True
    weight: float = 1.0

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode], groups: Sequence[str]) -> dict[str, Tensor]:
        default = CallValue if self.config.likelihood_probes else Ogar
        channels = default(self.config, self.norm_by_std)(rewards, episodes, groups)

        earned = [episode.score.delta for episode in episodes if episode.calls and episode.score]
        price = max(fmean(earned or [0]), 0)
        redundant = [bool(episode.score and episode.score.outcome is Outcome.REDUNDANT) for episode in episodes]
        charges = -price * torch.tensor(redundant).float()

        found = Evidence.of(episodes, self.config)
        calls = Calls(found.segments, found.idle_tokens, found.ill_formed)
        # Not scaled, or the smallest price would push as hard as the largest.
        centred = calls.normalise(charges[:, None], labels_of(groups), by_std=False)
        chose_to_call = (found.segments == Segment.PRE) | (found.segments == Segment.CODE)
        return channels | {"process": channels["process"] + self.weight * calls.spread_value(centred, chose_to_call)}


@dataclass(frozen=True)
class Hdpo:
    """GRPO, and a second advantage among a group's right rollouts, from 1 / (calls + 1). It needs no probes.

    This is the rule of Metis (github.com/Accio-Lab/Metis).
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
