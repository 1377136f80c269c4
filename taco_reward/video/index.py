# SPDX-License-Identifier: Apache-2.0
"""Every packet of a video track and the order in which they are shown, read without decoding."""

import re
from array import array
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from av.video.stream import VideoStream

from taco_reward.video.framing import ends_a_frame, is_whole
from taco_reward.video.source import REENCODE, REPLACE, Source, Unusable

MAX_FRAMES = 500_000
MAX_SECONDS = 4 * 3600

_BROKEN = f"it is truncated or damaged. {REPLACE}"
# Frames that no other frame is reordered across: H.264's IDR and HEVC's IDR_N_LP.
_CLOSED_KEY = {"h264": re.compile(rb"\0\0\x01[\x25\x45\x65]"), "hevc": re.compile(rb"\0\0\x01\x28")}


def packets(container: av.container.InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    return (packet for packet in container.demux(stream) if packet.size)


class Index:
    """Packets are numbered in file order. A slot is a place in display order.

    Slot `s` lasts from `edges[s]` to `edges[s + 1]`, in ticks of `tick` seconds, and has packet `shown[s]`'s stamp.
    """

    def __init__(self, source: Source) -> None:
        with source.open() as (container, stream):
            self.codec = stream.codec_context.codec.canonical_name
            self.format = container.format.name.split(",")[0]
            # AVI stamps packets in file order, so where frames are reordered only the decoder knows which is which.
            self.unordered = self.format == "avi" and bool(stream.codec_context.has_b_frames)
            self.closed_key = _CLOSED_KEY.get(self.codec) if self.unordered else None
            self.tick = Fraction(stream.time_base or 0)
            self.pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
            table = self._read(container, stream)
            with source.file() as file:
                if not is_whole(file, self.format):
                    raise Unusable(_BROKEN)
                # A recorder stops MPEG-TS wherever it is, so an unfinished last frame is no damage.
                if self.format == "mpegts" and len(table) and not ends_a_frame(file, stream.id, int(table[-1, 1])):
                    table = table[:-1]
        self.stamps, self.places, self.sizes, self.seeks, lengths, keys, visible = table.T
        if not keys.any() or not visible.any():
            raise Unusable(f"it has no frame that can be shown. {REPLACE}")
        self.keys = np.flatnonzero(keys)
        if self.format == "gif":  # Each frame is drawn over those before.
            self.keys = self.keys[:1]
        # Of packets that share a stamp, the last stays on screen.
        backwards = np.flatnonzero(visible)[::-1]
        starts, where = np.unique(self.stamps[backwards], return_index=True)
        self.shown = backwards[where]
        if self.format == "mpegts":
            if (np.diff(self.seeks) < 0).any():
                raise Unusable(f"its clock runs backwards, as in recordings joined end to end. {REENCODE}")
            starts = _before_hole(starts, self.seeks[-1])
            self.shown = self.shown[: len(starts)]
        length = lengths[self.shown[-1]]
        if length <= 0:
            length = starts[-1] - starts[-2] if len(starts) > 1 else 1
        self.edges = np.append(starts, starts[-1] + length)
        self._check_length(len(table), int(self.edges[-1]) - int(starts[0]))
        self.slots = np.full(len(table), -1)
        self.slots[self.shown] = np.arange(len(starts))

    def stamp(self, packet: av.Packet) -> int | None:
        return packet.dts if self.format == "avi" else packet.pts

    def is_packet(self, number: int, packet: av.Packet) -> bool:
        return (self.stamp(packet), packet.size) == (self.stamps[number], self.sizes[number])

    def key_for(self, slot: int) -> int:
        """The last packet from which decoding reaches `slot`."""
        number = self.shown[slot]
        keys = self.keys[: self.keys.searchsorted(number, "right")]
        # In an open group, frames shown before a key frame need the group before.
        keys = keys[self.stamps[keys] <= self.stamps[number]]
        back = 2 if self.unordered and not self.closed_key else 1
        return int(keys[-back] if len(keys) >= back else self.keys[0])

    def _read(self, container: av.container.InputContainer, stream: VideoStream) -> np.ndarray:
        rows = array("q")
        for count, packet in enumerate(packets(container, stream), 1):
            stamp = self.stamp(packet)
            if packet.is_corrupt:
                raise Unusable(_BROKEN)
            if stamp is None or not self.tick:
                raise Unusable(f"its frames have no timestamps. {REENCODE}")
            key = packet.is_keyframe and (count == 1 or not self.closed_key or self.closed_key.search(bytes(packet)))
            # An edit list hides frames, and VP8 has some that serve only as references.
            hidden = packet.is_discard or (self.codec == "vp8" and not memoryview(packet)[0] & 0x10)
            seek = stamp if packet.dts is None else packet.dts
            rows.extend((stamp, packet.pos or 0, packet.size, seek, packet.duration or 0, bool(key), not hidden))
            if count % 256 == 0:
                self._check_length(count, stamp - rows[0])
        return np.array(rows).reshape(-1, 7)

    def _check_length(self, frames: int, ticks: int) -> None:
        if frames > MAX_FRAMES or ticks * self.tick > MAX_SECONDS:
            raise Unusable(f"it is over the limit of {MAX_SECONDS:,} s or {MAX_FRAMES:,} frames. Cut it into clips.")


def _before_hole(starts: np.ndarray, last_decoded: int) -> np.ndarray:
    """MPEG-TS may stop anywhere, such as after a frame but before those shown ahead of it. End it at that hole."""
    gaps = np.diff(starts)
    sure = max(0, int(starts.searchsorted(last_decoded, "right")) - 1)
    holes = np.flatnonzero(gaps > 1.5 * gaps.min()) if len(gaps) else gaps
    # A gap any earlier shows that the rate varies, and then a gap is no sign of a cut.
    return starts[: holes[0] + 1] if len(holes) and holes[0] >= sure else starts
