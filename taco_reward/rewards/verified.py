# SPDX-License-Identifier: Apache-2.0
"""The verifier's reward as the outcome of an episode with calls."""

import re
from itertools import groupby

from taco_reward.credit import Segment
from taco_reward.data.problem import Problem
from taco_reward.episode.record import Episode, Score, Verdict
from taco_reward.episode.verdict import Sample
from taco_reward.tokens.grammar import ANSWER, CODE, CODE_END, CONTROL_TOKEN, OUTPUT, OUTPUT_END, THINK, THINK_END

_NOT_PROSE = re.compile(rf"{CODE}.*?(?:{CODE_END}|\Z)|{OUTPUT}.*?(?:{OUTPUT_END}|\Z)", re.DOTALL)
_NOT_SAID = re.compile(r"<tool_(call|response)>.*?(?:</tool_\1>|\Z)|</?think>", re.DOTALL)


def prose_sample(episode: Episode, problem: Problem) -> Sample:
    """What the model wrote outside its code, whether or not that ran, and outside any output that it made up."""
    if episode.dialect:
        return Sample(problem, _prose_of_turns(episode), answer=episode.answer, well_formed=True)
    # By the text and not by the segments: one token can hold the end of a point and the start of <code>.
    runs = groupby(episode.spans, key=lambda span: span.segment != Segment.OTHER)
    turns = ["".join(span.text for span in spans) for written, spans in runs if written]
    calls = len(episode.calls)
    pieces = [turn.partition(CODE)[0] for turn in turns[:calls]] + turns[calls:]
    prose = " ".join(_NOT_PROSE.sub(" ", piece) for piece in pieces)
    return Sample(problem, prose, answer=episode.answer, well_formed=True)  # TACO's own format term does the charging


def _prose_of_turns(episode: Episode) -> str:
    """Each turn may have a thought of its own. They become one, which ends where the answer begins."""
    written = " ".join(span.text for span in episode.spans if span.segment in (Segment.PRE, Segment.POST))
    prose = CONTROL_TOKEN.sub("", _NOT_SAID.sub(" ", written))
    before, opening, answer = prose.rpartition(ANSWER) if ANSWER in prose else (prose, "", "")
    return f"{THINK}{before.strip()}{THINK_END}{opening}{answer}"


def with_verdict(score: Score, verdict: Verdict) -> Score:
    """A right answer earns the verifier's reward, which is above 0 and at most 1, in place of 1.

    A wrong one stays at -1 and a missing one at 0, so the format term ranks all the cases as it does by the rules.
    """
    final = 1 if verdict.accuracy else -abs(score.final)
    for_format = score.reward - score.final
    return score.model_copy(update={"final": final, "reward": (verdict.reward if final == 1 else final) + for_format})
