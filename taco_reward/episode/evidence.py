# SPDX-License-Identifier: Apache-2.0
"""From scored episodes to token advantages, by a credit rule."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from taco_reward.credit import Outcome, Segment, ogar_advantages
from taco_reward.credit.call_value import call_value_advantages
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.protocols import CreditRule
from taco_reward.episode.record import Credit, Episode, Score
from taco_reward.errors import ConfigError
from taco_reward.utils.targets import build

_TAG = re.compile(r"</?\w*>?")  # or a part of one: a token can span the start of a call


@dataclass(frozen=True)
class Evidence:
    """What a batch's scores say, under the names of `ogar_advantages`'s arguments."""

    segments: Tensor
    deltas: Tensor
    values: Tensor
    gate_accuracy: bool
    idle_tokens: Tensor
    ill_formed: Tensor
    opens_with_call: Tensor

    @classmethod
    def of(cls, episodes: Sequence[Episode], config: CreditConfig) -> "Evidence":
        scores = [_score_of_calls(episode) for episode in episodes]
        return cls(
            segments=padded([episode.segments() for episode in episodes]),
            # A gain across idle code opens the gates, so that the reasoning which made it is rewarded.
            deltas=torch.tensor([float(score.delta + score.reasoning_gain) if score else 0.0 for score in scores]),
            values=torch.tensor([float(_value(score, config)) if score else 0.0 for score in scores]),
            gate_accuracy=config.use_ogar,
            idle_tokens=padded([_idle_tokens(episode) for episode in episodes]).bool(),
            ill_formed=torch.tensor([not episode.well_formed for episode in episodes]),
            opens_with_call=torch.tensor([_opens_with_call(episode) for episode in episodes]),
        )


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], batch_first=True)


@dataclass(frozen=True)
class Ogar:
    """The default `CreditRule`. The paper's rule, its ablations and our options are its instances, by `config`."""

    config: CreditConfig = CreditConfig()
    norm_by_std: bool = True

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode], groups: Sequence[str]) -> dict[str, Tensor]:
        evidence = vars(Evidence.of(episodes, self.config))
        accuracy, process = ogar_advantages(rewards, groups=groups, norm_by_std=self.norm_by_std, **evidence)
        return {"accuracy": self.config.accuracy_weight * accuracy, "process": self.config.process_weight * process}


@dataclass(frozen=True)
class CallValue:
    """The default `CreditRule` for likelihood probes. Their Δ is never exactly 0, which OGAR's gates look for."""

    config: CreditConfig
    norm_by_std: bool = True

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode], groups: Sequence[str]) -> dict[str, Tensor]:
        found = Evidence.of(episodes, self.config)
        limits = {"idle_tokens": found.idle_tokens, "ill_formed": found.ill_formed}
        accuracy, process = call_value_advantages(
            rewards, found.values, found.segments, groups, norm_by_std=self.norm_by_std, **limits
        )
        return {"accuracy": self.config.accuracy_weight * accuracy, "process": process}


def default_rule(config: CreditConfig) -> type[Ogar | CallValue]:
    return CallValue if config.likelihood_probes else Ogar


def credit_rule(config: CreditConfig, norm_by_std: bool = True) -> CreditRule:
    default = f"{__name__}.{default_rule(config).__name__}"
    return build(config.credit or default, CreditRule, "taco.credit", config=config, norm_by_std=norm_by_std)


def apply_rule(rule: CreditRule, rewards: Tensor, episodes: Sequence[Episode]) -> dict[str, Tensor]:
    """A result of another shape would be broadcast onto the wrong tokens, so it is refused."""
    channels = rule(rewards, episodes, [str(episode.group) for episode in episodes])
    shape = (len(episodes), max(len(episode.segments()) for episode in episodes))
    values = channels.values() if isinstance(channels, dict) else ()
    if not values or not all(isinstance(it, Tensor) and it.shape == shape and it.isfinite().all() for it in values):
        raise ConfigError(f"taco.credit must return a dict of finite tensors [B, T], here {list(shape)}.")
    return channels


def record_credit(episodes: Sequence[Episode], channels: dict[str, Tensor]) -> None:
    """For the log, which shows a channel named `process` by itself, and the sum of the others as `accuracy`."""
    others = dict(channels)
    process = others.pop("process", None) if len(channels) > 1 else None
    for row, episode in enumerate(episodes if others else ()):
        accuracy = torch.stack([channel[row] for channel in others.values()]).sum(0)
        _record_spans(episode, accuracy, None if process is None else process[row])


def _record_spans(episode: Episode, accuracy: Tensor, process: Tensor | None) -> None:
    start = 0
    for span in episode.spans:
        tokens, start = slice(start, start + span.tokens), start + span.tokens
        means = [channel[tokens].double().mean().item() for channel in (accuracy, process) if channel is not None]
        # JSON has no NaN, and the log of a run that diverged must still open.
        if span.segment != Segment.OTHER and all(map(math.isfinite, means)):
            rounded = [float(f"{mean:.6g}") or 0.0 for mean in means]  # a shut gate can leave -0.0
            span.credit = Credit(accuracy=rounded[0], process=None if process is None else rounded[1])


def _score_of_calls(episode: Episode) -> Score | None:
    if not episode.calls:
        return None
    if episode.score is None or episode.score.a1 is None:
        raise ValueError("An episode lacks the probes that its credit needs. Play and score it with the same config.")
    return episode.score


def _value(score: Score, config: CreditConfig) -> float:
    """What the process advantage normalises."""
    probes = score.probe_scores()
    first, last, value = probes[0], probes[-1], score.delta
    if not config.use_dapr:
        value = sum(0 if probe is None else 2 * probe - 1 for probe in (first, last)) - score.reasoning_gain
    redundant: float = score.outcome is Outcome.REDUNDANT
    if score.likelihoods:  # the chance that both answers would have been right
        redundant = score.likelihoods[0] * score.likelihoods[-1]
    return value - config.redundant_call_cost * redundant


def _idle_tokens(episode: Episode) -> list[bool]:
    """A call owns the tokens from its start to the next call's, or to the end of its turn."""
    flags, rounds = [], iter(episode.rounds())
    for span in episode.spans:
        owned = [False] * span.tokens
        for call in next(rounds, ()) if span.segment == Segment.CODE else ():
            if call.offset is not None or not call.same_turn:
                start = call.offset or 0
                owned[start:] = [call.is_idle] * (span.tokens - start)
        flags += owned
    return flags


def _opens_with_call(episode: Episode) -> bool:
    """Tags and white space are no reasoning, so they cannot have caused the answer."""
    before = "".join(span.text for span in episode.spans if span.segment == Segment.PRE)
    return bool(episode.calls) and not any(map(str.isalnum, _TAG.sub("", before)))
