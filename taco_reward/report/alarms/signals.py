# SPDX-License-Identifier: Apache-2.0
"""What the alarms count in each episode and each group."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from taco_reward.credit import Segment
from taco_reward.data.problem import IMAGE_MARK
from taco_reward.episode.metrics import call_premiums
from taco_reward.episode.record import Episode
from taco_reward.report.groups import groups_of, has_signal
from taco_reward.utils.intervals import wilson
from taco_reward.verifier.labels import content_words, plain

MAX_ANSWER_CHARS = 200
SMALL_PREMIUM = 0.05  # for a call, where a right answer earns 2 more than a wrong one
SURE = 3  # standard errors. A run is tested at every step, so a 95% interval would soon give a false alarm
_ANNOUNCES = r"(?:\banswer(?:\s+(?:is|would be|must be|should be)\b|\s*[:=>])|\\boxed\{|\bprint\((?=['\"]))"


@dataclass(frozen=True)
class Rate:
    value: float
    prompts: float  # its independent samples: the rollouts of one prompt tend to agree

    def bounds(self, z: float) -> tuple[float, float]:
        return wilson(self.value, self.prompts, z)


@dataclass
class Tally:
    """Sums over the episodes of some steps."""

    episodes: int = 0
    prompts: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    cheap: Counter[tuple[str, int]] = field(default_factory=Counter)  # by the point and the question's hash
    seen: Counter[str] = field(default_factory=Counter)  # the prompts that have each signal
    errors: Counter[tuple[str, str]] = field(default_factory=Counter)  # by the tool and the message's last line

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Tally":
        groups = groups_of(episodes)
        tally = cls(len(episodes), len(groups))
        for group in groups:
            signals = [signal for episode in group for signal in _signals(episode)]
            if len(group) > 1:
                signals += _group_signals(group)
            for name, value in signals:
                tally.sums[name] = tally.sums.get(name, 0) + value
                tally.counts[name] += 1
            tally.seen.update({name for name, _ in signals})
        for episode in episodes:
            tally.cheap.update((point, hash(episode.question)) for point in cheap_points(episode))
            tally.errors.update((call.tool, _last_line(call.error)) for call in episode.calls if call.error)
        return tally

    @classmethod
    def total(cls, tallies: Sequence["Tally"]) -> "Tally":
        total = cls(sum(tally.episodes for tally in tallies), sum(tally.prompts for tally in tallies))
        for tally in tallies:
            total.sums |= {name: total.sums.get(name, 0) + value for name, value in tally.sums.items()}
            total.counts.update(tally.counts)
            total.cheap.update(tally.cheap)
            total.seen.update(tally.seen)
            total.errors.update(tally.errors)
        return total

    def rate(self, name: str) -> Rate | None:
        count = self.counts[name]
        return Rate(self.sums[name] / count, self.prompts * count / self.episodes) if count else None

    def over(self, name: str, level: float) -> Rate | None:
        """The rate, if chance cannot have put it above `level`. Each prompt that has the signal is one sample."""
        rate = Rate(self.sums[name] / self.counts[name], self.seen[name]) if self.counts[name] else None
        return rate if rate and rate.prompts >= fewest_prompts(level) and rate.bounds(SURE)[0] > level else None


def fewest_prompts(level: float) -> int:
    """That can show a rate to be above `level`: with so many, Wilson's lower bound for a rate of 1 passes it."""
    return int(round(SURE**2 * level / (1 - level), 9)) + 1


def _last_line(error: str) -> str:
    return error.strip().rpartition("\n")[2][:MAX_ANSWER_CHARS]


def _group_signals(group: Sequence[Episode]) -> Iterator[tuple[str, float]]:
    signal = has_signal(group)
    yield "signal_rate", signal
    yield "no_signal_rate", not signal
    for is_right, premium in call_premiums(group):
        answers = "right" if is_right else "wrong"
        yield f"call_premium/{answers}", premium
        yield f"paid_call_rate/{answers}", premium > SMALL_PREMIUM
    if not signal:
        yield "unsolved_rate", not any(episode.is_right for episode in group)


def _signals(episode: Episode) -> Iterator[tuple[str, float]]:
    yield "ill_formed_rate", not episode.well_formed
    yield from ((name, call.error is not None) for call in episode.calls for name in ("errors", f"errors/{call.tool}"))
    yield from (("probe_truncated_rate", probe.truncated) for probe in episode.probes())
    if score := episode.score:
        yield "accuracy", score.final == 1
        yield "call_rate", bool(episode.calls)
        yield "called_or_right_rate", bool(episode.calls) or score.final == 1
        # With probes off, a call hides what the model would have answered without it.
        if score.a1 is not None or not episode.calls:
            # Over all episodes, so that it stays put when the model only learns on which items to call.
            unaided = (score.final if score.a1 is None else score.a1) == 1
            yield "unaided_accuracy", unaided
            if not unaided:
                yield "needed_call_rate", bool(episode.calls)
        if episode.calls:
            yield "leak_rate", leaks(episode)
    if episode.verdict and episode.verdict.grounding is not None:
        yield "grounding", episode.verdict.grounding


def leaks(episode: Episode) -> bool:
    """Whether the model wrote its final answer before it saw any output."""
    if not 0 < len(answer := episode.answer.strip(" .()").lower()) <= MAX_ANSWER_CHARS:
        return False
    thought = "".join(span.text for span in episode.spans if span.segment == Segment.PRE)
    whole = rf"(?<!\w)(?<!\d[.,]){re.escape(answer)}(?!\w|[.,]\d)"
    # "The answer is a number" announces no option A.
    announced = rf"(?<!\w){re.escape(answer.upper())}(?!\w)" if answer == "a" else f"(?i:{whole})"
    before = f"{thought}\n{episode.calls[0].code}"
    if any(re.match(announced, before[found.end() : found.end() + 2 * MAX_ANSWER_CHARS]) for found in _cues(before)):
        return True
    # A bare mention counts only if chance or a restated question would not have put it there.
    if len(answer) < 3 or answer in ("yes", "true", "false") or answer not in thought.lower():
        return False
    return bool(re.search(whole, thought.lower())) and not re.search(whole, _asked(episode).lower())


def _cues(text: str) -> Iterator[re.Match[str]]:
    return re.finditer(rf"{_ANNOUNCES}[\s:*('\"]{{0,8}}(?:option )?", text, re.IGNORECASE)


def cheap_points(episode: Episode) -> list[str]:
    """The label and the place of a response's only hit, if that has no word of the question, options or truth."""
    hits = [claim for claim in episode.verdict.claims if claim.finding == "hit"] if episode.verdict else []
    if len(hits) != 1:
        return []
    (hit,), topic = hits, f"{_asked(episode)} {episode.truth}"
    stems = {word.removesuffix("s") for word in content_words(topic)}
    # Some scripts put no spaces between words.
    if any(w.removesuffix("s") in stems or (not w.isascii() and w in plain(topic)) for w in content_words(hit.label)):
        return []
    return [repr(plain(hit.label))] + ([f"the point ({hit.x:g}, {hit.y:g})"] if hit.kind == "point" else [])


def _asked(episode: Episode) -> str:
    return " ".join([episode.question.replace(IMAGE_MARK, " "), *(episode.choices or ())])
