# SPDX-License-Identifier: Apache-2.0
"""A request's images. A small file can keep a decoder busy for minutes, so each is read against a clock."""

import base64
import io
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from PIL import Image

from taco_reward.serve.config import ServeConfig
from taco_reward.serve.refusal import Refusal

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
# Of CPU time. A photo takes about 0.01 s a megapixel as a JPEG, and 0.03 as a PNG.
HEADER_SECONDS, SECONDS_PER_MEGAPIXEL, SECONDS_PER_MEGABYTE = 0.5, 0.1, 0.05
BLOCK_BYTES = 8192  # that a decoder is given between two looks at the clock


class _TimedFile(io.BytesIO):
    def __init__(self, content: bytes, deadline: float) -> None:
        super().__init__(content)
        self._deadline = deadline

    def read(self, size: int | None = -1) -> bytes:
        if time.thread_time() > self._deadline:  # the thread's own, so that a busy server refuses no more
            raise TimeoutError("it takes far longer to read than a picture of its size")
        return super().read(size)


def read_images(urls: list[str], config: ServeConfig) -> tuple[list[bytes], int]:
    """The files, and their pixels in all. Only their headers are read."""
    if len(urls) > config.max_request_images:
        raise Refusal(f"There are more than {config.max_request_images} images (max_request_images).", param="messages")
    images, pixels = [], 0
    deadline = time.thread_time() + HEADER_SECONDS + SECONDS_PER_MEGABYTE * sum(map(len, urls)) / 1e6
    for number, url in enumerate(urls, 1):
        header, _, data = url.partition(",")
        if not (header.lower().startswith("data:") and header.lower().endswith(";base64")):
            message = f"Image {number} is not a base64 data URL. This server fetches no URL and opens no path."
            raise Refusal(message, param="messages", code="invalid_image_url")
        try:
            images.append(base64.b64decode(data))
            with _open(images[-1], deadline) as image:
                pixels += image.width * image.height
        except Image.DecompressionBombError:
            pixels += config.max_request_pixels + 1
        except Exception:  # Pillow's readers raise many types on damaged files
            message = f"Image {number} cannot be read. Send it in base64, as one of {', '.join(FORMATS)}."
            raise Refusal(message, param="messages", code="invalid_image") from None
        if pixels > config.max_request_pixels:
            message = f"The images have more than {config.max_request_pixels:,} pixels in all (max_request_pixels)."
            raise Refusal(message, param="messages", code="image_too_large")
    return images, pixels


@contextmanager
def opened(files: Sequence[Any], pixels: int) -> Iterator[list[Any]]:
    """What `read_images` gave, for this thread to decode. That fails once it has taken too long for so many pixels."""
    seconds = (SECONDS_PER_MEGAPIXEL * pixels + 2 * SECONDS_PER_MEGABYTE * sum(map(len, files))) / 1e6
    deadline = time.thread_time() + 2 * HEADER_SECONDS + seconds  # the headers are read again
    with ExitStack() as stack:
        yield [stack.enter_context(closing(_open(file, deadline))) for file in files]


def _open(content: bytes, deadline: float) -> Image.Image:
    image = Image.open(_TimedFile(content, deadline), formats=FORMATS)  # by its content, since clients mislabel images
    image.decodermaxblock = BLOCK_BYTES
    return image
