# SPDX-License-Identifier: Apache-2.0
"""Reading points and events out of a response."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.episode.record import Claim
from taco_reward.verifier.claims import parse_claims, reasoning_of, rewrite_claims, spell

SEEDED = settings(derandomize=True, deadline=None, max_examples=300)
PIECES = ["<point", "<event", "</point>", "</event>", ">", " x=", " y=", " t=", " start=", " end=", " image=", '"', "'"]
NOISE = st.lists(st.sampled_from([*PIECES, "1", "-2.5", "nan", "1e999", "9" * 400, "cup", "٣"]) | st.text(max_size=3))
NUMBER = st.integers(0, 10**7).map(lambda n: n / 1000)
LABEL = st.from_regex(r"[a-zé杯]{1,9}( [a-z]{1,9})?", fullmatch=True)
CLAIM = st.builds(
    Claim, kind=st.just("point"), label=LABEL, x=NUMBER, y=NUMBER, t=st.none() | NUMBER, image=st.integers(1, 30)
) | st.builds(Claim, kind=st.just("event"), label=LABEL, start=NUMBER, end=NUMBER)


@pytest.mark.parametrize(
    "text",
    [
        '<point x="3" y="4.5">red cup</point>',
        "<point y='4.50' x='3'> red\n cup </point >",
        '<POINT X = "3" Y=4.5 alt="a mug">red cup</Point>',
    ],
)
def test_spelling_does_not_change_a_claim(text):
    assert parse_claims(f"So {text}.") == [Claim(kind="point", label="red cup", x=3, y=4.5)]


@pytest.mark.parametrize(
    "text",
    [
        '<point x="3">cup</point>',
        '<point x="nan" y="4">cup</point>',
        '<point x="1e999" y="4">cup</point>',
        '<point x="3" x="9" y="4">cup</point>',
        '<point x="3" y="4" image="1.5">cup</point>',
        '<point x="3" y="4" t="soon">cup</point>',
        '<point x="3" y="4">cup',
        '<point x="3" y="4"/>',
        '<point x="3" y="4">cup</event>',
        f'<point x="3" y="4">{"cup " * 30}</point>',
        '<points x1="3" y1="4">cups</points>',  # until `as_tags` has rewritten it
        '<event start="1">it falls</event>',
    ],
)
def test_broken_tag_is_one_malformed_claim_and_spares_the_next(text):
    assert [claim.malformed for claim in parse_claims(text + ' <point x="1" y="2">dog</point>')] == [True, False]


def test_only_the_reasoning_holds_claims():
    assert reasoning_of('<think> A <answer> tag. </think><answer><point x="1" y="2">b</point></answer>') == (
        "A <answer> tag."
    )
    assert reasoning_of("So. <answer>b</answer>") == "So."


@SEEDED
@given(NOISE.map("".join))
def test_any_text_gives_claims_that_are_strict_json(text):
    claims = parse_claims(text)
    json.dumps([claim.model_dump() for claim in claims], allow_nan=False)
    assert parse_claims(rewrite_claims(text, spell)) == claims


@SEEDED
@given(st.lists(CLAIM))
def test_spelt_claims_read_back(claims):
    assert parse_claims(" then ".join(map(spell, claims))) == claims
