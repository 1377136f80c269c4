# SPDX-License-Identifier: Apache-2.0
"""Decodes chosen slots of an index: exactly those pictures, undamaged, or an error."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator

import av
from av.video.stream import VideoStream
from PIL import Image

from taco_reward.video.index import Index, packets
from taco_reward.video.source import REPLACE, Source, Unusable

_REPEAT_BYTES = 19  # MPEG-4 says "the same again" in a packet no larger, which decodes to nothing.
# An unfinished download leaves zeros, which often decode. These codecs write no run so long.
_BLANK_BYTES = {"h264": 64, "hevc": 64, "mpeg4": 64, "vp8": 4096, "vp9": 4096, "av1": 4096}
_DAMAGED = f"some of its frames are damaged. {REPLACE}"

Show = Callable[[av.VideoFrame], Image.Image]


def first_picture(source: Source, index: Index) -> tuple[int, av.VideoFrame]:
    """The first slot with a picture. A recording may start with frames whose references it lacks."""
    with contextlib.closing(_decode(source, index, int(index.keys[0]), lambda: False)) as decoded:
        for slot, picture in decoded:
            return slot, picture
    raise Unusable(_DAMAGED)


def pictures(source: Source, index: Index, slots: list[int], show: Show) -> list[Image.Image]:
    """`show` of each of the rising `slots`."""
    runs: list[tuple[int, list[int]]] = []
    for slot in slots:
        key = index.key_for(slot)
        if runs and key <= index.shown[runs[-1][1][-1]] + 1:  # Decoding on is no dearer than seeking.
            runs[-1][1].append(slot)
        else:
            runs.append((key, [slot]))
    images: list[Image.Image] = []
    for key, wanted in runs:
        # Some streams refresh the picture strip by strip, so that it is whole only well after a key frame.
        *tries, earliest = index.keys[index.keys <= key][:-4:-1].tolist()
        for start in tries:
            with contextlib.suppress(Unusable):
                images += _run(source, index, start, wanted, show)
                break
        else:
            images += _run(source, index, earliest, wanted, show)
    return images


def _run(source: Source, index: Index, key: int, wanted: list[int], show: Show) -> list[Image.Image]:
    images: list[Image.Image] = []
    last_slot, last = -1, None
    decoded = _decode(source, index, key, lambda: len(images) == len(wanted))
    with contextlib.closing(decoded):
        for slot, picture in itertools.chain(decoded, [(len(index.shown), None)]):
            if len(images) == len(wanted):
                continue  # What the decoder still holds may be a reference of ours, so it is checked too.
            if slot <= last_slot:
                raise Unusable(f"its timestamps contradict the order of its frames. {REPLACE}")
            if last is not None and slot > last_slot + 1:
                # A repeat, or the second field of an interlaced frame, leaves the picture up. Any other gap is a loss.
                skipped = index.shown[last_slot + 1 : slot + index.unordered]
                repeats = (index.sizes[skipped] <= _REPEAT_BYTES).sum() if index.codec == "mpeg4" else 0
                if repeats + last.interlaced_frame < slot - last_slot - 1:
                    raise Unusable(_DAMAGED)
            while len(images) < len(wanted) and wanted[len(images)] <= slot:
                on_screen = picture if wanted[len(images)] == slot else last
                if on_screen is None:
                    raise Unusable(_DAMAGED)
                images.append(show(on_screen))
            last_slot, last = slot, picture
    return images


def _decode(
    source: Source, index: Index, key: int, done: Callable[[], bool]
) -> Generator[tuple[int, av.VideoFrame], None, None]:
    """Slots and their pictures from packet `key` on. Once `done()`, only what the decoder still holds."""
    counted = itertools.count(key)
    blank = bytes(_BLANK_BYTES.get(index.codec, 0) if index.format != "mpegts" else 0)  # Broadcasts pad with zeros.
    with _from_key(source, index, key) as (stream, rest):
        for number, packet in enumerate(itertools.chain(rest, [None]), key):
            if done() or number == len(index.sizes):
                packet = None
            if packet is not None:
                if not index.is_packet(number, packet) or (blank and blank in bytes(packet)):
                    raise Unusable(_DAMAGED)
                packet.pts = number  # Comes back on its picture.
            try:
                decoded = stream.codec_context.decode(packet)
            except av.FFmpegError as error:
                if isinstance(error, MemoryError):
                    raise
                raise Unusable(_DAMAGED) from error
            for picture in decoded:
                if picture.is_corrupt or picture.pts is None:
                    raise Unusable(_DAMAGED)
                origin = picture.pts
                if index.unordered:  # MPEG-2 and MPEG-4 run exactly one frame late.
                    origin = next(counted) if index.closed_key else number - 1
                if 0 <= origin < len(index.slots) and index.slots[origin] >= 0:
                    yield int(index.slots[origin]), picture
            if packet is None:
                return


@contextlib.contextmanager
def _from_key(source: Source, index: Index, key: int) -> Iterator[tuple[VideoStream, Iterator[av.Packet]]]:
    """The packets from number `key` on. Where a seek lands is checked, never trusted."""
    if key != index.keys[0]:
        with source.open() as (container, stream):
            with contextlib.suppress(av.FFmpegError):
                container.seek(int(index.seeks[key]), stream=stream)
            rest = packets(container, stream)
            for packet in rest:
                if index.is_packet(key, packet):
                    yield stream, itertools.chain([packet], rest)
                    return
                if (packet.pos or 0) > index.places[key]:
                    break
    with source.open() as (container, stream):
        yield stream, itertools.islice(packets(container, stream), key, None)
