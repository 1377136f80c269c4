# SPDX-License-Identifier: Apache-2.0
"""Which scorers a sample gets."""

import io
from dataclasses import replace

import pytest
from matplotlib.figure import Figure
from PIL import Image
from skimage import data

from taco_reward.data.problem import Problem
from taco_reward.episode.record import Claim, Route
from taco_reward.errors import DataError
from tests.verifier.painted import PHOTO, Painted, paint, point, response, verdict

SENTENCE = "The cup stands to the left of the spoon."


def chart(kind, file_format):
    figure, buffer = Figure(), io.BytesIO()
    getattr(figure.subplots(), kind)([1, 2, 3], [4, 2, 7])
    figure.savefig(buffer, format=file_format)
    return buffer.getvalue()


def on_white(photo):
    backdrop = paint((700, 600))
    backdrop.paste(Image.fromarray(photo), (120, 150))
    return backdrop


def route(problem, **settings):
    return verdict("", problem, **settings).route


@pytest.mark.parametrize(
    ("question", "ground_truth", "visual", "answer", "scorer", "accuracy"),
    [
        ("How tall is it?", "41.7", "photo", "42", "exact", 0),
        ("What is the invoice's total?", "48213", "synthetic", "50000", "exact", 0),
        ("What is 17 × 23?", "391", "synthetic", "380", "exact", 0),
        ("What is 391 ÷ 17?", "23", "photo", "391/17", "exact", 0),
        ("What share is blue?", "40%", "synthetic", "41%", "exact", 0),
        ("Roughly how tall is it?", "41.7", "photo", "42", "within_5_percent", 1),
        ("Roughly how tall is it?", "41.7", "photo", "44", "within_5_percent", 0),
        ("Estimate the crowd.", "100", "photo", "103", "within_5_percent", 1),
        ("Estimate the year.", "1950", "photo", "1960", "exact", 0),
        ("How many bars are there?", "21", "synthetic", "20", "exact", 0),
        ("When were sales highest?", "2019", "synthetic", "2020", "exact", 0),
        ("What does the price tag say?", "4.99", "photo", "4.89", "exact", 0),
        ("What is the bus's route?", "101", "photo", "102", "exact", 0),
        ("What is it?", "cup", "photo", "a cup", "exact", 1),
        ("Where is it?", SENTENCE, "photo", "on the left", "judge", 1),
        ("Where is it?", SENTENCE, "photo", "on the right", "judge", 0),
        ("Where is it?", SENTENCE, "photo", "", "judge", 0),
    ],
)
def test_estimates_get_5_percent_sentences_a_judge_and_the_rest_must_match(
    question, ground_truth, visual, answer, scorer, accuracy
):
    result = verdict(response(answer=answer), replace(PHOTO, question=question, truth=ground_truth, visual=visual))
    assert (result.route.scorer, result.accuracy) == (scorer, accuracy)


ASKS = """Approximately how many are there? | About how far is it? | Please estimate its height. | How far, roughly?
| What is the approximate area? | Give a rough estimate of the crowd. | Look closely, and estimate how much it weighs.
| What is your best estimate? | How long is it (approximately)? | Can you estimate the distance?"""
MENTIONS = """What is the total of the estimate? | The pole is approximately 3 m tall. How long is its shadow?
| Estimate no. 7 is shown. What is due? | Do not estimate the sum: add it. | How many roughly round stones are there?
| This chart is about how people travel. How many walk? | Take π as approximately 3.14. What is the area?"""


@pytest.mark.parametrize(
    ("questions", "scorer"), [(ASKS, "within_5_percent"), (MENTIONS, "exact")], ids=["asks", "not"]
)
def test_question_must_ask_for_an_estimate_and_not_only_mention_one(questions, scorer):
    scorers = {question: route(Problem(question.strip(), "100")).scorer for question in questions.split("|")}
    assert scorers == dict.fromkeys(scorers, scorer)


def test_source_that_is_scored_so_and_the_users_word_get_5_percent():
    sales = Problem("What were the sales?", "100")
    sources = ["ChartQA", "HuggingFaceM4/chartqa", "PlotQA", "DocVQA", "InfographicVQA"]
    assert [route(replace(sales, data_source=name)).scorer == "exact" for name in sources] == [0, 0, 0, 1, 1]
    assert route(replace(sales, scorer="within_5_percent")).scorer == "within_5_percent"
    assert route(sales, hints={"default": {"scorer": "within_5_percent"}}).scorer == "within_5_percent"


@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea", "rocket", "camera", "moon", "coins", "clock"])
def test_photos_go_to_the_detector(name):
    assert route(Problem("?", "a", [Image.fromarray(getattr(data, name)())])).visual == "photo"


def test_photo_on_a_plain_backdrop_is_a_photo():
    assert route(Problem("?", "a", [on_white(data.chelsea())])).visual == "photo"


@pytest.mark.parametrize("kind", ["bar", "plot", "scatter"])
@pytest.mark.parametrize("file_format", ["png", "jpg"])
def test_charts_go_to_the_pointer(kind, file_format):
    assert route(Problem("?", "a", [chart(kind, file_format)])).visual == "synthetic"


def test_rows_hint_beats_its_sources_which_beats_the_rules():
    cat = Problem("?", "5", [Image.fromarray(data.chelsea())], data_source="mine")
    hints = {"mine": {"scorer": "judge", "visual": "synthetic"}}
    assert route(replace(cat, data_source="ChartQA")).visual == "synthetic"
    assert route(replace(cat, data_source="photos_and_charts")).visual == "photo"
    assert route(cat, hints=hints) == Route(scorer="judge", visual="synthetic")
    assert route(replace(cat, visual="none"), hints=hints) == Route(scorer="judge", visual="none")
    with pytest.raises(DataError, match="visual=video"):
        route(replace(cat, visual="video"))


def test_judge_cannot_overrule_an_option():
    options = replace(PHOTO, truth="B", choices=["left", "right"], scorer="judge")
    assert verdict(response(answer="left"), options).accuracy == 0


class Routing(Painted):
    scorer = "judge"

    async def route(self, visuals, question, ground_truth, by_rules):
        return Route(scorer=self.scorer, visual=question)

    async def claims(self, reasoning):
        return [Claim(kind="point", label="spoon", x=90, y=90)] * ("spoon at (90, 90)" in reasoning)


def test_model_router_picks_the_scorers_and_adds_claims_from_prose():
    text = response(point("cup", 30, 30), "a spoon at (90, 90)", answer="on the left")
    problem = replace(PHOTO, question="photo", truth="port side", visual=None)
    result = verdict(text, problem, Routing(), router="model")
    assert result.route == Route(scorer="judge", visual="photo", by="model")
    assert (result.accuracy, [claim.finding for claim in result.claims]) == (1, ["hit", "miss"])


@pytest.mark.parametrize("scorer", ["within_5_percent", "judge"])
def test_model_router_cannot_loosen_a_number(scorer):
    (router := Routing()).scorer = scorer
    result = verdict(response(answer="380"), replace(PHOTO, question="photo", truth="391"), router, router="model")
    assert (result.route.scorer, result.accuracy) == ("exact", 0)


def test_model_router_cannot_drop_grounding_or_give_a_sentence_to_the_rules():
    problem = replace(PHOTO, question="none", truth=SENTENCE, visual=None)
    (router := Routing()).scorer = "exact"
    assert verdict("", problem, router, router="model").route == Route(scorer="judge", visual="synthetic", by="model")
