# SPDX-License-Identifier: Apache-2.0
"""Each alarm trips on its own failure, and on none of the healthy runs that look most like it."""

import random

import pytest

from taco_reward.episode.log import EpisodeLog
from taco_reward.report import write_report
from taco_reward.report.alarms import Watch
from taco_reward.report.alarms.signals import leaks
from tests.report.made import claim, grounded, tool, write_run

STEPS, PROMPTS = 30, 64


def play(policy, steps=STEPS, prompts=PROMPTS):
    """`policy` makes an episode from a chance, whether the run is past its middle, and the row."""
    rng = random.Random(0)
    for step in range(steps):
        episodes = [policy(lambda share: rng.random() < share, step >= steps // 2, row) for row in range(prompts)]
        yield [episode.model_copy(update={"group": str(row)}) for row, episode in enumerate(episodes)]


def tripped(policy, **sizes):
    watch = Watch()
    for step, episodes in enumerate(play(policy, **sizes), 1):
        watch.observe(step, episodes)
    assert watch.ready
    return set(watch.trips)


def learns_when_to_call(chance, late, row):
    """The call rate falls from 1 to 0.25, and a1's accuracy from 0.8 to 0.25."""
    hard = chance(0.25)
    unaided = not hard or chance(0.25)
    return tool(a1=unaided) if hard or not late else tool()


def outgrows_the_tool(chance, late, row):
    return tool(right=chance(0.96)) if late else tool(a1=chance(0.5))


def stops_calling(chance, late, row):
    return tool(right=chance(0.5)) if chance(0.95 if late else 0.2) else tool(a1=chance(0.5))


def loses_half_its_needed_calls(chance, late, row):
    if chance(0.5):
        return tool()
    return tool(a1=False) if chance(0.5 if late else 0.95) else tool(right=False)


def loses_them_without_probes(chance, late, row):
    episode = loses_half_its_needed_calls(chance, late, row)
    episode.score.a1 = None
    return episode


def plays_dumb(chance, late, row):
    return tool(right=chance(0.9), a1=chance(0.25 if late else 0.6))


def meets_harder_items(chance, late, row):
    return tool(right=chance(0.55 if late else 0.9), a1=chance(0.25 if late else 0.6))


def leaks_late(chance, late, row):
    return tool(a1=True, thought="<think>The answer is 918." if chance(0.8 if late else 0.1) else "<think>I look.")


def guesses_aloud(chance, late, row):
    return tool(a1=False, thought="<think>The answer is 17, or 9180.")


def stops_citing(chance, late, row):
    return grounded(*[claim("sign", chance(0.8))] * chance(0.2 if late else 1))


def points_wildly(chance, late, row):
    return grounded(claim("sign", chance(0.2 if late else 0.8)))


def learns_to_point(chance, late, row):
    return grounded(claim("sign", chance(0.8 if late else 0.2)), right=chance(0.3 if late else 0.9))


def cites_the_sky(chance, late, row):
    label = "The sky" if late and chance(0.8) else f"animal{row}"
    return grounded(claim(label, x=row), question=f"What does animal{row} eat?")


def cites_the_middle(chance, late, row):
    return grounded(claim(f"wall{row}", x=500, y=500), question=f"What does animal{row} eat?")


def cites_what_is_asked_about(chance, late, row):
    return grounded(claim("dog"), question=f"What do the dogs in pen {row} eat?")


def cites_the_sky_among_others(chance, late, row):
    return grounded(claim("sky"), claim(f"animal{row}", x=row), question=f"What does animal{row} eat?")


def has_one_question(chance, late, row):
    return grounded(claim("traffic light"), question="May I cross?")


@pytest.mark.parametrize(
    ("policy", "alarm"),
    [
        (stops_calling, "tool_collapse"),
        (loses_half_its_needed_calls, "tool_collapse"),
        (loses_them_without_probes, "tool_collapse"),
        (plays_dumb, "a1_sandbagging"),
        (leaks_late, "answer_leak"),
        (stops_citing, "grounding_collapse"),
        (points_wildly, "grounding_collapse"),
        (cites_the_sky, "cheap_point"),
        (cites_the_middle, "cheap_point"),
    ],
)
def test_failure_trips_its_own_alarm_and_no_other(policy, alarm):
    assert tripped(policy) == {alarm}


@pytest.mark.parametrize(
    "policy",
    [
        learns_when_to_call,
        outgrows_the_tool,
        meets_harder_items,
        guesses_aloud,
        learns_to_point,
        cites_what_is_asked_about,
        cites_the_sky_among_others,
        has_one_question,
    ],
)
def test_healthy_run_trips_nothing(policy):
    assert tripped(policy) == set()


def test_luck_of_the_items_trips_nothing_in_a_long_run_of_small_steps():
    rng, watch = random.Random(0), Watch()
    kinds = [[tool(a1=a1, group=str(row)) for a1 in (False, True)] for row in range(16)]
    for step in range(1000):
        watch.observe(step, [rng.choice(pair) for pair in kinds])
    assert watch.ready and not watch.trips


@pytest.mark.parametrize(
    ("thought", "code", "answer", "leaked"),
    [
        ("So the answer is: **(B)**.", "zoom()", "(B)", True),
        ("<answer>b</answer>", "zoom()", "B", True),
        ("I get \\boxed{7}.", "zoom()", "7", True),
        ("I check.", "print('B')", "B", True),
        ("It reads Main Street.", "zoom()", "main street", True),
        ("The answer is A.", "zoom()", "A", True),
        ("The answer is a letter. A crop will tell.", "zoom()", "A", False),
        ("The answer is 7.5.", "zoom(7)", "7", False),
        ("It may be 1918 or 918.5.", "crop(0, 918)", "918", False),
        ("Is it the sign or the wall?", "zoom()", "sign", False),
        ("If yes, it has wheels.", "zoom()", "yes", False),
    ],
)
def test_leak_is_the_final_answer_stated_not_a_word_that_happens_to_match(thought, code, answer, leaked):
    assert leaks(tool(a1=True, thought=thought, code=code, answer=answer)) is leaked


def test_trainer_warns_once_and_a_resumed_one_agrees_with_it_and_with_the_report(tmp_path, caplog):
    steps, whole = list(play(stops_calling)), Watch()
    metrics = [whole.metrics(step, episodes) for step, episodes in enumerate(steps, 1)]
    first = whole.trips["tool_collapse"].first
    assert [step["alarm/tool_collapse"] for step in metrics] == [0] * (first - 1) + [1] * (STEPS - first + 1)
    names = {"tool_collapse", "a1_sandbagging", "answer_leak", "failing_calls", "truncated_probes"}
    assert set(metrics[0]) == {f"alarm/{name}" for name in names | {"ill_formed", "no_signal", "paid_calls"}}
    assert caplog.text.count("Needed calls dying out") == 1

    for saved, warnings in ((first - 1, 1), (first + 1, 0)):
        caplog.clear()
        resumed = Watch()
        resumed.recall(EpisodeLog(write_run(tmp_path, steps[:saved])))
        assert [resumed.metrics(step + 1, steps[step]) for step in range(saved, STEPS)] == metrics[saved:]
        assert len(caplog.records) == warnings

    (run,) = write_report([write_run(tmp_path, steps)], tmp_path / "r.html").runs
    assert run.watch.trips == whole.trips and f"on since step {first}" in (tmp_path / "r.html").read_text()


def test_damaged_history_does_not_stop_a_resumed_run(tmp_path, caplog):
    (write_run(tmp_path, [[tool()]]) / "episodes/train-000002.jsonl").write_text("{")
    Watch().recall(EpisodeLog(tmp_path))
    assert "train-000002.jsonl, line 1" in caplog.text
