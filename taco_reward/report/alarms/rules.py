# SPDX-License-Identifier: Apache-2.0
"""The five alarms. Each takes the latest window of steps and the best ones so far, and says what it sees wrong."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from taco_reward.report.alarms.signals import Rate, Tally

Best = Mapping[str, Tally]  # for each signal, the window in which it was most surely high


@dataclass(frozen=True)
class Alarm:
    name: str
    title: str
    signal: str  # it applies to runs that have this one
    check: Callable[[Tally, Best], str | None]
    advice: str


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


ALARMS = (
    Alarm(
        "tool_collapse",
        "Tool use collapsing",
        "accuracy",
        _tool_collapse,
        "Look for sandbox errors and misleading calls. If calls rarely help, improve the cold start.",
    ),
    Alarm(
        "a1_sandbagging",
        "a1 made wrong on purpose",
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
