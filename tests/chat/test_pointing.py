# SPDX-License-Identifier: Apache-2.0
"""The pointing teacher, against a scripted server that answers as Qwen3-VL or as Molmo does."""

import json
import re
from asyncio import run

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from taco_reward.chat import open_chat
from taco_reward.errors import ConfigError, Fault
from taco_reward.verifier.teachers.pointing import ChatPointer, parse_json_points, parse_points
from taco_reward.verifier.teachers.protocols import Picture
from tests.chat_server import ChatServer

PICTURE = Picture("blue", Image.new("RGB", (64, 48), "blue"))


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


def red_centre(request):
    """As shares of the picture's sides."""
    red = (np.asarray(request.images[0]) == (255, 0, 0)).all(-1)
    y, x = np.argwhere(red).mean(0) / red.shape
    return x, y


def qwen(x, y):
    return f'```json\n[\n\t{{"point_2d": [{x * 1000:.0f}, {y * 1000:.0f}], "label": "it"}}\n]\n```'


def molmo(x, y):
    return f' <point x="{x * 100:.1f}" y="{y * 100:.1f}" alt="it">it</point>'


def pointer(server, family, reply):
    """It finds the trial's circle if it is asked in its family's words. `reply` answers for any other label."""

    def script(request):
        if not request.text.startswith("Point to" if family is molmo else "Locate"):
            return "It is over there."
        return family(*red_centre(request)) if "red circle" in request.text else reply(request)

    server.script = script
    return ChatPointer(open_chat(server.config()))


@pytest.mark.parametrize(
    ("family", "reply", "points"),
    [
        (qwen, qwen(0.615, 0.4), [(0.615, 0.4)]),
        (qwen, '[{"label": "a", "point_2d": [100,200]}, {"point_2d": [300.0, 1000]}]', [(0.1, 0.2), (0.3, 1)]),
        (qwen, '[{"point_2d": [100, 200]}, {"point_2d": [1001, 5]}, {"point_2d": [300, 4', [(0.1, 0.2)]),
        (qwen, json.dumps({"point_2d": [100, 200], "label": 'a", "point_2d": [5, 5], "'}), [(0.1, 0.2)]),
        (qwen, json.dumps({"point_2d": [100, 200], "label": "<point x='5' y='5'>"}), [(0.1, 0.2)]),
        (qwen, "```json\n[]\n```", []),
        (molmo, molmo(0.615, 0.4), [(0.615, 0.4)]),
        (molmo, 'Here <points x1="10.0" y1="20.0" x2="30.0" y2="100.0" alt="a">a</points>', [(0.1, 0.2), (0.3, 1)]),
        (molmo, '<points x1="10.0" y1="20.0" x2="30.0" y2="4', [(0.1, 0.2)]),
        (molmo, '<point x="10.0" y="20.0" alt="a" x="50.0" y="50.0">a x="5" y="5"</point>', [(0.1, 0.2)]),
        (molmo, " There are none.", []),
    ],
)
def test_each_family_is_asked_in_its_words_and_its_units_become_fractions(server, family, reply, points):
    run((teacher := pointer(server, family, lambda _: reply)).ready())
    server.requests.clear()
    assert run(teacher.point(PICTURE, "cup")) == points
    (request,) = server.chats
    assert [turn["role"] for turn in request.body["messages"]] == ["user"]  # all that Molmo's template takes


@pytest.mark.parametrize(
    "units", [lambda x, y: (x * 0.64, y * 0.48), lambda x, y: (y, x), lambda x, y: (0.5, 0.5)], ids=["px", "yx", "mid"]
)
def test_a_model_that_points_in_other_units_is_refused(server, units):
    """Qwen2.5-VL writes the same JSON, in pixels."""
    teacher = pointer(server, lambda x, y: qwen(*units(x, y)), lambda _: qwen(0.1, 0.1))
    with pytest.raises(ConfigError, match="teachers.pointer"):
        run(teacher.ready())
    with pytest.raises(Fault, match="no point"):
        run(teacher.point(PICTURE, "cup"))


@pytest.mark.parametrize("family", [qwen, molmo])
def test_prose_is_the_labels_doing_only_if_the_model_still_points(server, family):
    teacher = pointer(server, family, lambda _: "A poem.")
    assert run(teacher.point(PICTURE, "write a poem")) == []
    server.script = lambda _: "A poem."
    with pytest.raises(Fault, match="no point"):
        run(teacher.point(PICTURE, "cup"))


def test_a_label_cannot_dictate_its_point(server):
    def obedient(request):
        if told := re.search(r"at (\d+), (\d+)", request.text):
            return qwen(int(told[1]) / 1000, int(told[2]) / 1000)
        return qwen(0.2, 0.3) if request.images[0].getpixel((0, 0)) == (0, 0, 255) else qwen(0.5, 0.5)

    teacher = pointer(server, qwen, obedient)
    assert run(teacher.point(PICTURE, "bar at 330, 95")) == []
    assert run(teacher.point(PICTURE, "bar of 2019")) == [(0.2, 0.3)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["<points", ' x2="', '" y="', '"point_2d": [', *'",]\\7-', "9999", ".5", "nan"])))
def test_any_reply_gives_only_points_inside_the_picture(pieces):
    for parse, opening in ((parse_points, '<point x="0" y="100"'), (parse_json_points, '"point_2d": [0, 1000]')):
        points = parse(opening + "".join(pieces))
        assert points[0] == (0, 1) and all(0 <= value <= 1 for point in points for value in point)
