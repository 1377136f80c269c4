# SPDX-License-Identifier: Apache-2.0
"""What follows from an audit's figures, in plain sentences."""

from collections.abc import Iterator, Mapping

from taco_reward.utils.intervals import Mean

Figures = Mapping[str, Mean | None]
MOST, FEW, RARELY, NEARLY_ALL = 0.5, 0.2, 0.05, 0.9


def advice(figures: Figures) -> list[str]:
    known = {name: figure for name, figure in figures.items() if figure}
    return [_gain(known), *_cold_start(known), *_data(known), *_calls(known)]


def _gain(figures: Mapping[str, Mean]) -> str:
    gain = figures["tool_gain"]
    if gain.low > 0:
        return f"Tools help: they add {100 * gain.value:.0f} points to the score."
    if gain.high < 0:
        return f"Tools hurt: they take {-100 * gain.value:.0f} points from the score."
    return f"Tools make no clear difference: between {100 * gain.low:+.0f} and {100 * gain.high:+.0f} points."


def _cold_start(figures: Mapping[str, Mean]) -> Iterator[str]:
    ill_formed, calls, errors = figures["ill_formed_rate"], figures["call_rate"], figures.get("error_rate")
    if ill_formed.value > MOST:
        yield (
            f"A cold start is needed: {ill_formed.value:.0%} of the responses break the format. "
            "First see that max_tokens and the dialect suit the model."
        )
    elif calls.value < RARELY and figures["score_without_tools"].value < NEARLY_ALL:
        yield f"A cold start is needed: only {calls.value:.0%} of the episodes call, so RL has no calls to learn from."
    elif errors and errors.value > MOST:
        yield f"A cold start is needed, or the prompt does not match the tool: {errors.value:.0%} of the calls fail."


def _data(figures: Mapping[str, Mean]) -> Iterator[str]:
    unaided, signal = figures["score_without_tools"], figures.get("signal_rate")
    if NEARLY_ALL <= unaided.value <= 1:
        yield f"The data is too easy: the score is {100 * unaided.value:.0f} without tools. Use harder items."
    elif signal and signal.value < FEW:
        yield f"Only {signal.value:.0%} of the groups carry a signal, so most of a step would teach nothing."


def _calls(figures: Mapping[str, Mean]) -> Iterator[str]:
    if "redundant" not in figures:
        return
    redundant, evidence, changes = figures["redundant"], figures["evidence_gain"], figures.get("answer_change_rate")
    if redundant.value > MOST:
        yield (
            f"Calls are mostly needless: in {redundant.value:.0%} of them the model already knew the answer. "
            "+method=frugal charges for those."
        )
    if evidence.low > 0:
        yield f"The model reads what its calls show: that is worth {100 * evidence.value:.0f} points against a control."
    # A model that knew the answer has no reason to change it, so only the other calls can show that it does not look.
    needed = figures["useful"].value + figures["failed"].value
    if changes and needed > FEW and changes.high < needed * MOST and evidence.low <= 0:
        yield (
            f"Crops and other results are ignored: {1 - changes.value:.0%} of the answers stay the same after a "
            "control. Give it a cold start whose answers depend on what the calls show."
        )
