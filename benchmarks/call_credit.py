# SPDX-License-Identifier: Apache-2.0
"""The credit that the code of needed and of useless calls got, in runs of `recipe.taco.compare --task pair`.

Only episodes that made both needed calls count, so that each useless call stands beside useful ones.
"""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import typer

from taco_reward.credit import Segment
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Credit
from taco_reward.errors import plain_errors

NEEDED = {"zoom(0,0)", "zoom(1,0)"}


@plain_errors()
def main(runs: list[Path]) -> None:
    print("| run | call | calls | A1 | 0.15 × A2 |\n| --- | --- | --- | --- | --- |")
    for run in runs:
        credits: dict[str, list[Credit]] = defaultdict(list)
        for episode in EpisodeLog(run).read():
            missing = set(NEEDED)
            if missing <= {call.code for call in episode.calls}:
                spans = (span for span in episode.spans if span.segment == Segment.CODE)
                for call, span in zip(episode.calls, spans, strict=True):
                    kind = ("second needed", "first needed")[len(missing) - 1] if call.code in missing else "useless"
                    missing.discard(call.code)
                    credits[kind] += filter(None, [span.credit])
        for kind, found in sorted(credits.items()):
            first, second = fmean(credit.accuracy for credit in found), fmean(credit.process or 0 for credit in found)
            print(f"| {run.name} | {kind} | {len(found):,} | {first:+.3f} | {second:+.3f} |")


if __name__ == "__main__":
    typer.run(main)
