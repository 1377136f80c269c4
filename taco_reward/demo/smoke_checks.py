# SPDX-License-Identifier: Apache-2.0
"""The smoke test's verdicts on a finished run. A check with nothing to look at fails."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from taco_reward.episode.record import Episode

Steps = Sequence[Mapping[str, float]]  # verl's metrics
# The mean and the largest difference between the sampler's and the trainer's probability of a token.
FLOAT32_LIMITS = (1e-5, 1e-4)
BLOCK = 16  # vLLM caches whole blocks of this many tokens
MIN_HITS = 0.9
_MORE_STEPS = "The model did not call, or saw no crop. Raise --cold-start-steps."
_TAUGHT_CALL = re.compile(r"zoom\([01], ?[01]\)")


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    found: str
    advice: str = ""


def check_steps(steps: Steps, episodes: Sequence[Episode], expected_steps: int) -> Check:
    lost = sum(_series(steps, "taco/rows_lost"))
    norms = _series(steps, "actor/grad_norm")
    learnt = all(map(math.isfinite, norms)) and any(norms)
    return Check(
        "training",
        len(steps) == expected_steps and bool(episodes) and lost == 0 and learnt,
        f"{len(steps)} of {expected_steps} steps, {len(episodes)} episodes, {lost:.0f} lost; "
        f"gradient norms {', '.join(f'{norm:.2g}' for norm in norms) or 'none'}",
        "verl's log says why an episode was lost. A gradient of 0 means that each group's rollouts all scored alike.",
    )


def check_agreement(steps: Steps, limits: tuple[float, float]) -> Check:
    means, largest = (_series(steps, f"training/rollout_probs_diff_{kind}") for kind in ("mean", "max"))
    within = all(mean <= limits[0] and most <= limits[1] for mean, most in zip(means, largest, strict=True))
    each = "; ".join(f"{mean:.2g} on average, {most:.2g} at most" for mean, most in zip(means, largest, strict=True))
    return Check(
        "sampler and trainer agree",
        bool(steps) and within,
        f"probabilities differ by {each or 'nothing measured'} (limits {limits[0]:.2g} and {limits[1]:.2g})",
        "If only the second step is off, the new weights did not reach the sampler. Otherwise the two see different "
        "inputs: leave top_p, top_k, calculate_log_probs and the engine's image settings at their defaults, and "
        "compare rope_parameters in the model's config.json with those of its base model.",
    )


def check_sandbox(episodes: Sequence[Episode]) -> Check:
    """Other code may fail by the model's own doing."""
    calls = [call for episode in episodes for call in episode.calls if _TAUGHT_CALL.fullmatch(call.code)]
    crops = sum(call.error is None and call.images == 1 for call in calls)
    errors = [call.error for call in calls if call.error]
    return Check(
        "sandbox",
        crops == len(calls) and any(call.shown for call in calls),
        f"{crops} of {len(calls)} valid calls returned their crop",
        f"Run `taco-reward doctor`. One call ended with: {errors[0]}" if errors else _MORE_STEPS,
    )


def check_probes(episodes: Sequence[Episode]) -> Check:
    called = [episode for episode in episodes if any(call.shown for call in episode.calls)]
    both = [(episode.a1, episode.a2) for episode in called if episode.a1 and episode.a2]
    ended = sum(all(probe.text and not probe.truncated for probe in pair) for pair in both)
    return Check(
        "probes",
        len(both) == len(called) and ended > 0,
        f"{len(both)} of {len(called)} episodes with a call have both probes; in {ended}, both gave an answer",
        "Leave taco.probes on, and read the episodes." if called else _MORE_STEPS,
    )


def check_cache(episodes: Sequence[Episode], suffix_tokens: int) -> Check:
    """A hit on the prompt alone is not enough: any server that played one of the group has that."""
    probes = [probe for episode in episodes for probe in episode.probes()]
    hits = sum(
        probe.context_tokens - probe.cached_tokens <= suffix_tokens + BLOCK
        for probe in probes
        if probe.context_tokens and probe.cached_tokens
    )
    return Check(
        "probe cache hits",
        hits >= MIN_HITS * len(probes) > 0,
        f"{hits} of {len(probes)} probes found their whole prefix in the cache (needed: {MIN_HITS:.0%})",
        "Keep actor_rollout_ref.rollout.enable_prefix_caching on and data_parallel_size at 1, "
        "and give the cache room with gpu_memory_utilization."
        if probes
        else _MORE_STEPS,
    )


def _series(steps: Steps, name: str) -> list[float]:
    """A missing value is NaN, which passes no comparison."""
    return [math.nan if step.get(name) is None else step[name] for step in steps]
