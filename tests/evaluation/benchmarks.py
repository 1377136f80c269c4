# SPDX-License-Identifier: Apache-2.0
"""Rows in each benchmark's shape, through `prepare`, the plan and the scores. A row's `said` is the model's answer."""

from taco_reward.credit import Segment
from taco_reward.data.files import ProblemFiles
from taco_reward.episode.record import Episode, Span
from taco_reward.evaluation.config import EvaluateConfig
from taco_reward.evaluation.plan import make_plan
from taco_reward.evaluation.scores import score
from taco_reward.prepare.run import Options, prepare
from tests.data.preparing import TEAL, b64, save

OPTIONS = {"A": "red", "B": "blue"}


def kit(said, answer="A", **columns):
    """A row of one of VLMEvalKit's files. If `said` is None, its episode is lost."""
    return {"question": "Q", "answer": answer, "image": b64(TEAL), **columns, "said": said}


def prepared(folder, name, rows, **options):
    shown = [{key: value for key, value in row.items() if key != "said"} for row in rows]
    if name.endswith(".tsv"):
        blank = {key: "" for row in shown for key in row}
        shown = [{**blank, "index": n, **row} for n, row in enumerate(shown)]
    source = save(folder / name, shown)
    prepare(str(source), source.with_suffix(".parquet"), Options(**options))
    return source.with_suffix(".parquet")


def plan_for(paths, **settings):
    return make_plan(paths, EvaluateConfig(out="", **settings))


def episode(problem, answer, **fields):
    labels = {name: getattr(problem, name) for name in ("question", "truth", "choices", "data_source", "index")}
    played = {"spans": [Span(segment=Segment.PRE, tokens=5, text="")], "calls": [], "a1": None, "a2": None}
    return Episode(**labels, **played | fields, category=None, answer=answer, well_formed=True)


def scores_for(folder, files, **settings):
    paths = [prepared(folder, name, rows) for name, rows in files.items()]
    plan, said = plan_for(paths, **settings), [row["said"] for rows in files.values() for row in rows]
    problems = ProblemFiles(paths)
    return score(plan, [episode(problems[n], said[n]) for n in plan.asked() if said[n] is not None])


def scored(folder, name, rows, **settings):
    (benchmark,) = scores_for(folder, {name: rows}, **settings).benchmarks.values()
    return benchmark


def figures(benchmark):
    """Every score of a benchmark, by name."""
    parts = {benchmark.metric: benchmark, **benchmark.other_metrics, **benchmark.categories}
    return {name: round(part.score.accuracy, 4) for name, part in parts.items()}


def hallusion(said, index):
    return kit(said, "Yes", index=f"VD_illusion_1_{index}", category="VD", **{"l2-category": "illusion"})


def wemath(name, said):
    keys = [*range(1, len(said)), "multi"]
    return [kit(s, ID=name, key=f"{len(said) - 1}steps_{key}", **OPTIONS) for s, key in zip(said, keys, strict=True)]
