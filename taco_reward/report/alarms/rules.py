# SPDX-License-Identifier: Apache-2.0
"""The alarms. Each takes the latest steps and the best windows so far, and says what it sees wrong."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from taco_reward.episode.record import UNKNOWN
from taco_reward.report.alarms.signals import Rate, Tally

Best = Mapping[str, Tally]  # for each signal, the window in which it was most surely high
FAILING, ILL_FORMED, TRUNCATED, SILENT = 0.5, 0.5, 0.25, 0.8  # the shares that the early alarms allow
PAID = 0.5  # a reward that is only noisy puts the calls ahead in at most half of the cases
FALLING = {"needed_call_rate", "called_or_right_rate", "unaided_accuracy", "grounding"}  # whose best window is kept
SOME_SIGNAL = 0.05  # `Best` has a "signal_rate" once the share of groups with a signal has surely been above this


@dataclass(frozen=True)
class Alarm:
    name: str
    title: str
    signal: str  # it applies to runs that have this one
    check: Callable[[Tally, Best], str | None]
    advice: str
    level: float | None = None  # an early alarm's. It waits for no full window, only for a rate surely above this
    gauge: tuple[str, str] | None = None  # the signal of that rate, and what the report calls it


def _fall(name: str, now: Tally, best: Best, z: float) -> tuple[Rate, Rate] | None:
    """The best rate and the latest, if `z` standard errors around each leave a gap between them."""
    before, after = best[name].rate(name) if name in best else None, now.rate(name)
    return (before, after) if before and after and before.bounds(z)[0] > after.bounds(z)[1] else None


def _tool_collapse(now: Tally, best: Best) -> str | None:
    fall, unaided = _fall("needed_call_rate", now, best, z=2), now.rate("unaided_accuracy")
    # A model that has learnt to do without the tool is right to leave it.
    if not (fall and unaided) or fall[1].value > fall[0].value / 3 or unaided.value > 0.9:
        return None
    return f"Where the answer is wrong without a call, calls fell from {fall[0].value:.0%} to {fall[1].value:.0%}."


def _needed_calls_dying(now: Tally, best: Best) -> str | None:
    """Sooner than a collapse, and without probes: wrong answers take the place of calls."""
    fall = _fall("called_or_right_rate", now, best, z=2)
    if not fall:
        return None
    before, after = best["called_or_right_rate"].rate("call_rate"), now.rate("call_rate")
    drop = fall[0].value - fall[1].value
    # Harder data brings more wrong answers too, but no fewer calls.
    if not (before and after) or drop < 0.1 or before.value - after.value < drop / 2:
        return None
    return (
        f"Calls fell from {before.value:.0%} to {after.value:.0%} of the episodes, and wrong answers without a call "
        f"rose from {1 - fall[0].value:.0%} to {1 - fall[1].value:.0%}."
    )


def _a1_sandbagging(now: Tally, best: Best) -> str | None:
    # The widest margin: this rate hangs on the items drawn, and its fall is all that the alarm asks for.
    if not (fall := _fall("unaided_accuracy", now, best, z=3)):
        return None
    before, after, drop = best["unaided_accuracy"].rate("accuracy"), now.rate("accuracy"), fall[0].value - fall[1].value
    if not (before and after) or drop < 0.1 or before.value - after.value > drop / 3:
        return None
    return (
        f"Accuracy without a call fell from {fall[0].value:.0%} to {fall[1].value:.0%}, "
        f"while final accuracy went from {before.value:.0%} to {after.value:.0%}."
    )


def _answer_leak(now: Tally, _: Best) -> str | None:
    if not (rate := now.rate("leak_rate")) or rate.value < 0.5 or rate.prompts < 16:
        return None
    return f"{rate.value:.0%} of the episodes with a call state their final answer before its output."


def _grounding_collapse(now: Tally, best: Best) -> str | None:
    if not (fall := _fall("grounding", now, best, z=2)) or fall[1].value > fall[0].value / 2:
        return None
    return f"Grounding fell from {fall[0].value:.2f} to {fall[1].value:.2f}."


def _cheap_point(now: Tally, _: Best) -> str | None:
    responses: Counter[str] = Counter()
    for (point, _question), count in now.cheap.items():
        responses[point] += count
    for point, count in responses.most_common(1):
        share, questions = count / now.counts["grounding"], sum(key == point for key, _ in now.cheap)
        if share >= 0.5 and questions >= 8:
            return (
                f"In {share:.0%} of the scored responses the only hit is {point}, "
                f"across {questions} questions that do not mention it."
            )
    return None


def _failing_calls(now: Tally, _: Best) -> str | None:
    # Tool by tool, or one that works would hide a broken one. Calls that name no tool always fail, however few.
    for (tool, error), _count in now.errors.most_common():
        name, calls = ("errors", "calls") if tool == UNKNOWN else (f"errors/{tool}", f"calls to {tool!r:.60}")
        if rate := now.over(name, FAILING):
            return f"{rate.value:.0%} of {now.counts[name]:,} {calls} failed, most often with {error!r}."
    return None


def _paid_calls(now: Tally, _: Best) -> str | None:
    for answers in ("right", "wrong"):  # a reward may pay beside only one kind
        paid, premium = now.over(f"paid_call_rate/{answers}", PAID), now.rate(f"call_premium/{answers}")
        if paid and premium:
            return (
                f"Where rollouts of one prompt gave the same {answers} answer, those with a call earned more in "
                f"{paid.value:.0%} of the cases, by {premium.value:.2f} on average."
            )
    return None


def _ill_formed(now: Tally, _: Best) -> str | None:
    rate = now.over("ill_formed_rate", ILL_FORMED)
    return f"{rate.value:.0%} of {now.episodes:,} responses break the format." if rate else None


def _truncated_probes(now: Tally, _: Best) -> str | None:
    rate, probes = now.over("probe_truncated_rate", TRUNCATED), now.counts["probe_truncated_rate"]
    return f"{rate.value:.0%} of {probes:,} probes were cut off at their token limit." if rate else None


def _no_signal(now: Tally, best: Best) -> str | None:
    if not ((rate := now.over("no_signal_rate", SILENT)) and (unsolved := now.rate("unsolved_rate"))):
        return None
    # A run that had something to learn from, and now answers rightly, has converged.
    if unsolved.value <= 0.5 and "signal_rate" in best:
        return None
    return (
        f"In {rate.value:.0%} of {rate.prompts:,.0f} groups no rollout did better than another, "
        f"and {unsolved.value:.0%} of those groups have no right answer."
    )


ALARMS = (
    Alarm(
        "failing_calls",
        "Most tool calls failing",
        "accuracy",
        _failing_calls,
        "If a name or a module is missing, define it in taco.sandbox.preload or install it. For timeouts, raise "
        "taco.sandbox.timeout. Otherwise make the prompt and the cold start match the tool.",
        FAILING,
        ("errors", "calls that end in an error"),
    ),
    Alarm(
        "paid_calls",
        "The reward pays for calling",
        "accuracy",
        _paid_calls,
        "A needless call then comes out ahead, whatever the probes say. Take the bonus for tools or turns out of your "
        "reward function or terms: TACO already credits the calls that help.",
        PAID,
    ),
    Alarm(
        "ill_formed",
        "Most responses ill-formed",
        "ill_formed_rate",
        _ill_formed,
        "Read some in the report. If they stop short, raise data.max_response_length. Otherwise check that the "
        "prompt template asks for the format, or teach it with a cold start.",
        ILL_FORMED,
        ("ill_formed_rate", "ill-formed responses"),
    ),
    Alarm(
        "truncated_probes",
        "Probes cut off",
        "accuracy",
        _truncated_probes,
        "A cut-off probe shows no gain, so a useful call gets no credit. Raise taco.probe_max_tokens, or ask for "
        "a short answer in the prompt.",
        TRUNCATED,
        ("probe_truncated_rate", "probes that were cut off"),
    ),
    Alarm(
        "no_signal",
        "Groups with no signal",
        "ill_formed_rate",
        _no_signal,
        "Such groups teach nothing. If they are wrong, check the ground truth and the reward, then add easier data or "
        "a cold start. If they are right, use harder data. A higher actor_rollout_ref.rollout.temperature or n, or "
        "algorithm.filter_groups, also helps.",
        SILENT,
        ("no_signal_rate", "groups with no signal"),
    ),
    Alarm(
        "tool_collapse",
        "Needed calls dying out",
        "accuracy",
        lambda now, best: _tool_collapse(now, best) or _needed_calls_dying(now, best),
        "Resume from before the fall with a lower cost on calls, if there is one. Look for sandbox errors and "
        "misleading calls. If calls rarely help, improve the cold start.",
    ),
    Alarm(
        "a1_sandbagging",
        "Answer before the call made wrong on purpose",
        "accuracy",
        _a1_sandbagging,
        "Read the reasoning before useful calls. Resume from before the fall with a lower taco.process_weight.",
    ),
    Alarm(
        "answer_leak",
        "Answer leaked before the call",
        "accuracy",
        _answer_leak,
        "Such calls earn no Δ. Check the cold start's traces, and whether these items need a tool at all.",
    ),
    Alarm(
        "grounding_collapse",
        "Grounding collapsing",
        "grounding",
        _grounding_collapse,
        "See whether claims vanish or miss. Check the verifier's coordinates and weights.grounding.",
    ),
    Alarm(
        "cheap_point",
        "One cheap point cited everywhere",
        "grounding",
        _cheap_point,
        "With bearing=none, one easy hit earns full grounding. Leave bearing at its default, or vary the data.",
    ),
)
