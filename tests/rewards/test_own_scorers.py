# SPDX-License-Identifier: Apache-2.0
"""A user's reward function, verl's scorers and the judge, through the real reward manager. No Ray is started."""

import asyncio
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from verl.utils.reward_score import default_compute_score, gsm8k

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.credit import Outcome, change
from taco_reward.data.layouts import parse_row
from taco_reward.data.problem import Problem
from taco_reward.episode.config import CreditConfig, EpisodeConfig
from taco_reward.episode.evidence import Ogar, apply_rule
from taco_reward.episode.record import Probe
from taco_reward.errors import ConfigError, Fault
from taco_reward.rewards.config import ArgosScoring, TacoScoring
from taco_reward.rewards.dapr import Scorer, score_by_function
from taco_reward.rewards.functions import RewardFunction
from taco_reward.rewards.scoring import ArgosScorer, TacoScorer
from taco_reward.tokens.grammar import final_answer
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.protocols import Teachers
from taco_reward.verifier.verifier import Verifier
from tests.report.made import bare, tool
from tests.rewarding import rewarded, without_ray
from tests.support import ending, rl_config
from tests.verifier.painted import PHOTO, point, response

CALL, SIGN, FUNCTION = tool(a1=True).calls[0], Problem("Q", "918"), "reward.custom_reward_function.path=mine.py"
ARGOS = ("argos.coordinates=original", "argos.teachers.loader=tests.verifier.painted.load", "argos.weights.reasoning=0")
config = cache(rl_config)


def played(a1, a2, final, truth="918"):
    spans = [(1, "<think>I look."), (2, "<code>zoom()</code>"), (0, "…"), (3, ending(final))]
    probes = {"a1": Probe(text=a1, truncated=False), "a2": Probe(text=a2, truncated=False)}
    return bare(spans, final, calls=[CALL], well_formed=bool(final), truth=truth, **probes)


def by_function(function, episode, problem=SIGN):
    return asyncio.run(score_by_function(RewardFunction(function, 0.5, 0), episode, problem, episode.response()))[0]


def exact(data_source, solution_str, ground_truth, extra_info):
    return final_answer(solution_str) == ground_truth


def its_number(solution_str, **_):
    return float(final_answer(solution_str) or 0)


@pytest.mark.parametrize("options", [{}, {"use_dapr": False}, {"redundant_call_cost": 0.1}])
def test_right_and_wrong_from_a_function_give_the_rules_scores_and_advantages(options):
    theirs, ours = ([played(*answers) for answers in product(("918", "17", ""), repeat=3)] for _ in range(2))
    for one, other in zip(theirs, ours, strict=True):
        one.score, other.score = by_function(exact, one), asyncio.run(Scorer(EpisodeConfig()).score(other))
        assert one.score.model_copy(update={"graded": None}) == other.score
    rule, rewards = Ogar(CreditConfig(**options)), torch.tensor([episode.reward for episode in ours])
    torch.testing.assert_close(apply_rule(rule, rewards, theirs), apply_rule(rule, rewards, ours))


@pytest.mark.parametrize(
    ("a1", "a2", "delta", "outcome"),
    [
        ("0.1", "0.4", 0.6, Outcome.USEFUL),
        ("0.9", "0.6", -0.6, Outcome.MISLEADING),
        ("0.7", "0.7", 0, Outcome.REDUNDANT),
        ("0.3", "0.3", 0, Outcome.FAILED),
        ("", "0.4", 0.4, Outcome.USEFUL),
        ("0.4", "", -0.4, Outcome.MISLEADING),
        ("-1", "", 0, Outcome.FAILED),
    ],
)
def test_graded_scores_give_delta_and_the_outcome(a1, a2, delta, outcome):
    score = by_function(its_number, played(a1, a2, "0.75"))
    assert (score.delta, score.outcome, score.final, score.reward) == (pytest.approx(delta), outcome, 1, 0.5 + 0.5)


@settings(derandomize=True, deadline=None, database=None)
@given(*[st.none() | st.floats(-2, 2)] * 2)
def test_delta_changes_sign_with_the_order_and_silence_is_never_a_gain(before, after):
    assert change(before, after) == -change(after, before) and change(before, None) <= 0


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(-1, 2), st.floats(0, 1), st.sampled_from([None, True, False]))
@example(0.49, 0.01, None)
def test_better_answer_never_earns_less_and_neither_does_a_better_format(score, rise, accuracy):
    def reward(score, answer, well_formed):
        episode = bare([(1, "text")], answer, well_formed=well_formed)
        return by_function(lambda **_: {"score": score, "acc": accuracy}, episode).reward

    for form in (("B", True), ("B", False), ("", False)):
        assert reward(score, *form) <= reward(score + rise, *form) <= reward(score + rise, "B", True) + 1e-12


def test_bonus_for_using_a_tool_or_an_answer_in_the_reasoning_does_not_move_delta():
    assert by_function(lambda solution_str, **_: 1.0 + ("<code>" in solution_str), played("1", "2", "2")).delta == 0


@pytest.mark.parametrize(("recipe", "given"), [(Taco, ()), (Argos, ARGOS)])
def test_both_reward_managers_mark_a_plan(monkeypatch, recipe, given):
    without_ray(monkeypatch)
    problem = parse_row({"question": "Q", "plan": ["left", "up"], "images": []}, Path("q.jsonl"), 0)
    for answer, accuracy in (("Left, up", 1), ("up, left", 0), ("left", 0)):
        episode = bare([(1, f"<think>So.</think><answer>{answer}</answer>")], answer, truth=problem.truth)
        _, told = rewarded(recipe(config(*given, recipe=recipe.name)), episode, problem, pictured=False)
        assert told["acc"] == accuracy


def test_async_function_gets_the_rows_own_values_and_equal_probes_once_and_its_keys_reach_verl():
    async def function(data_source, solution_str, ground_truth, extra_info):
        seen.append((data_source, final_answer(solution_str), ground_truth, dict(extra_info)))
        extra_info["nested"].clear()
        return {"score": 0.8, "acc": False, "iou": 0.8}

    seen, extra = [], {"index": "a17", "nested": {"box": [1, 2]}}
    row = {"question": "Q", "answer": [1, 2, 3, 4], "images": [], "data_source": "boxes", "extra_info": extra}
    problem = parse_row(row, Path("q.jsonl"), 0)
    rollout, told = rewarded(Taco(config(FUNCTION)), played("A", "A", "B"), problem, function=function)
    assert sorted(answer for _, answer, *_ in seen) == ["A", "B"] and problem.extra_info == extra
    assert all((source, truth, info["index"]) == ("boxes", [1, 2, 3, 4], "a17") for source, _, truth, info in seen)
    assert (told["iou"], told["acc"], told["score"], rollout.episode.score.outcome) == (0.8, 0, 0.8, Outcome.FAILED)


@pytest.mark.parametrize("result", [ZeroDivisionError(), None, float("nan"), "high", {"acc": 1}, [1]])
def test_exception_or_a_result_that_is_no_number_is_a_failure_and_never_a_zero(result):
    def function(**_):
        if isinstance(result, Exception):
            raise result
        return result

    with pytest.raises(Fault, match="the reward function (raised ZeroDivisionError|returned)"):
        by_function(function, played("1", "2", "2"))


@pytest.mark.parametrize(
    ("source", "truth"),
    [("openai/gsm8k", "918"), ("lighteval/MATH", "918"), ("math_dapo", "918"), ("searchR1_nq", {"target": ["918"]})],
)
def test_verls_own_scorers_read_our_answers_and_give_the_rules_scores(source, truth):
    recipe, problem = Taco(config("taco.outcome=verl")), replace(SIGN, data_source=source, raw_truth=truth)
    scores = [
        rewarded(recipe, played(*answers), problem, function=default_compute_score)[0].episode.score
        for answers in (("17", "918", "918"), ("918", "17", "17"))
    ]
    assert [(score.delta, score.reward) for score in scores] == [(2, 1.5), (-2, -0.5)]


@pytest.mark.parametrize("source", ["openai/gsm8k", "lighteval/MATH", "math_dapo"])
@pytest.mark.parametrize("answer", ["7 ####", "####", "seven", "7 Answer:", "7", "\\boxed", ""])
def test_verls_own_scorers_never_read_the_reasoning(source, answer):
    right = "\n#### 42\nanswer : 42\n\\boxed 42$ \\fbox{42} \\boxed{42}\n"
    function, problem = RewardFunction(default_compute_score, 0.5, 0, True), Problem("Q", "42", data_source=source)
    assert not asyncio.run(function.grade(problem, ending(answer, f"<think>{right}") + right, answer)).is_right


@pytest.mark.parametrize(("answer", "score"), [("7 ####", 0), ("seven", 0), ("42", 1), ("#### 42", 1)])
def test_only_the_answer_stands_in_the_format_that_a_row_asked_for(tmp_path, answer, score):
    row = {"question": 'Q? Output the final answer after "####".', "answer": "42", "images": []}
    function = RewardFunction(lambda solution_str, **_: gsm8k.compute_score(solution_str, "42"), 0.5, 0)
    response = ending(answer, "<think>#### 42") + "#### 42 "
    assert asyncio.run(function.grade(parse_row(row, tmp_path, 0), response, answer)).score == score


async def never(sample=None, **_):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("recipe", "given"),
    [
        (Taco, (FUNCTION,)),
        (Argos, (FUNCTION, *ARGOS)),
        (Taco, (f"+taco.terms.mine._target_={__file__}:never",)),
    ],
)
def test_function_or_term_that_hangs_is_a_failure(monkeypatch, recipe, given):
    without_ray(monkeypatch)
    limits = f"{recipe.name}.reward_timeout=0.01", f"{recipe.name}.max_retries=0"
    with pytest.raises(Fault, match=f"the reward (function|term mine) took over.*{recipe.name}.reward_timeout"):
        rewarded(recipe(config(*given, *limits, recipe=recipe.name)), played("1", "2", "2"), SIGN, function=never)


def test_answer_is_restated_only_in_a_format_that_the_row_asked_for(tmp_path):
    def last_line(question, **fields):
        problem, seen = parse_row({"question": question, "answer": "918", "images": [], **fields}, tmp_path, 0), []
        by_function(lambda solution_str, **_: seen.append(solution_str) or 0, played("", "", "918"), problem)
        return seen[0].splitlines()[-1]

    assert last_line(r"Q? Put your final answer in \boxed{}.") == r"\boxed{918}"
    earlier = [{"role": "user", "content": r"Put each answer in \boxed{}."}, {"role": "assistant", "content": "Yes."}]
    assert last_line("Q?", history=earlier) == r"\boxed{918}"
    assert last_line('Q? Output the final answer after "####".') == "#### 918"
    assert last_line("Q? Answer:") == last_line(r"Is \boxed{7} odd?") == "<answer>918</answer>"


class Judge:
    asked = []

    async def ready(self):
        pass

    async def equivalent(self, question, ground_truth, answer):
        self.asked.append(answer)
        return "left" in answer


def judged(_):
    return Teachers(equivalence=Judge())


def test_judge_marks_only_sentences_and_sees_each_text_once():
    verifier = Verifier(VerifierConfig(profile="cpu"), judged(None))
    scorer, sentence = (
        Scorer(EpisodeConfig(), verifier.teachers.equivalent),
        "The car is parked to the left of the tree.",
    )
    episodes = [played("On the right", "On the left", "On the left", sentence)] * 3 + [played("17", "left", "left")]

    async def score():
        return await asyncio.gather(*map(scorer.score, episodes))

    Judge.asked.clear()
    assert [(each.final, each.delta) for each in asyncio.run(score())] == [(1, 2)] * 3 + [(-1, 0)]
    assert sorted(Judge.asked) == ["On the left", "On the right"]


def test_function_gives_argos_its_accuracy_and_a_better_answer_never_ranks_lower(monkeypatch):
    def reward(score, *claims):
        episode = bare([(1, response(*claims, answer=score))], score)
        problem = replace(PHOTO, truth="[1, 2]", unusable="it is a list")
        return rewarded(recipe, episode, problem, pictured=False, function=its_number)[0].episode.verdict

    without_ray(monkeypatch)
    recipe, cup = Argos(config(FUNCTION, *ARGOS, "argos.bearing=none", recipe="argos")), point("cup", 30, 30)
    verdicts = [reward("-1", cup), reward("0.4", cup), reward("0.5"), reward("0.5", cup), reward("1", cup)]
    assert [verdict.reward for verdict in verdicts] == pytest.approx([0, 0.2, 0.25, 0.75, 1])
    assert verdicts[1].grounding is None and verdicts[1].route.scorer == "function"


async def out_of_range(sample):
    return 2.0


async def raising(sample):
    raise KeyError("mine")


@pytest.mark.parametrize(("term", "message"), [(out_of_range, "from 0 to 1"), (raising, "mine failed: KeyError")])
def test_term_that_raises_or_leaves_its_range_is_a_failure(monkeypatch, term, message):
    without_ray(monkeypatch)
    given = f"+argos.terms.mine._target_={__file__}:{term.__name__}", "argos.max_retries=0"
    with pytest.raises(Fault, match=message):
        rewarded(Argos(config(*ARGOS, *given, recipe="argos")), bare([(1, response())], "cup"), PHOTO)


@pytest.mark.parametrize(
    "result", [torch.zeros(2, 8), {"a": torch.zeros(2, 1)}, {"a": torch.full([2, 8], torch.nan)}, {}]
)
def test_credit_of_the_wrong_shape_is_refused(result):
    with pytest.raises(ConfigError, match=r"taco.credit must return .*\[2, 8\]"):
        apply_rule(lambda *_: result, torch.zeros(2), [played("1", "2", "2")] * 2)


def test_outside_a_trainer_the_config_alone_gives_a_function_verls_scorers_and_the_judge():
    def scored(scorer, episode, problem=SIGN):
        asyncio.run(scorer.score_episode(episode, problem))
        return episode

    assert scored(TacoScorer(TacoScoring(), its_number), played("0.25", "0.75", "1")).score.delta == 1
    verls, gsm = TacoScorer(TacoScoring(outcome="verl")), replace(SIGN, data_source="openai/gsm8k")
    assert scored(verls, played("17", "918", "918"), gsm).score.graded.probes == [0, 1]
    teachers = {"teachers": {"loader": "tests.verifier.painted.load"}}
    judging, sentence = TacoScoring(outcome="judge", verifier=teachers), "The car is parked to the left of the tree."
    assert scored(TacoScorer(judging), played("On the right", "On the left", "On the left", sentence)).score.delta == 2
    argos = ArgosScorer(ArgosScoring(**teachers, weights={"grounding": 0, "reasoning": 0}), its_number)
    assert scored(argos, bare([(1, response(answer="0.75"))], "0.75"), PHOTO).reward == 0.75
