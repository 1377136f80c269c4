# SPDX-License-Identifier: Apache-2.0
"""The one way a picture becomes pixels, so that the policy and the sandbox agree on every coordinate."""

import io
import os

import numpy as np
from PIL import ExifTags, Image, ImageOps

from taco_reward.errors import DataError

ImageSource = str | os.PathLike | bytes | Image.Image

MAX_PIXELS = 80_000_000
# Raster formats only: Pillow hands EPS to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "ICO", "TGA")


def load_image(source: ImageSource) -> Image.Image:
    """Return `source` as upright 8-bit RGB, with transparency on white and no metadata.

    The result is always a new image. Raises `DataError` if `source` is unreadable, truncated, empty or larger than
    `MAX_PIXELS`; the size is read from the header, before any decoding.
    """
    try:
        if isinstance(source, Image.Image):
            return _normalise(source, ours=False)
        Image.init()
        formats = [name for name in _FORMATS if name in Image.OPEN]
        with io.BytesIO(source) if isinstance(source, bytes) else open(os.fspath(source), "rb") as file:
            return _normalise(Image.open(file, formats=formats), ours=True)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        name = f"image {os.fspath(source)}" if isinstance(source, str | os.PathLike) else "the image"
        reason = "not a known image format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise DataError(f"Cannot use {name}: {reason}. Replace it with a whole picture that fits.") from error


def _normalise(image: Image.Image, ours: bool) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(f"it is {image.width}x{image.height}, and must have 1 to {MAX_PIXELS:,} pixels")
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        layer = image.convert("LA" if image.mode == "La" else "RGBA").convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    # `_new` drops the file's class and cached EXIF without copying pixels that nobody else holds.
    image = image._new(image.im) if ours and image.mode == "RGB" else image.convert("RGB")
    image.info = {}
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys, which `convert` would clip to white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    peak = float(values.max())
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:
        # 32-bit modes declare no range: take the smallest usual one that holds the data.
        usual = (1.0, 255.0, 65535.0) if image.mode == "F" else (255.0, 65535.0)
        white = next((top for top in usual if peak <= top), peak)
    grey = np.rint(values.clip(0) * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
