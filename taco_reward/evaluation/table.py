# SPDX-License-Identifier: Apache-2.0
"""Scores for a terminal."""

from collections.abc import Iterator

from taco_reward.evaluation.records import Part, Result, Scores

HEADER = ["benchmark", "rule", "score", "95% interval", "items", "lost", "left out", "bounds", "calls", "tokens", "s"]
BOUNDS = "bounds: the score if every lost or left-out item were wrong, and if every one were right."
SHOWN_RATES = ("a1_accuracy", "a2_accuracy", "grounding", "reasoning")


def show(scores: Scores) -> None:
    print("\n".join(lines(scores)))


def lines(scores: Scores) -> Iterator[str]:
    rows = [HEADER]
    for name, benchmark in scores.benchmarks.items():
        rows.append(_row(name, f"{benchmark.preset}: {benchmark.metric}", benchmark))
        rows += [_row("", metric, result) for metric, result in benchmark.other_metrics.items()]
        rows += [["", rate, _percent(benchmark.rates[rate])] for rate in SHOWN_RATES if rate in benchmark.rates]
        rows += [_row(f"  {category}", "", part) for category, part in benchmark.categories.items()]
    rows.append(_row("macro average", "", scores.macro))
    widths = [max(len(row[n]) for row in rows if n < len(row)) for n in range(len(HEADER))]
    for row in rows:
        cells = (cell.ljust(widths[n]) if n < 2 else cell.rjust(widths[n]) for n, cell in enumerate(row))
        yield "  ".join(cells).rstrip()
    if scores.macro.lost or scores.macro.left_out:
        yield BOUNDS
    yield from map(printable, scores.notes)


def _row(name: str, rule: str, result: Result) -> list[str]:
    score = result.score
    figures = [_percent(score.accuracy), _span(score.low, score.high)] if score else ["-", "-"]
    bounds = _span(*result.bounds) if result.undecided else ""
    if not isinstance(result, Part):
        return [name, rule, *figures, "", "", "", bounds]
    counts = map(str, (result.items, result.lost, result.left_out))
    costs = ((result.calls, ".2f"), (result.tokens, ".0f"), (result.seconds, ".2f"))
    return [printable(name), rule, *figures, *counts, bounds, *("-" if x is None else format(x, f) for x, f in costs)]


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def _span(low: float, high: float) -> str:
    return f"{_percent(low)}-{_percent(high)}"


def printable(text: str) -> str:
    """A name from a data set must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
