# SPDX-License-Identifier: Apache-2.0
"""The one way a picture becomes pixels, so that the policy and the sandbox agree on every coordinate."""

import io
import os

import numpy as np
from PIL import ExifTags, Image, ImageOps

from taco_reward.errors import DataError

ImageSource = str | os.PathLike | bytes | Image.Image

MAX_PIXELS = 128_000_000  # MME-RealWorld's aerial photos are 11,500 x 7,500
if Image.MAX_IMAGE_PIXELS:  # or Pillow would warn of a bomb at each open and crop of an image that we admit
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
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
        if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
            reason = f"it has more than {MAX_PIXELS:,} pixels"
        raise DataError(f"Cannot use {name}: {reason}. Replace it with a whole picture that fits.") from error


def _normalise(image: Image.Image, ours: bool) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(f"it is {image.width}x{image.height}, and must have 1 to {MAX_PIXELS:,} pixels")
    image = _decoded(image)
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


def _decoded(image: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which leaves little of a 12-bit picture."""
    file = getattr(image, "fp", None)
    if not (file and image.mode in ("RGB", "RGBA") and any(";16" in str(tile[3]) for tile in image.tile)):  # type: ignore[attr-defined]
        image.load()
        return image
    import cv2  # slow to import

    file.seek(0)
    content = np.frombuffer(file.read(), np.uint8)
    image.load()
    values = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    if values is None or values.dtype != np.uint16 or values.shape[1::-1] != image.size:
        return image  # such as a BMP, whose 16 bits are a whole pixel's
    scaled = Image.fromarray(_scaled(values[..., ::-1]))
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    scaled.info["exif"] = image.getexif().tobytes()
    return scaled


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys, which `convert` would clip to white."""
    values = np.asarray(image)
    grey = _scaled(values)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _scaled(values: np.ndarray) -> np.ndarray:
    """A file's depth is only its container's. White is the top of the smallest usual depth that holds the data."""
    floats = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = float(floats.max())
    usual = [1] * (values.dtype.kind == "f") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    floats *= 255 / next((top for top in usual if peak <= top), peak)
    return np.rint(floats.clip(0, out=floats), out=floats).astype(np.uint8)
