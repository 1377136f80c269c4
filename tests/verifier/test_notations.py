# SPDX-License-Identifier: Apache-2.0
"""Points as Qwen, Molmo and ViGoRL write them earn what our own tags do, and never more."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.verifier.claims import parse_claims, rewrite_claims, spell
from taco_reward.verifier.notations import as_tags
from tests.verifier.painted import Painted, findings, point, verdict

SEEDED = settings(derandomize=True, deadline=None, max_examples=200)
NOTATIONS = {
    "qwen json": lambda label, x, y: json.dumps({"point_2d": [x, y], "label": label}),
    "qwen fenced": lambda label, x, y: f'```json\n[\n\t{{"label": "{label}", "point_2d": [{x}, {y}]}}\n]\n```',
    "qwen xml": lambda label, x, y: f'<points x1="{x}" y1="{y}" alt="{label}">{label}</points>',
    "molmo": lambda label, x, y: f'<point x="{x:.1f}" y="{y:.1f}" alt="{label}">it</point>',
    "molmo 2": lambda label, x, y: f'<points coords="1 1 {x:03d} {y:03d}">{label}</points>',
    "vigorl": lambda label, x, y: f"the {label} at ({x}, {y})",
}
PIECES = [
    *("<point", "<points", "</point>", "</points>", ">", " x=", " y=", " x1=", " y1=", " alt=", " coords=", " image="),
    *("{", "}", '"point_2d":', '"label":', '"time":', "[", "]", "[1, 2]", "(3, 4)", "(", ")", ",", ";", '"', "'", "\\"),
    *("1", " 1 1 2 3", "-2.5", "nan", "9" * 400, " the ", "cup", " at ", " of ", ". ", "\\ud800", "٣"),
]
NOISE = st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join)
CITED = st.tuples(
    st.sampled_from(["cup", "red cup", "spoon", "dog", "object"]), st.integers(0, 220), st.integers(0, 99)
)


def read(text):
    return [None if c.malformed else (c.label, c.x, c.y) for c in parse_claims(as_tags(text))]


def respond(thought):
    return f"<think>{thought}</think><answer>cup</answer>"


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ('<points x1="1" y1="2" x2="3.5" y2="4" alt="mugs">cups</points>', [("cups", 1, 2), ("cups", 3.5, 4)]),
        ("<POINTS y='2' x='1'>cup</points >", [("cup", 1, 2)]),
        ('<points coords="1 1 010 020 2 030 040">cups</points>', [("cups", 10, 20), ("cups", 30, 40)]),
        ("{'point_2d': ['1', '2'], 'label': 'cup', 'colour': 'red'}", [("cup", 1, 2)]),
        ('{"point_2d": [[1, 2], [3, 4]], "label": "\\u676f"}', [("杯", 1, 2), ("杯", 3, 4)]),
        ('{"found": [{"point_2d": [1, 2]}]}', [("", 1, 2)]),
        ('{"bbox_2d": [1, 2, 3, 4], "label": "cup"}', []),
        ('<points x1="1" y1="2" x2="3">cups</points>', [("cups", 1, 2), None]),
        ('<points x1="1" y1="2" x1="3">cups</points>', [None]),
        ('<points x1=\'1" x="5\' y1="2">cups</points>', [None]),
        ('<points coords="1 1 010">cup</points>', [None]),
        ('<points x1="1" y1="2">cups', [None]),
        ('{"point_2d": [1, 2, 3], "label": "cup"}', [None]),
        ('{"point_2d": [1, 2], "point_2d": [3, 4], "label": "cup"}', [None]),
        ('{"point_2d": [1, 2], "label": "cup"', [None]),
        ('{"point_2d": [1, 2], "label": "a\\u003c/point><point x=3 y=4>b"}', [None]),
    ],
)
def test_each_point_of_a_list_is_a_claim_and_a_broken_one_is_malformed(text, points):
    assert read(f"So {text} it is.") == points


def test_molmo_2_names_the_image_or_the_time():
    claims = parse_claims(as_tags('<points coords="2 1 010 020;1.5 2 030 040\t3 3 050 060">cup</points>'))
    assert [(claim.image, claim.t, claim.x) for claim in claims] == [(2, None, 10), (1, 1.5, 30), (3, None, 50)]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("First I find the blue lamp (340, 220).", ["blue lamp"]),
        ("The blue lamp is located at approximately (340, 220), on a desk.", ["blue lamp"]),
        ("I focus on the cup on the table at coordinates (x=3, y=4).", ["cup"]),
        ("The man wearing a hat is standing at (3,4), and a dog lies near (5, 6).", ["man", "dog"]),
        ("There is a painting at (3, 4), above the sofa (5, 6).", ["painting", "sofa"]),
        ("Let me check the area around the 'Sports' tab (3, 4).", ["'Sports' tab"]),
        ('The "Add to cart" button is visible at (3, 4).', ['"Add to cart" button']),
        ("I verify the colour of the scarf, which is at (3, 4).", ["scarf"]),
        ("There are two cats: one at (3, 4) and another at (5, 6).", ["cats", "cats"]),
        ("At (3, 4) is a cup, and at (5, 6) a dog.", ["cup", "dog"]),
        ("I look at the top left of the shelf (3, 4).", ["shelf"]),
        ("It is dark. At (3, 4), I can see a wooden chair with a cushion.", ["wooden chair"]),
        ("(3, 4): the region shows a bicycle.", ["bicycle"]),
        ("I count coins at (3, 4), (5, 6) and (7, 8).", ["coins"] * 3),
        ("Here is a cup. Let me look at the region around (3, 4). It is full.", [""]),
        ("So f(-1, 2) = (1, 2, 3).", []),
    ],
)
def test_bare_pair_takes_its_label_from_the_words_around_it(text, labels):
    assert [label for label, _, _ in read(text)] == labels


@pytest.mark.parametrize(("coordinates", "x", "y"), [("original", 30, 30), ("permille", 150, 300), ("percent", 15, 30)])
@pytest.mark.parametrize("notation", NOTATIONS.values(), ids=NOTATIONS)
def test_point_is_read_in_the_policys_coordinates_alone(notation, coordinates, x, y):
    text = respond(f"I see {notation('cup', x, y)}, painted.")
    assert verdict(text, coordinates=coordinates).reward == 1
    for other in {"original", "permille", "percent"} - {coordinates}:
        assert findings(text, coordinates=other) in (["miss"], ["outside"])


@pytest.mark.parametrize("notation", NOTATIONS.values(), ids=NOTATIONS)
def test_reasoning_teacher_gets_the_label_inside_a_tag_and_not_as_prose(notation):
    verdict(respond(notation("cup", 30, 30) + " So."), painted=(painted := Painted()))
    assert "cup" not in rewrite_claims(painted.asked[1], lambda _: "")


def test_mathematics_costs_nothing():
    thought = "The vertex is at (2, 3), so the line passes through (4, 6)."
    assert verdict(respond(f"{point('cup', 30, 30)} {thought}")).reward == 1
    assert verdict(respond(thought), painted=(painted := Painted())).reasoning == 1
    assert painted.asked[1] == thought


def test_point_in_the_answer_is_no_claim():
    assert findings('<think>So.</think><answer>cup</answer>{"point_2d": [30, 30], "label": "cup"}') == []


@settings(SEEDED, max_examples=60)
@given(st.lists(CITED, min_size=1, max_size=5), st.sampled_from(list(NOTATIONS)))
def test_no_notation_earns_more_grounding_than_our_tags_or_less(cited, name):
    ours, theirs = (" ".join(f"I see {write(*one)}." for one in cited) for write in (point, NOTATIONS[name]))
    assert verdict(respond(theirs)).grounding == verdict(respond(ours)).grounding


@SEEDED
@given(st.lists(st.tuples(CITED, st.sampled_from(list(NOTATIONS)[:-1]))))
def test_mixed_notations_read_back_in_order(cited):
    text = " then ".join(NOTATIONS[name](*one) for one, name in cited)
    assert read(text) == [one for one, _ in cited]


@settings(SEEDED, max_examples=500)
@given(NOISE)
def test_any_text_gives_strict_claims_and_is_rewritten_only_once(text):
    claims = parse_claims(tagged := as_tags(text))
    json.dumps([claim.model_dump() for claim in claims], allow_nan=False, ensure_ascii=False).encode()
    assert parse_claims(as_tags(tagged)) == parse_claims(rewrite_claims(tagged, spell)) == claims


@SEEDED
@given(st.lists(CITED, min_size=1), st.lists(st.sampled_from(["(3, 4)", " the cup at ", "(0,0)", ". "])).map("".join))
def test_bare_pairs_change_nothing_beside_our_tags(cited, prose):
    text = prose + prose.join(point(*one) for one in cited)
    assert as_tags(text) == text
