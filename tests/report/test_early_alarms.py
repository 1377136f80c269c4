# SPDX-License-Identifier: Apache-2.0
"""The alarms that wait for no full window trip as soon as the evidence is plain, and never on a healthy run."""

import random

import pytest
import torch

from taco_reward.episode.evidence import record_credit
from taco_reward.episode.metrics import summarise
from taco_reward.episode.record import UNKNOWN
from taco_reward.report.alarms import Watch
from taco_reward.report.groups import has_signal
from tests.report.made import claim, grounded, in_groups, tool

RIGHT, WRONG, USEFUL, FAILED = tool(), tool(right=False), tool(a1=False), tool(right=False, a1=False)
ILL_FORMED = tool(right=False, well_formed=False)
BROKEN, CUT_OFF = FAILED.model_copy(deep=True), FAILED.model_copy(deep=True)
BROKEN.calls[0].error = "Traceback (most recent call last):\nNameError: name 'zoom' is not defined"
CUT_OFF.a1.truncated = CUT_OFF.a2.truncated = True
HEALTHY = [RIGHT, WRONG, USEFUL, FAILED]


def watched(steps, **settings):
    watch = Watch(**settings)
    for step, groups in enumerate(steps, 1):
        watch.observe(step, in_groups(*groups))
    return watch


def firsts(steps, **settings):
    return {name: trip.first for name, trip in watched(steps, **settings).trips.items()}


@pytest.mark.parametrize(
    ("group", "prompts", "alarm", "fix"),
    [
        ([RIGHT, BROKEN], 10, "failing_calls", "taco.sandbox.preload"),
        ([tool(well_formed=False), ILL_FORMED], 10, "ill_formed", "data.max_response_length"),
        ([grounded(right=False, well_formed=False)] * 2, 10, "ill_formed", "data.max_response_length"),
        ([RIGHT, CUT_OFF], 4, "truncated_probes", "taco.probe_max_tokens"),
        ([WRONG] * 2, 37, "no_signal", "100% of those groups have no right answer"),
        ([RIGHT] * 2, 37, "no_signal", "harder data"),
        ([grounded(right=False)] * 2, 37, "no_signal", "ground truth"),
    ],
)
def test_total_failure_trips_its_own_alarm_with_a_handful_of_prompts_and_names_the_fix(group, prompts, alarm, fix):
    assert firsts([[group] * (prompts - 1)]) == {} and firsts([[group]] * prompts) == {alarm: prompts}
    watch = watched([[group] * prompts])
    assert fix in str(watch.trips[alarm]) and not watch.ready and watch.can_tell(watch.trips[alarm].alarm)


def test_sandbox_that_breaks_late_trips_at_that_step_with_its_error_and_a_repair_ends_the_alarm():
    healthy, broken = [HEALTHY] * 64, [[RIGHT, WRONG, BROKEN, BROKEN]] * 64
    watch = watched([healthy] * 6 + [broken, healthy])
    (trip,) = watch.trips.values()
    assert trip.spells == [(7, 7)] and "100%" in trip.evidence and "name 'zoom' is not" in trip.evidence


def test_alarm_that_comes_and_goes_names_its_first_and_last_spells_and_the_steps_of_its_figures():
    healthy, broken = [[USEFUL, FAILED]] * 32, [[USEFUL, BROKEN, BROKEN, BROKEN, BROKEN, BROKEN]] * 32
    trip = watched(([broken] + [healthy * 8]) * 8 + [broken]).trips["failing_calls"]
    assert trip.when == "on since step 17; earlier at step 1, step 3, 3 further times, step 11, step 13, step 15"
    assert trip.evidence.startswith("At step 17: 83% of 192 calls")


def test_one_broken_tool_trips_beside_a_sound_one_and_calls_to_no_tool_trip_only_if_they_are_most():
    zoom, nameless = BROKEN.model_copy(deep=True), BROKEN.model_copy(deep=True)
    zoom.calls[0].tool, nameless.calls[0].tool = "zoom", UNKNOWN
    assert "calls to 'zoom' failed" in watched([[[USEFUL] * 7 + [zoom]] * 16]).trips["failing_calls"].evidence
    assert firsts([[[USEFUL] * 3 + [nameless]] * 64]) == {}
    assert firsts([[[RIGHT, nameless]] * 16]) == {"failing_calls": 1}


@pytest.mark.parametrize(("plain", "called", "answers"), [(RIGHT, USEFUL, "right"), (WRONG, FAILED, "wrong")])
def test_reward_that_pays_for_a_call_as_such_is_measured_and_trips(plain, called, answers):
    paid, charged = (called.model_copy(update={"terms": {"tool": bonus}}) for bonus in (2.4, -0.4))
    assert summarise(in_groups([plain, paid, paid, ILL_FORMED]))["call_premium"] == pytest.approx(2.4)
    assert "call_premium" not in summarise(in_groups([plain], [paid]))  # of two prompts
    trip = watched([[[plain, paid], HEALTHY[::2] if answers == "wrong" else HEALTHY[1::2]] * 10]).trips["paid_calls"]
    assert f"same {answers} answer" in trip.evidence and "by 2.40" in trip.evidence
    assert "paid_calls" not in firsts([[[plain, called], [plain, charged]] * 64])


def test_many_rollouts_of_one_bad_prompt_are_not_many_samples():
    assert firsts([[[BROKEN] * 200 + [RIGHT], [CUT_OFF] * 200 + [RIGHT], *[[RIGHT, WRONG]] * 30]]) == {}


def test_noisy_healthy_run_of_small_steps_stays_quiet():
    draw = random.Random(0)

    def group():
        """Whole prompts go wrong together, which is the hardest noise."""
        bad = draw.choices([BROKEN, ILL_FORMED, CUT_OFF, WRONG, None], [12, 15, 3, 20, 50])[0]
        return [bad] * 2 if bad else [USEFUL, FAILED]

    assert firsts([group() for _ in range(8)] for _ in range(300)) == {}


def learning(steps, prompts=64):
    """Each item is solved more often as the run goes on, until all are. A tenth never are."""
    draw = random.Random(0)
    for step in range(steps):
        chances = [(draw.random() + 1.5 * step / steps) * (draw.random() > 0.1) for _ in range(prompts)]
        yield [[RIGHT if draw.random() < chance else WRONG for _ in range(4)] for chance in chances]


def test_converged_run_stays_quiet_and_a_collapsed_one_does_not():
    steps = list(learning(20))
    assert not any(map(has_signal, steps[-1])) and firsts(steps) == {}
    assert firsts([*steps[:5], [[WRONG] * 4] * 64]) == {"no_signal": 6}


def test_run_under_dapos_filter_stays_quiet():
    kept = [[group for group in step if has_signal(group)] for step in learning(20)]
    assert firsts([step for step in kept if step], filtered=True) == {}
    # The kept groups are ever harder without a call, and half right by the filter's own rule.
    easy, hard = [tool(a1=True), FAILED], [USEFUL, FAILED]
    steps = [[easy] * 64] * 5 + [[hard] * 64] * 5
    assert set(firsts(steps)) == {"a1_sandbagging"} and firsts(steps, filtered=True) == {}


def test_argos_has_the_alarms_that_need_no_tool():
    names = {"ill_formed", "no_signal", "grounding_collapse", "cheap_point"}
    assert Watch().metrics(1, [grounded(claim("sign"))]) == {f"alarm/{name}": 0 for name in names}


def test_signal_is_what_the_trainer_gave_and_rounding_is_none():
    def credited(episode, value):
        record_credit([episode := episode.model_copy(deep=True)], {"accuracy": torch.full([1, 8], value)})
        return episode

    redundant, nearly = tool(a1=True), grounded(claim("sign"))
    nearly.verdict.reward += 5e-8
    assert has_signal([USEFUL, redundant]), "equal rewards, but another Δ"
    assert not has_signal([credited(USEFUL, 0.0), credited(redundant, 0.0)]), "GRPO makes no use of Δ"
    assert has_signal([credited(RIGHT, 1.0), credited(RIGHT, -1.0)]), "a user's rule may need no difference in reward"
    assert not has_signal([credited(RIGHT, 0.01)] * 2)
    assert not has_signal([credited(grounded(claim("sign")), -0.06), credited(nearly, 0.0)])
