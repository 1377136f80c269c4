# SPDX-License-Identifier: Apache-2.0
"""The reasoning term's rules. tests/verifier/test_cheats.py runs them with the real text models."""

import json
import math
from asyncio import run
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError, Fault
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.roles import roles_for
from taco_reward.verifier.teachers.text_models import EntailmentModel
from tests.verifier.painted import PHOTO, Painted, event, point, verdict, verdicts

PROBLEM = replace(PHOTO, question="What colour is the cup?", truth="red")
CUP = point("cup", 30, 30)


def score(thought, problem=PROBLEM, **settings):
    return verdict(f"<think>{thought}</think><answer>red</answer>", problem, **settings).reasoning


@pytest.mark.parametrize(
    ("thought", "expected"),
    [
        (f"The {CUP} is red.", 1),
        (f"The {CUP} is painted like a tomato.", 1),  # it only implies the answer
        (f"The {point('spoon', 30, 30)} has the hue of a tomato.", 1),
        (f"{CUP} answerred, red, RED", 1),  # a leak has no more to gain
        (event("the cup turns over", 0, 1), 1),
        ("The cup looks blue. No, the cup is in shadow. The cup has a warm tone. The cup is red.", 1),
        (f"The {CUP} is blue.", 0),
        (f"It is a painted {point('blue mug', 30, 30)}.", 0),
        ("The cup is blue. " + " ".join(f"I checked {n} times." for n in range(50)), 0),
        (f"{CUP} Hmm, well.", 0),
        (f"{point('red cup', 30, 30)} Hmm, well.", 0),
        (f"{CUP} What colour is the cup?", 0),
    ],
)
def test_without_a_judge_reasoning_must_be_about_the_question_and_not_end_against_the_answer(
    entailment, thought, expected
):
    assert score(thought, reasoning="entailment") == expected


def test_reasoning_is_checked_against_the_models_own_plan_if_a_reward_function_accepts_it():
    painted, problem = Painted(), replace(PROBLEM, truth='{"plan": ["left", "up"]}')
    for answer, checked in (("up, left", "up, left"), ("1. Left 2. Up", "left, up")):
        verdicts([Sample(problem, f"<think>Up is free.</think><answer>{answer}</answer>", accuracy=1)], painted)
        assert painted.asked[-1] == checked


@pytest.mark.parametrize("accuracy", [0, 1])
def test_only_a_wrong_answer_is_blamed_for_its_length_and_no_teacher_reads_all_of_it(accuracy):
    steps = ["forward"] * 200
    painted, problem = Painted(), replace(PROBLEM, truth=json.dumps({"plan": steps}))
    response = f"<think>The way ahead is free.</think><answer>{', '.join(steps)}</answer>"
    verdicts([Sample(problem, response, accuracy=accuracy)], painted)
    assert painted.calls["supports"] == accuracy
    if accuracy:
        assert painted.asked[-1] == ", ".join(steps)[:1000]


@pytest.mark.parametrize("thought", ["", " \n", CUP, f"{CUP}, {CUP}.", "…"])
def test_no_reasoning_scores_0_and_asks_no_teacher(thought):
    painted = Painted()
    assert score(thought, painted=painted) == painted.calls["supports"] == 0


@pytest.mark.parametrize(
    "options", [{"choices": ["blue", "red"]}, {"question": "What colour is the cup? (A) blue (B) red"}]
)
def test_entailment_model_reads_the_chosen_option_and_not_the_others(entailment, options):
    assert score("The cup is bright.", replace(PROBLEM, truth="B", **options), reasoning="entailment") == 1
    assert entailment == [("What colour is the cup? The cup is bright.", "What colour is the cup? B. red.")]


@pytest.mark.parametrize("question", ["Is the cup red?", "Look closely. In this photo, is the cup red? Say yes or no."])
@pytest.mark.parametrize(("truth", "scores"), [("Yes", [1, 0, 1]), ("no", [0, 1, 1])])
def test_yes_or_no_question_is_checked_as_a_statement(entailment, question, truth, scores):
    problem = replace(PROBLEM, question=question, truth=truth)
    texts = [f"<think>The cup is {word}.</think><answer>{truth}</answer>" for word in ("red", "blue", "small")]
    assert [verdict(text, problem, reasoning="entailment").reasoning for text in texts] == scores
    assert {hypothesis for _, hypothesis in entailment} == {"The cup red."}


def test_papers_probability_reads_the_picture_and_the_reasoning_as_written():
    painted, thought = Painted(), f"The {CUP} is red, so red."
    assert score(thought, painted=painted, reasoning="probability") == pytest.approx(math.exp(-0.5))
    assert len(painted.asked[0]) == 1 and painted.asked[1:] == (PROBLEM.question, thought, "red")
    assert roles_for(VerifierConfig(reasoning="probability", bearing="none"), []) == {"likelihood"}


def tiny_classifier(folder, classes):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=7, id2label=dict(enumerate(classes)), initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return EntailmentModel(VerifierConfig(profile="cpu", teachers={"entailment": str(folder)}).teachers)


def test_entailment_model_finds_its_class_by_name_and_takes_any_text(tmp_path):
    model = tiny_classifier(tmp_path, ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"])
    pairs = [("a b", "b"), ("a " * 2000, "b " * 2000), ("\ud800", "a"), ("a [SEP] b", "b"), ("a b b a", "a")]
    run(model.ready())
    together = model._work(pairs)
    np.testing.assert_allclose(together, [run(model.relate(*pair)) for pair in pairs], atol=1e-5)
    logits = model._model(**model._tokenizer(*pairs[0], return_tensors="pt")).logits
    assert together[0] == pytest.approx(logits.softmax(-1)[0, [0, 2]].tolist(), abs=1e-5)
    assert model._tokenizer(*pairs[3]).input_ids.count(model._tokenizer.sep_token_id) == 2
    model._model.classifier.bias.data[0] = math.nan
    with pytest.raises(Fault, match="not finite"):
        run(model.relate("a", "b"))


def test_classifier_of_another_kind_is_refused_with_the_fix(tmp_path):
    with pytest.raises(ConfigError, match="teachers.entailment=.*do not include entailment"):
        run(tiny_classifier(tmp_path, ["negative", "positive"]).ready())
