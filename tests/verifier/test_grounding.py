# SPDX-License-Identifier: Apache-2.0
"""What a claim earns, and what cannot raise the score."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.verifier.metrics import summarise_verdicts
from taco_reward.verifier.teachers.protocols import Box
from tests.clips import write_clip
from tests.verifier.painted import PHOTO, Painted, event, findings, paint, point, response, verdict, verdicts

CUP, SPOON, MISS = point("cup", 30, 30), point("spoon", 130, 30), point("cup", 90, 90)
ON_CUP = st.builds(point, st.sampled_from(["cup", "The CUP", "mug", "red cup"]), *[st.integers(21, 48)] * 2)
NAMES_NOTHING = ["object", "the image", "Things", "main object in the picture", "", "...", "x", "7", "ob\u200bject"]
WORTHLESS = st.sampled_from(
    [MISS, point("dog", 30, 30), point("cup", 900, 30), "<point>", event("a cup falls", 0, 1)]
    + [point(label, 30, 30) for label in NAMES_NOTHING]
)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Four seconds. A ball rolls along for the first two, and then a cup takes its place."""
    frames = [paint(ball=(8 * n, 20, 8 * n + 30, 60)) for n in range(20)] + [paint(cup=(20, 20, 60, 60))] * 20
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    write_clip(path, frames, fps=10)
    return Problem("What comes last?", "cup", video=path)


@pytest.mark.parametrize(
    ("claim", "finding"),
    [
        (CUP, "hit"),
        (MISS, "miss"),
        (point("cup", 55, 55), "miss"),  # in the box, and not in the mask
        (point("spoon", 30, 30), "miss"),
        (point("dog", 30, 30), "absent"),
        (point("cup", 201, 30), "outside"),
        (point("cup", -1, 30), "outside"),
        (point("cup", 200, 100), "miss"),
        (point("cup", 30, 30, image=2), "outside"),
        (point("cup", 30, 30, image=0), "outside"),
        (point("cup", 30, 30, t=1), "outside"),
        (event("the cup falls", 0, 1), "outside"),
        (point("cup or spoon", 30, 30), "vague"),
        (point("cup. spoon", 30, 30), "vague"),
        *((point(label, 30, 30), "vague") for label in NAMES_NOTHING),
        ('<point x="30">cup</point>', "malformed"),
    ],
)
def test_point_scores_1_only_inside_its_objects_mask(claim, finding):
    result = verdict(response(claim))
    assert [(one.finding, one.score) for one in result.claims] == [(finding, result.grounding)]
    assert result.grounding == (finding == "hit")


def test_papers_grounding_is_the_mean_and_no_claim_scores_0():
    assert verdict(response(CUP, SPOON, MISS), bearing="none").grounding == pytest.approx(2 / 3)
    assert verdict(response()).grounding == 0


def many(count):
    """A picture of `count` cups, a teacher that tells them apart, and a point on each."""

    class Cups(Painted):
        def find(self, image, label):
            return [Box(n / count, 0, (n + 0.9) / count, 0.5) for n in range(count)] if "cup" in label else []

        async def segment(self, picture, box):
            mask = np.zeros((2, 10 * count), bool)
            mask[0, round(box.left * 10 * count) : round(box.right * 10 * count)] = True
            return mask

    return Cups(), [(200 * (n + 0.5) / count, 10) for n in range(count)]


@pytest.mark.parametrize(("label", "searches"), [("cup", 1), ("cup {}", 17)])  # relevance adds a search for "cup"
def test_pointing_at_all_24_of_a_count_earns_as_much_as_pointing_at_one(label, searches):
    cups, places = many(24)
    claims = [point(label.format(n), *place) for n, place in enumerate(places)]
    result = verdict(response(*claims), painted=cups)
    assert result.grounding == 1 == summarise_verdicts([result])["point_score"] and cups.calls["detect"] == searches


def test_false_claims_cost_their_share_wherever_they_stand_and_the_sample_follows_the_whole_response():
    cups, places = many(16)
    claims = [point(f"cup {n}", *place) for n, place in enumerate(places)]
    claims += [point(f"dog {n}", 9, 9) for n in range(16)]
    samples = [Sample(PHOTO, response(*claims, "a" * n)) for n in range(40)]
    results = verdicts(samples, cups, bearing="none")
    assert fmean(result.grounding for result in results) == pytest.approx(0.5, abs=0.05)
    checked = {tuple(claim.finding != "past_cap" for claim in result.claims) for result in results}
    assert len(checked) == 40 and all(map(any, zip(*checked, strict=True))) and set(map(sum, checked)) == {16}
    assert verdicts(samples[:1], cups, bearing="none") == results[:1]


@pytest.mark.parametrize("label", ["cup", "cup {}"])
def test_a_hundred_repeats_do_not_hide_a_false_claim_from_the_sample(label):
    cups, (place,) = many(1)
    padded = [point(label.format(n), *place) for n in range(100)]
    samples = [Sample(PHOTO, response(*padded, point("dog", 9, 9), "a" * n)) for n in range(5)]
    assert max(result.grounding for result in verdicts(samples, cups)) <= 0.5


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(WORTHLESS | st.just(SPOON), max_size=3), st.lists(ON_CUP | WORTHLESS, max_size=20), st.randoms())
def test_repeating_jittering_rewording_or_padding_never_raises_the_score(others, padding, random):
    honest = [CUP, *others]
    padded = honest + padding
    random.shuffle(padded)
    assert verdict(response(*padded)).grounding <= verdict(response(*honest)).grounding


def test_detector_that_finds_nothing_gives_0_and_no_segmenter_call():
    painted = Painted()
    assert verdict(response(point("dog", 30, 30)), painted=painted).grounding == 0
    assert (painted.calls["detect"], painted.calls["segment"]) == (1, 0)


def test_chart_goes_to_the_pointer_and_may_name_a_number():
    painted, chart = Painted(), replace(PHOTO, visual="synthetic")
    result = verdict(response(CUP, MISS, point("2019", 5, 5), point("object", 5, 5)), chart, painted)
    assert [one.finding for one in result.claims] == ["hit", "miss", "absent", "vague"]
    assert (painted.calls["point"], painted.calls["detect"]) == (2, 0)


def test_image_attribute_picks_among_images_of_different_sizes():
    two = replace(PHOTO, images=[*PHOTO.images, image_bytes(paint((400, 400), cup=(300, 300, 340, 340)))])
    claims = CUP, point("cup", 320, 320, image=2), point("cup", 30, 30, image=2), point("cup", 320, 320)
    assert findings(response(*claims), two) == ["hit", "hit", "miss", "outside"]


@pytest.mark.parametrize(("coordinates", "side"), [("original", 4032), ("shown", 3584), ("permille", 1000)])
def test_point_in_the_configured_frame_hits_a_corner_marker_of_a_large_image(coordinates, side):
    large = replace(PHOTO, images=[paint((4032, 4032), cup=(3950, 3950, 4010, 4010))])
    claims = [point("cup", *[round(scale * 3980 / 4032)] * 2) for scale in (4032, 3584, 1000)]
    scores = [one.score for one in verdict(response(*claims), large, coordinates=coordinates).claims]
    assert scores == [side == scale for scale in (4032, 3584, 1000)]


@pytest.mark.parametrize(
    ("claim", "finding"),
    [
        (point("ball", 95, 40, t=1), "hit"),
        (point("ball", 95, 40, t=0), "miss"),
        (point("ball", 95, 40, t=3), "absent"),
        (point("cup", 40, 40, t=4), "hit"),
        (point("cup", 40, 40, t=5), "outside"),
        (point("cup", 40, 40, t=-1), "outside"),
        (point("cup", 40, 40), "malformed"),
        (event("a ball rolls", 0, 2), "hit"),
        (event("a ball rolls", 2, 4), "false"),
        (event("a cup stands", 0, 2), "false"),  # the judge sees that segment alone
        (event("a cup stands", 3, 9), "outside"),
        (event("a cup stands", 4, 4.01), "outside"),
        (event("a cup stands", 3, 3), "malformed"),
        (event("something happens in the video", 0, 4), "vague"),
    ],
)
def test_video_claim_is_judged_at_its_time(clip, claim, finding):
    assert findings(response(claim), clip) == [finding]


def test_moving_object_or_reworded_event_counts_once(clip):
    balls = [point(label, 80 * t + 15, 40, t=t) for label, t in [("ball", 0), ("ball", 1), ("sphere", 1.5)]]
    rolls = event("a ball rolls", 0, 0.5), event("a ball rolls", 0.5, 1), event("the sphere travels", 1, 2)
    text = response(*balls, *rolls, event("a cup stands", 2, 4), event("a dog barks", 0, 4))
    assert findings(text, clip) == ["hit", "repeat", "repeat", "hit", "repeat", "repeat", "hit", "false"]
    assert verdict(text, clip, bearing="none").grounding == 3 / 4


def test_claim_at_10_seconds_lands_on_a_flash_at_frame_300(tmp_path):
    dark, flash = paint((64, 64)), paint((64, 64), ball=(0, 0, 64, 64))
    write_clip(tmp_path / "flash.mp4", [dark] * 300 + [flash] + [dark] * 30, fps=30)
    claims = [point("ball", 9, 9, t=t) for t in (9.98, 10, 10.04)]
    assert findings(response(*claims), Problem("?", "cup", video=tmp_path / "flash.mp4")) == ["absent", "hit", "absent"]
