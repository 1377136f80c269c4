# SPDX-License-Identifier: Apache-2.0
"""Deep and large pictures, and photos that are stored on their side."""

import io
import struct
import warnings
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from taco_reward.errors import DataError
from taco_reward.images import MAX_PIXELS, load_image

RAMP = np.tile(np.arange(256), (4, 1))


def chunk(content):
    return struct.pack("!I", len(content) - 4) + content + struct.pack("!I", zlib.crc32(content))


def exif(orientation):
    (tags := Image.Exif())[ExifTags.Base.Orientation] = orientation
    return tags


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_picture_in_a_deeper_file_keeps_its_brightness(bits, suffix, channels):
    colours = np.dstack([RAMP, RAMP // 2, 255 - RAMP] if channels > 1 else [RAMP] * 3)
    deep = np.dstack([np.rint(colours[..., ::-1] * (2**bits - 1) / 255), np.full_like(RAMP, 65535)])
    content = cv2.imencode(suffix, deep[..., :channels].astype(np.uint16))[1].tobytes()
    for source in (content, Image.open(io.BytesIO(content))):
        assert np.array_equal(load_image(source), colours)


def test_deep_colour_is_set_upright_too():
    content = cv2.imencode(".png", np.dstack([RAMP * 16] * 3).astype(np.uint16))[1].tobytes()
    image = load_image(content[:33] + chunk(b"eXIf" + exif(6).tobytes()[6:]) + content[33:])
    assert (image.size, image.getpixel((0, 0)), image.getpixel((0, 255))) == ((4, 256), (0, 0, 0), (254, 254, 254))


def test_aerial_photo_past_pillows_own_warning_is_admitted():
    Image.new("1", (12_000, 7_500)).save(buffer := io.BytesIO(), "PNG")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load_image(buffer.getvalue()).size == (12_000, 7_500)


@pytest.mark.parametrize("side", [12_000, 100_000])
@pytest.mark.parametrize("action", ["ignore", "error"])
def test_size_past_the_limit_is_refused_from_the_header(side, action):
    Image.new("L", (1, 1)).save(buffer := io.BytesIO(), "PNG")
    content = buffer.getvalue()
    with warnings.catch_warnings(), pytest.raises(DataError, match=f"{MAX_PIXELS:,} pixels"):
        warnings.simplefilter(action)
        load_image(content[:8] + chunk(b"IHDR" + struct.pack("!II", side, side) + content[24:29]) + content[33:])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("coordinates", "x", "y"), [("original", 20, 10), ("permille", 179, 179), ("percent", 18, 18)])
def test_stock_teachers_see_a_photo_upright_and_points_turn_with_it(tmp_path, orientation, coordinates, x, y):
    from taco_reward.backend.rl.foreign import ForeignScorer
    from taco_reward.verifier.claims import parse_claims
    from taco_reward.verifier.notations import as_tags

    stored = Image.new("RGB", (112, 56), "white")
    stored.paste("red", (14, 4, 26, 16))
    stored.save(path := tmp_path / "photo.png", exif=exif(orientation))
    scorer = ForeignScorer.__new__(ForeignScorer)  # without its pool of teachers
    scorer._argos, scorer._images, scorer._patch_size = SimpleNamespace(coordinates=coordinates), None, 14
    for source, cited in ((str(path), f'<point x="{x}" y="{y}">red</point>'), (Image.open(path), f"A dot ({x}, {y})")):
        content = [{"type": "image", "image": source}, {"type": "text", "text": "Q"}]
        fields = {"raw_prompt": [{"role": "user", "content": content}], "reward_model": {"ground_truth": "1"}}
        response = f"<think>{cited}</think><answer>1</answer>"
        sample = scorer._group(fields).with_response(response, "written")
        seen, (claim,), ((right, bottom),) = (
            load_image(*sample.problem.images),
            parse_claims(as_tags(sample.response)),
            sample.extents,
        )
        assert np.array_equal(seen, load_image(path)) and sample.well_formed
        assert seen.getpixel((claim.x / right * seen.width, claim.y / bottom * seen.height)) == (255, 0, 0)
