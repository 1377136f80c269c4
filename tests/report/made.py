# SPDX-License-Identifier: Apache-2.0
"""Made-up episodes and logs."""

import yaml

from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Call, Episode, Probe, Route, ScoredClaim, Span, Verdict
from taco_reward.evaluation.records import PLAN, Benchmark, Item, Plan
from taco_reward.rewards.dapr import assemble_score
from taco_reward.verifier.grounding import grounding_score


def bare(spans, answer, **fields):
    fixed = {"question": "<image>What is on the sign?", "truth": "918", "choices": None, "data_source": "signs"}
    fixed |= {"category": None, "index": 0, "calls": [], "well_formed": True, "a1": None, "a2": None}
    spans = [Span(segment=segment, tokens=2, text=text) for segment, text in spans]
    return Episode(spans=spans, answer=answer, **fixed | fields)


def tool(right=True, a1=None, thought="<think>I look.", code="zoom()", answer=None, **fields):
    """`a1` is whether the first probe is right, or None for an episode without a call."""
    answer = answer or ("918" if right else "17")
    ending = f"</think><answer>{answer}</answer>"
    if a1 is None:
        episode = bare([(1, thought + ending)], answer, **fields)
    else:
        episode = bare(
            [(1, thought), (2, f"<code>{code}</code>"), (0, "<sandbox_output>"), (3, ending)], answer, **fields
        )
        episode.calls = [Call(code=code, stdout="", error=None, images=1, shown=True)]
        episode.a1, episode.a2 = (Probe(text=text, truncated=False) for text in ("918" if a1 else "17", answer))
    episode.score = assemble_score(episode, 1 if right else -1, 1 if a1 else -1, 1 if right else -1)
    return episode


def claim(label, hit=True, x=10, y=20):
    return ScoredClaim(kind="point", label=label, x=x, y=y, score=hit, finding="hit" if hit else "miss")


def grounded(*claims, right=True, **fields):
    grounding = grounding_score(claims) if right else None
    verdict = Verdict(
        reward=(1 + grounding) / 2 if right else 0,
        accuracy=right,
        grounding=grounding,
        reasoning=None,
        route=Route(scorer="exact", visual="photo"),
        claims=list(claims) * right,
    )
    return bare([(1, "<think>I see.</think><answer>918</answer>")], "918", verdict=verdict, **fields)


def in_groups(*groups):
    """One step, from the rollouts of each prompt."""
    return [it.model_copy(update={"group": str(n), "index": n}) for n, group in enumerate(groups) for it in group]


def write_evaluation(folder, preset="plain", **benchmarks):
    """Each benchmark lists its items, each with the marks of its samples. An item without any is lost."""
    plan, episodes, start = Plan(benchmarks=[]), [], 0
    for name, marks in benchmarks.items():
        rows = range(start, start := start + len(marks))
        items = [Item(index=n, id=None, truth="918", categories=[], cluster=f"row {n}") for n in rows]
        plan.benchmarks.append(Benchmark(name=name, preset=preset, files=[], rows=len(items), items=items))
        for n, row in enumerate(marks):
            fields = {"index": rows[n], "data_source": name, "question": f"What is on sign {n} of {name}?"}
            episodes += [tool(right=bool(mark), **fields) for mark in (row if isinstance(row, list) else [row])]
    EpisodeLog(folder).write("val", 0, episodes, {})
    (folder / PLAN).write_text(plan.model_dump_json())
    return folder


def write_run(folder, steps, split="train", thumbnails=None):
    for step, episodes in enumerate(steps, 1):
        EpisodeLog(folder).write(split, step, episodes, thumbnails or {})
    return folder


def write_setup(folder, model, fingerprint=None, **settings):
    """What `taco-reward evaluate` records of itself."""
    settings = {"evaluate": {"tools": True}, "temperature": 0.0, "seed": 0, "template": "$question"} | settings
    record = {"model": model, "fingerprints": {"model": fingerprint or model}, "settings": settings}
    (folder / "config.yaml").write_text(yaml.safe_dump(record))
    return folder
