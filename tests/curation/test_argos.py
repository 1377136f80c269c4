# SPDX-License-Identifier: Apache-2.0
"""Argos's pipeline, with a scripted writer and teachers that find things by their colour."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from taco_reward.curation.citing import cite
from taco_reward.curation.overlay import giveaway
from taco_reward.curation.proposals import parse_events, parse_names
from taco_reward.episode.record import Claim
from taco_reward.errors import Fault
from taco_reward.images import load_image
from taco_reward.verifier.claims import parse_claims
from taco_reward.verifier.teachers.protocols import Box, Point, Teachers
from tests.chat_server import ChatServer
from tests.clips import write_clip
from tests.curation.curating import curate

SIZE, RING = (2000, 1000), (1200, 200, 1800, 800)  # larger than any teacher's view, and hollow
TEACHERS = "verifier.teachers.loader=tests.curation.test_argos:colour_teachers"
GOOD = "The ring [1] is smooth and round.</think><answer>round</answer>"
WRITTEN = {
    "good": ["I see a ring.</think><answer>square</answer>", GOOD.replace("is", "is hardly"), GOOD, "Hm."],
    "small model": ["A Ring lies there. It is cut o"] * 4,
    "leaky": ["The red dot is on the ring [1].</think><answer>round</answer>"] * 4,
    "one clean": [GOOD.replace("ring", "marked ring"), GOOD.replace("is", "is perhaps")] * 2,
    "is the marker round": [GOOD.replace("is", "is a marker, a red dot, and")] * 4,
    "wrong": [GOOD.replace(">round", ">square")] * 4,
    "unlikely": [GOOD.replace("is", "is hardly")] * 4,
    "uncited": ["It is round.</think><answer>round</answer>"] * 4,
    "ill-formed": [GOOD.replace("is", "<code> is")] * 4,
    "own tags": ['A <point x="610" y="500">ring</point> is smooth.</think><answer>round</answer>'] * 4,
    "video": ["The ring is there, and [2].</think><answer>round</answer>"] * 4,
    "stamped video": ["The ring is there at timestamp 0.50 s.</think><answer>round</answer>"] * 4,
    "timeless video": ["The ring is there, and [3].</think><answer>round</answer>"] * 4,
}


class Colours:
    seen, down = [], False

    async def ready(self):
        pass

    def look(self, *images):
        if self.down:
            raise Fault("the teacher is down")
        self.seen += images

    async def detect(self, picture, label):
        rows, columns = (await self.segment(picture, None)).nonzero()
        width, height = picture.image.size
        box = Box(columns.min() / width, rows.min() / height, columns.max() / width, rows.max() / height)
        return [box] * (label == "ring")

    async def point(self, picture, label):
        return [Point(0.61, 0.5)] * (label == "ring")

    async def segment(self, picture, prompt):
        self.look(picture.image)
        return np.asarray(picture.image)[..., 0] < 100

    async def holds(self, frames, description):
        self.look(*(frame.image for frame in frames))
        return True

    async def supports(self, question, reasoning, answer):
        self.look()
        return "hardly" not in reasoning

    async def bearing(self, question, ground_truth, label):
        return 1.0


def colour_teachers(_):
    roles = ("detector", "pointer", "segmenter", "event_judge", "reasoning", "bearing")
    return Teachers(**dict.fromkeys(roles, Colours()))


def teacher(request):
    text = request.text
    if "Which visible objects" in text:
        return " unicorn" if "absent" in text else " the ring, object, unicorn."
    if "List the events" in text:
        return "It rests." if "timeless" in text else "0.2-9 s: the ring rests"
    if "in a few words" in text:
        return "The ring lies still. Then"
    if "final answer is" in request.start:
        return " round."
    return [f" it. {reply}" if "see" in request.start else reply for reply in WRITTEN[re.search(r'"(.*)\?"', text)[1]]]


def ring(size=SIZE):
    image = Image.new("RGB", SIZE, "white")
    ImageDraw.Draw(image).ellipse(RING, outline="navy", width=80)
    return image.resize(size)


def has_overlay(image):
    return bool((np.asarray(image.convert("RGB")) == (255, 0, 255)).all(-1).any())


def run(folder, server, names, *changes, size=(200, 100), **fields):
    ring(size).save(folder / "ring.png", compress_level=1)
    rows = [{"id": name, "image": "ring.png", "answer": "round", "visual": "photo", **fields} for name in names]
    Colours.seen.clear()
    return curate("argos", folder, rows, server, TEACHERS, *changes)


def shown_to_writer(server, name):
    return next(request for request in server.chats if f'Question: "{name}?"' in request.text)


@pytest.fixture
def server():
    with ChatServer(teacher) as server:
        yield server


def test_each_filter_drops_its_planted_row_and_the_best_trace_is_kept(tmp_path, server):
    good = ["good", "small model", "one clean", "is the marker round"]
    result = run(tmp_path, server, [*good, "absent", "leaky", "uncited", "ill-formed", "wrong", "unlikely"])
    assert result.reasons == {
        "absent": ("propose", "nothing that the teacher named was found"),
        "leaky": ("screen", "the trace mentions the overlay"),
        "uncited": ("screen", "the trace cites nothing"),
        "ill-formed": ("screen", "the trace is missing or ill-formed"),
        "wrong": ("verify", "no trace has the right answer"),
        "unlikely": ("verify", "the best trace is below the threshold"),
    }
    assert result.dropped["unlikely"]["scores"]["reward"] == pytest.approx(2 / 3, abs=0.001)
    kept = {name: row.response for name, row in result.kept.items()}
    assert kept["good"].endswith('">ring</point> is smooth and round.</think>\n<answer>round</answer>')
    assert kept["small model"].endswith('">Ring</point> lies there.</think>\n<answer>round</answer>')
    assert "perhaps" in kept["one clean"]  # the leaky trace came first
    assert not has_overlay(shown_to_writer(server, "is the marker round").images[0])


def test_only_the_writer_sees_the_overlay_and_it_does_not_see_the_ground_truth(tmp_path, server):
    row = run(tmp_path, server, ["good"]).kept["good"]
    writer = shown_to_writer(server, "good")
    assert has_overlay(writer.images[0]) and not any("round" in request.text for request in server.chats)
    assert Colours.seen and not any(map(has_overlay, Colours.seen))
    assert row.images == [(tmp_path / "ring.png").read_bytes()] and not row.response_images
    run(tmp_path, server, ["wrong"], "show_answer=true")
    assert 'answer is "round"' in shown_to_writer(server, "wrong").text


def test_points_are_on_the_object_in_the_originals_pixels_and_the_cold_start_reads_them(tmp_path, server, qwen):
    from transformers import AutoProcessor

    from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
    from taco_reward.verifier.trace import encode_grounded_trace

    row = run(tmp_path, server, ["good"], size=SIZE).kept["good"]
    (claim,) = parse_claims(row.response)
    assert load_image(row.images[0]).getpixel((int(claim.x), int(claim.y))) == (0, 0, 128)
    codec = GroundedCodec(AutoProcessor.from_pretrained(qwen), "$question", GroundedViews(max_pixels=4000), "permille")
    assert f'x="{round(claim.x / 2)}"' in codec.decode(encode_grounded_trace(codec, row).token_ids)


def test_a_video_gets_timed_points_and_events(tmp_path, server):
    write_clip(tmp_path / "clip.mp4", [ring((200, 100))] * 20)
    names = ["video", "stamped video", "timeless video"]
    result = run(tmp_path, server, names, image=None, video="clip.mp4", visual=None)
    point, event = parse_claims(result.kept["video"].response)
    assert (point.t, event.start, event.end, event.label) == (0, 0.2, 2, "the ring rests")
    assert '<event start="1" end="2">The ring lies still</event>' in result.kept["timeless video"].response
    assert result.reasons == {"stamped video": ("screen", "the trace mentions the overlay")}
    assert result.kept["video"].video == tmp_path / "clip.mp4"
    frames = shown_to_writer(server, "video").images
    assert [has_overlay(frame) for frame in frames] == [True] + [False] * 7
    assert all(np.asarray(frame)[:20, :40].min() < 50 for frame in frames)
    assert all(np.asarray(frame)[:20, :40].min() > 200 for frame in Colours.seen)


def test_a_new_threshold_asks_no_teacher_and_an_outage_drops_nothing(tmp_path, server, monkeypatch):
    assert not run(tmp_path, server, ["unlikely"]).kept
    server.requests.clear()
    monkeypatch.setattr(Colours, "down", True)
    assert run(tmp_path, server, ["unlikely"], "threshold=0.6").kept and not server.requests
    with pytest.raises(Fault, match="stage verify: the teacher is down"):
        run(tmp_path, server, ["good"])


def test_an_edited_prompt_asks_the_teachers_again(tmp_path, server, monkeypatch):
    prompt = tmp_path / "package/verifier/prompts.py"
    prompt.parent.mkdir(parents=True)
    prompt.write_text("Is it red?")
    monkeypatch.setattr("taco_reward.curation.cache.PACKAGE", tmp_path / "package")
    assert run(tmp_path, server, ["good"]).kept
    monkeypatch.setattr(Colours, "down", True)
    assert run(tmp_path, server, ["good"]).kept
    prompt.write_text("Is it blue?")
    with pytest.raises(Fault, match="the teacher is down"):
        run(tmp_path, server, ["good"])


def test_each_stage_can_be_switched_off(tmp_path, server):
    assert run(tmp_path, server, ["good"], "stages.overlay=false").kept
    assert not any(has_overlay(image) for request in server.chats for image in request.images)
    assert list(run(tmp_path, server, ["wrong", "leaky"], "stages.verify=false").kept) == ["wrong"]
    own = '<think>A <point x="122" y="50">ring</point> is smooth.</think>\n<answer>round</answer>'
    assert run(tmp_path, server, ["own tags"], "stages.propose=false").kept["own tags"].response == own

    server.requests.clear()
    assert run(tmp_path, server, ["given"], "stages.write=false", response=own).kept["given"].response == own
    for x, reason in {"20": "the best trace is below the threshold", "201": "a point lies outside its image"}.items():
        result = run(tmp_path, server, ["given"], "stages.write=false", response=own.replace("122", x))
        assert result.dropped["given"]["reason"] == reason
    assert not server.requests


def test_the_pointer_can_locate_in_photos(tmp_path, server):
    assert '<point x="122" y="50">' in run(tmp_path, server, ["good"], "locator=pointer").kept["good"].response


@pytest.mark.parametrize(
    "words",
    "the red dot|a MARKED cup|the annotation shows|as labelled|the given coordinates|per the hint|the timestamp"
    "|the magenta\ncircle|object 2|the cup [9]|the provided points|in the overlay|it is labeled 1|I was told"
    "|the time printed on the frame|the highlighted area|from the list".split("|"),
)
def test_a_mention_of_the_overlay_is_found(words):
    assert giveaway(f"So, {words}.", "What is on the table?", drawn=True)


@pytest.mark.parametrize(
    "trace, question",
    [
        ("The market's pointed roof is remarkable.", "Where is it?"),
        ("The axis is labelled Year, and a[1] is 3 at 2.5 s.", "Which year?"),
        ("The red circle is left of the square.", "What shape is red?"),
        ("Its coordinates are (1, 2).", "What are the coordinates of A?"),
    ],
)
def test_innocent_words_are_no_mention(trace, question):
    assert giveaway(trace, question, drawn=True) is None


CUPS = [Claim(kind="point", label=label, x=x, y=0) for x, label in enumerate(["cup", "cup", "cup lid"], 1)]
ONE, TWO, LID = (f'<point x="{claim.x:g}" y="0">{claim.label}</point>' for claim in CUPS)


@pytest.mark.parametrize(
    "written, cited",
    [
        ("the cup [2], and again the cup [2]", f"the {TWO}, and again the cup"),
        ("[1] cup and [2]", f"{ONE} and {TWO}"),
        ("the left cup in a cupboard", "the left cup in a cupboard"),
        ("two cups", f"two cups ({ONE}, {TWO})"),
        ('a <point x="9" y="9">cup lid</point>', f"a {LID}"),
        ("the cup [3] and [4]", "the cup [3] and [4]"),
    ],
)
def test_a_reference_becomes_a_tag_only_if_it_is_clear(written, cited):
    assert cite(written, CUPS) == cited


PIECES = ["cup", "s", " lid", " ", "[1]", "[3]", "[0]", ",", "\n", "1-2: ", "7.5", "-", "and", "é", "."]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_whatever_the_teacher_writes_only_proposals_are_cited_and_once_each(text):
    places = [claim.x for claim in parse_claims(cite(text, CUPS))]
    assert len(set(places)) == len(places) and set(places) <= {1, 2, 3}
    assert all(0 <= event.start < event.end <= 1.5 for event in parse_events(text, 1.5))
    assert all(name and not set(name) & set("[]\n,") for name in parse_names(text, lettered=False))
