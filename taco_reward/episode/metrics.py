# SPDX-License-Identifier: Apache-2.0
"""Rates over scored episodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from taco_reward.credit import Outcome
from taco_reward.episode.record import Episode

CALL_OUTCOMES = (Outcome.USEFUL, Outcome.MISLEADING, Outcome.REDUNDANT, Outcome.FAILED)


def summarise(episodes: Sequence[Episode]) -> dict[str, float]:
    """A rate with nothing to count, such as a1's accuracy when no episode calls, is left out: it is not 0."""
    scores = [episode.score for episode in episodes if episode.score]
    calls = [call for episode in episodes for call in episode.calls]
    probes = [probe for episode in episodes for probe in episode.probes()]
    outcomes = [score.outcome for score in scores]
    samples: dict[str, Sequence[float]] = {
        "accuracy": [score.final == 1 for score in scores],
        "score": [score.graded.final for score in scores if score.graded],
        "call_rate": [bool(episode.calls) for episode in episodes],
        "calls_per_episode": [len(episode.calls) for episode in episodes],
        "ill_formed_rate": [not episode.well_formed for episode in episodes],
        **({} if Outcome.UNPROBED in outcomes else _by_outcome(outcomes)),
        "a1_accuracy": [score.a1 == 1 for score in scores if score.a1 is not None],
        "a2_accuracy": [score.a2 == 1 for score in scores if score.a2 is not None],
        "a2_final_mismatch_rate": [score.a2 != score.final for score in scores if score.a2 is not None],
        "delta": [score.delta for score in scores if score.a1 is not None],
        "call_premium": [premium for _, premium in call_premiums(episodes)],
        "probe_truncated_rate": [probe.truncated for probe in probes],
        "probe_cached_share": [(p.cached_tokens or 0) / p.context_tokens for p in probes if p.context_tokens],
        "sandbox_error_rate": [call.error is not None for call in calls],
        "observation_dropped_rate": [not call.shown for call in calls],
    }
    for tool in sorted({call.tool for call in calls}):
        # Δ and the outcome are an episode's, so they count for every tool that it called.
        called = [episode for episode in episodes if any(call.tool == tool for call in episode.calls)]
        probed = [episode.score for episode in called if episode.score and episode.a1]
        own: dict[str, Sequence[float]] = {
            "call_rate": [len(called) / len(episodes)],
            "error_rate": [call.error is not None for call in calls if call.tool == tool],
            "delta": [score.delta for score in probed],
            **_by_outcome([score.outcome for score in probed]),
        }
        samples |= {f"tools/{tool}/{name}": values for name, values in own.items()}
    return {name: fmean(values) for name, values in samples.items() if values}


def call_premiums(episodes: Sequence[Episode]) -> Iterator[tuple[bool, float]]:
    """What the reward pays for calling as such, and whether that was beside a right answer.

    It compares rollouts of one prompt that are alike in their answer and format, but of which only some have called.
    """
    alike: defaultdict[object, list[Episode]] = defaultdict(list)
    for episode in episodes:
        if episode.score:
            prompt = episode.group or (episode.index, episode.question, episode.truth)
            alike[prompt, episode.answer, episode.is_right, episode.well_formed].append(episode)
    for rollouts in alike.values():
        with_calls = [episode.reward for episode in rollouts if episode.calls]
        without = [episode.reward for episode in rollouts if not episode.calls]
        if with_calls and without:
            yield rollouts[0].is_right, fmean(with_calls) - fmean(without)


def _by_outcome(outcomes: Sequence[Outcome]) -> dict[str, Sequence[float]]:
    return {f"outcome/{kind.value}": [outcome is kind for outcome in outcomes] for kind in CALL_OUTCOMES}


def summarise_terms(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each added reward term's mean, over the episodes that it applies to."""
    names = dict.fromkeys(name for episode in episodes for name in episode.terms)
    return {f"terms/{name}": fmean(each.terms[name] for each in episodes if name in each.terms) for name in names}
