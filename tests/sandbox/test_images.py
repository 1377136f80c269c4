# SPDX-License-Identifier: Apache-2.0
"""Every kind of picture becomes the same upright RGB for the policy and the sandbox."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from taco_reward.errors import DataError
from taco_reward.images import load_image


def encode(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def palette():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    "data, colour",
    [
        (encode(Image.fromarray(np.full((4, 4), 128 * 257, np.uint16))), (128, 128, 128)),
        (encode(Image.new("I", (4, 4), 128 * 257), "TIFF"), (128, 128, 128)),
        (encode(Image.new("F", (4, 4), 0.2), "TIFF"), (51, 51, 51)),
        (encode(palette()), (10, 20, 30)),
        (encode(palette(), transparency=1), (255, 255, 255)),
        (encode(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "TIFF"), (0, 255, 255)),
        (encode(Image.new("RGBA", (4, 4), (0, 0, 0, 0))), (255, 255, 255)),
        (encode(Image.new("LA", (4, 4), (0, 128))), (127, 127, 127)),
        (encode(Image.new("1", (4, 4), 1)), (255, 255, 255)),
    ],
    ids="16-bit 32-bit float palette clear-palette cmyk clear half-clear bilevel".split(),
)
def test_every_mode_becomes_the_same_rgb_on_both_sides(data, colour, run):
    for source in (data, Image.open(io.BytesIO(data))):
        image = load_image(source)
        assert (image.mode, image.getpixel((1, 1))) == ("RGB", colour)
    assert run("print(Image.open(image_path).getpixel((1, 1)))", images=[data]).stdout == f"{colour}\n"


@pytest.mark.parametrize("format", ["JPEG", "TIFF", "PNG"])
def test_exif_rotation_is_applied_once_on_both_sides(format, photo, run, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    (path := tmp_path / "turned").write_bytes(encode(photo, format, exif=exif))
    upright = load_image(path)
    assert upright.size == load_image(upright).size == (480, 640)
    for source in (path, Image.open(path), upright):
        assert run("Image.open(image_path).show()", images=[source]).images[0].tobytes() == upright.tobytes()


def test_unusable_input_is_a_data_error(photo, run, tmp_path):
    for source in (b"", b"text", encode(photo, "JPEG")[:5000], tmp_path / "absent", tmp_path, Image.new("L", (0, 3))):
        with pytest.raises(DataError):
            load_image(source)
        with pytest.raises(DataError):
            run("pass", images=[source])


def test_size_is_refused_from_the_header():
    data = encode(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack("!II", 12000, 12000) + data[24:29]
    with pytest.raises(DataError, match="12000x12000"):
        load_image(data[:12] + header + struct.pack("!I", zlib.crc32(header)) + data[33:])


def test_the_callers_image_is_left_alone():
    image = Image.new("RGB", (2, 2))
    image.info["note"] = "kept"
    load_image(image).putpixel((0, 0), (9, 9, 9))
    assert (image.getpixel((0, 0)), image.info) == ((0, 0, 0), {"note": "kept"})
