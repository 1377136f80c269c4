# SPDX-License-Identifier: Apache-2.0
"""How an evaluation notes the items that it lost to our failures, and how it ends. Both kinds of evaluation call it."""

import json
from collections import Counter
from pathlib import Path

from taco_reward.data.writing import replacing
from taco_reward.errors import Fault, TacoError
from taco_reward.evaluation.records import CAUSES, SCORES, Scores, losses_allowed
from taco_reward.evaluation.scores import score_folder
from taco_reward.evaluation.table import show
from taco_reward.utils.secrets import without_details


def cause_of(error: BaseException) -> str:
    """Another's exception goes by its `repr`, which lets `write_causes` leave out its text."""
    return f"{type(error).__name__}: {error}" if isinstance(error, TacoError) else repr(error)


def write_causes(folder: Path, causes: Counter[str]) -> None:
    if not causes:
        return (folder / CAUSES).unlink(missing_ok=True)
    saved = Counter(without_details(cause)[:500] for cause in causes.elements())
    with replacing(folder / CAUSES) as draft:
        draft.write_text(json.dumps(dict(saved.most_common(10))))


def conclude(folder: Path, max_failure_rate: float, advice: str) -> None:
    """Write and print the scores. Then fail if too many items were lost for them to be of use."""
    show(scores := score_folder(folder))
    print(f"Wrote {folder / SCORES}")
    require_enough(scores, max_failure_rate, advice)


def require_enough(scores: Scores, max_failure_rate: float, advice: str) -> None:
    lost, asked = scores.macro.lost, scores.macro.items - scores.macro.left_out
    if lost > losses_allowed(asked, max_failure_rate) or lost == asked:
        raise Fault(
            f"{lost} of {asked} items were lost to failures, or not played after them, and max_failure_rate is "
            f"{max_failure_rate}. Do not rely on these scores. Fix the cause above, then {advice}."
        )
