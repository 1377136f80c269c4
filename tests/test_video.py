# SPDX-License-Identifier: Apache-2.0
"""A time gives the frame that a player shows then, or a clear error."""

import itertools
import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from taco_reward.errors import DataError
from taco_reward.video import Video, decoder, index, source, timed
from tests.clips import number_of, numbered, write_clip

GROUPS = "keyint=12:bframes=3:b-adapt=0:scenecut=0"
H264 = {"options": {"x264-params": GROUPS}}
OPEN = {"options": {"x264-params": GROUPS + ":open-gop=1"}}
HEVC = {"codec": "libx265", "options": {"x265-params": "keyint=12:log-level=none:pools=none:frame-threads=1"}}
KINDS = {
    "h264.mp4": H264,
    "open.mp4": OPEN,
    "refresh.mp4": {"options": {"x264-params": "keyint=12:intra-refresh=1"}},
    "faststart.mp4": H264 | {"muxer": {"movflags": "faststart"}},
    "fragments.mp4": H264 | {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mov": HEVC,
    "open.mkv": OPEN,
    "live.mkv": H264 | {"muxer": {"live": "1"}},
    "vp9.webm": {"options": {"g": "12"}},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "12"}},
    "open.ts": OPEN,
    "hevc.ts": HEVC,
    "mpeg2.ts": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "h264.m2ts": H264,
    "plain.avi": {},
    "reordered.avi": {"options": {"bf": "2"}},
    "h264.avi": H264 | {"codec": "libx264"},
    "mjpeg.avi": {"codec": "mjpeg"},
    "palette.gif": {},
}


def numbers(frames):
    return [number_of(frame.image) for frame in frames]


def textured(count):
    """A pan over noise, so that each frame takes many bytes."""
    scene = Image.fromarray(np.random.default_rng(0).integers(0, 255, (30, 60, 3), dtype=np.uint8)).resize((240, 120))
    return [scene.crop((3 * n, n, 3 * n + 96, n + 64)) for n in range(count)]


def packet_spans(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def add_sound(container):
    stream = container.add_stream("aac", rate=8000, layout="mono")
    sound = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.float32), format="fltp", layout="mono")
    sound.sample_rate, sound.pts = 8000, 0
    return [*stream.encode(sound), *stream.encode(None)]


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "clip.mp4", numbered(100), **H264)


@pytest.fixture
def decoded(monkeypatch):
    """The slots of all pictures that come out of the decoder."""
    slots, real = [], decoder._decode

    def spy(*args):
        for slot, picture in real(*args):
            slots.append(slot)
            yield slot, picture

    monkeypatch.setattr(decoder, "_decode", spy)
    return slots


@pytest.mark.parametrize("fps", [10, 30, Fraction(30000, 1001)])
def test_times_the_policy_is_told_fetch_the_frames_it_saw(tmp_path, fps):
    video = Video(write_clip(tmp_path / "a.mp4", numbered(round(10 * fps)), fps=fps))
    parts = timed(video.sample(8))
    times = [float(re.fullmatch(r"\n?t=([\d.]+) s: ", text)[1]) for text in parts[::2]]
    assert parts[0] == "t=0 s: " and parts[2].startswith("\n")
    assert times == pytest.approx([1.25 * n for n in range(8)], abs=0.1)
    assert [video.frame_at(t).image for t in times] == parts[1::2]


def test_ten_seconds_lands_on_the_flash_at_frame_300(tmp_path):
    images = [Image.new("RGB", (32, 32), "white" if n == 300 else "black") for n in range(360)]
    video = Video(write_clip(tmp_path / "a.mp4", images, fps=30))
    assert [frame.time for frame in video.sample(24) if frame.image.getpixel((9, 9))[0] > 128] == [10]
    assert [video.frame_at(t).image.getpixel((9, 9))[0] > 128 for t in (9.99, 10, 10.04)] == [False, True, False]
    assert [video.time_at(n / 30) for n in range(4)] == [0, 0.04, 0.07, 0.1]


def test_label_keeps_every_digit_late_in_a_long_video(tmp_path):
    video = Video(write_clip(tmp_path / "a.mkv", numbered(3), [0, 10000.121, 10000.125]))
    assert [frame.label for frame in video.sample(3)] == ["0", "10000.121", "10000.13"]


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_is_found_by_its_time(tmp_path, name):
    video = Video(write_clip(tmp_path / name, numbered(40, (96, 64)), **KINDS[name]))
    assert (video.duration, video.size) == (4, (96, 64))
    assert numbers(video.frame_at(n / 10) for n in range(40)) == list(range(40))
    assert numbers(video.sample(5)) == [0, 8, 16, 24, 32]


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(
    gaps=st.lists(st.integers(1, 60) | st.integers(1, 3000), min_size=1, max_size=30),
    offset=st.integers(0, 5000),
    name=st.sampled_from(["h264.mp4", "open.mp4", "open.mkv", "vp9.webm"]),
    data=st.data(),
)
def test_variable_rate_gives_the_frame_on_screen(tmp_path_factory, gaps, offset, name, data):
    starts = [0, *itertools.accumulate(gaps)]
    path = tmp_path_factory.mktemp("clip") / name
    video = Video(write_clip(path, numbered(len(starts)), [(offset + s) / 1000 for s in starts], **KINDS[name]))
    assert video.duration > starts[-1] / 1000
    frames = video.sample(len(starts))
    assert numbers(frames) == list(range(len(starts)))
    for frame, start in zip(frames, starts, strict=True):
        assert 0 <= frame.time - start / 1000 < 0.01
        assert video.time_at(float(frame.label)) == frame.time

    low, high = sorted(data.draw(st.integers(0, starts[-1])) for _ in range(2))
    first = sum(start <= low for start in starts) - 1
    assert number_of(video.frame_at(low / 1000).image) == first
    count = data.draw(st.integers(1, 8))
    seen = numbers(video.sample(count, low / 1000, high / 1000))
    assert seen == sorted(set(seen)) and len(seen) <= count
    assert seen[0] == first and all(starts[n] < high for n in seen[1:])


def test_samples_are_even_in_time_not_in_frames(tmp_path):
    times = [n / 100 for n in range(50)] + [1, 2, 3]
    video = Video(write_clip(tmp_path / "a.mkv", numbered(53), times, fps=1))
    assert [frame.time for frame in video.sample(4)] == [0, 1, 2, 3]


def test_a_segment_shows_nothing_outside_it(clip):
    video = Video(clip)
    assert numbers(video.sample(99, 2, 2.3)) == [20, 21, 22]
    assert numbers(video.sample(4, 2.05, 2.05)) == [20]
    assert numbers(video.sample(4, 10, 10)) == [99]


def test_times_outside_the_video_are_refused(clip):
    video = Video(clip)
    for t in (-0.01, 10.01, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="outside the video"):
            video.time_at(t)
    for arguments in ((0,), (4, 3, 2), (4, 9, 11)):
        with pytest.raises(ValueError):
            video.sample(*arguments)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_clock_starts_at_the_first_frame(tmp_path, name):
    video = Video(write_clip(tmp_path / name, numbered(20), [100 + n / 10 for n in range(20)], **H264))
    assert (video.duration, numbers(video.sample(2))) == (2, [0, 10])


def test_frames_that_an_edit_list_hides_are_not_shown(tmp_path):
    video = Video(write_clip(tmp_path / "a.mp4", numbered(30), [(n - 5) / 10 for n in range(30)], **H264))
    assert (video.duration, numbers(video.sample(99))) == (2.5, list(range(5, 30)))


def test_recording_that_starts_mid_group_starts_at_its_first_whole_frame(tmp_path):
    path = write_clip(tmp_path / "a.ts", numbered(40), **OPEN)
    video = Video(path.read_bytes()[packet_spans(path)[3][0] :])
    assert (video.duration, numbers(video.sample(99))) == (2.8, list(range(12, 40)))


def rewrite(path, target, change):
    """Copy a 10 fps clip's packets through `change`, stamped in file order."""
    with av.open(str(path)) as original, av.open(str(target), "w") as container:
        stream = container.add_stream_from_template(original.streams.video[0])
        stream.time_base = Fraction(1, 10)
        for n, (data, key) in enumerate(change([(bytes(p), p.is_keyframe) for p in original.demux() if p.size])):
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 10), key
            packet.pts, packet.dts, packet.duration = n, n, 1
            container.mux(packet)
    return target


VOP, REPEAT = b"\0\0\1\xb6", b"\0\0\1\xb6\x51\x9f"  # MPEG-4: a frame's start, and a frame that is not coded.


def test_xvids_repeated_frame_holds_the_picture(tmp_path):
    path = write_clip(tmp_path / "a.avi", numbered(8))
    path = rewrite(path, tmp_path / "b.avi", lambda old: [*old[:4], (REPEAT, False), *old[4:], (REPEAT, False)])
    video = Video(path)
    assert numbers(video.frame_at(n / 10) for n in range(10)) == [0, 1, 2, 3, 3, 4, 5, 6, 7, 7]


def test_xvids_packed_frames_come_in_order(tmp_path):
    def pack(old):
        new = []
        for data, key in old:
            if data[data.index(VOP) + 4] >> 6 == 2:  # A B-frame rides with the one before, and leaves a placeholder.
                new[-1:] = [(new[-1][0] + data, new[-1][1]), (REPEAT, False)]
            else:
                new.append((re.sub(rb"Lavc[\d.]+", b"DivX503b1393p", data), key))
        return new

    video = Video(rewrite(write_clip(tmp_path / "a.avi", numbered(41), options={"bf": "1"}), tmp_path / "b.avi", pack))
    assert numbers(video.frame_at(n / 10) for n in range(41)) == list(range(41))


def test_stamps_that_contradict_the_order_of_frames_are_an_error(clip, tmp_path):
    video = Video(rewrite(clip, tmp_path / "b.mp4", list))
    for t in (0.1, 0.2, 0.3, 5):
        with pytest.raises(DataError, match="ffmpeg"):
            video.frame_at(t)


def test_recordings_joined_end_to_end_are_refused(tmp_path):
    with pytest.raises(DataError, match="runs backwards|damaged"):
        Video(write_clip(tmp_path / "a.ts", numbered(16)).read_bytes() * 2)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_phone_clip_comes_out_upright(tmp_path, degrees, mirrored):
    upright = numbered(12)
    stored = [(ImageOps.mirror(image) if mirrored else image).rotate(-degrees, expand=True) for image in upright]
    path = write_clip(tmp_path / "a.mov", stored, prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    video = Video(path)
    frame = video.frame_at(1.1)
    assert (video.size, frame.image.size, number_of(frame.image)) == ((96, 32), (96, 32), 11)


def test_pixels_are_made_square_before_the_turn(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    video = Video(write_clip(tmp_path / "a.mp4", numbered(2), prepare=prepare))
    assert video.size == video.frame_at(0).image.size == (32, 192)


@pytest.mark.parametrize("full_range", [False, True])
def test_colours_follow_the_streams_matrix_and_range(tmp_path, full_range):
    picture = av.VideoFrame.from_image(Image.new("RGB", (32, 32), (200, 40, 40)))
    picture = picture.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range=1 + full_range)
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10, width=32, height=32)
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 1 + full_range
        container.mux([*stream.encode(picture), *stream.encode(None)])
    assert Video(tmp_path / "a.mp4").frame_at(0).image.getpixel((9, 9)) == pytest.approx((200, 40, 40), abs=4)


def test_gif_keeps_its_delays_and_is_white_where_clear(tmp_path):
    images = [Image.new("RGBA", (16, 16)) for _ in range(3)]
    for n, image in enumerate(images):
        image.paste("red", (0, 0, 4 * n + 4, 4))
    images[0].save(tmp_path / "a.gif", save_all=True, append_images=images[1:], duration=[100, 700, 200])
    video = Video(tmp_path / "a.gif")
    assert (video.duration, [frame.time for frame in video.sample(3)]) == (1, [0, 0.1, 0.8])
    assert [video.frame_at(0.9).image.getpixel(at) for at in ((0, 0), (9, 9))] == [(255, 0, 0), (255, 255, 255)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_length_comes_from_the_frames_not_the_header(tmp_path, name):
    path = write_clip(tmp_path / name, numbered(20))
    data = bytearray(path.read_bytes())
    if name == "a.mkv":
        struct.pack_into(">d", data, data.index(b"\x44\x89\x88") + 3, 60_000)
    else:
        for box, offset in ((b"mvhd", 20), (b"tkhd", 24), (b"mdhd", 20), (b"elst", 12)):
            at = data.index(box) + offset
            struct.pack_into(">I", data, at, 30 * struct.unpack_from(">I", data, at)[0])
    path.write_bytes(data)
    with av.open(str(path)) as container:
        assert name == "a.mp4" or container.duration == 60 * av.time_base
    video = Video(path)
    assert (video.duration, numbers(video.sample(2))) == (2, [0, 10])


@pytest.mark.parametrize("name", KINDS)
def test_truncated_file_is_refused(tmp_path, name):
    path = write_clip(tmp_path / name, textured(16), **KINDS[name])
    data, spans = path.read_bytes(), packet_spans(path)
    cuts = [spans[9][0] + 21, spans[-1][0] + 7]
    if name in ("faststart.mp4", "plain.avi", "palette.gif"):
        cuts.append(spans[9][0])  # Between two frames.
    for cut in cuts:
        path.write_bytes(data[:cut])
        with pytest.raises(DataError, match=f"{name}: it is truncated.*ffmpeg"):
            Video(path)


@pytest.mark.parametrize("name", ["open.ts", "hevc.ts", "mpeg2.ts"])
def test_stopped_recording_serves_only_whole_frames_at_their_own_times(tmp_path, name):
    data = write_clip(tmp_path / name, textured(16), **KINDS[name]).read_bytes()
    whole = Video(data).sample(99)
    for cut in range(len(data) // 188 * 2 // 3 * 188, len(data), 188):
        video = Video(data[:cut])
        frames = video.sample(99)
        assert frames == whole[: len(frames)] and video.duration == len(frames) / 10


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mov", "open.mkv", "plain.avi"])
def test_frames_that_lean_on_a_damaged_one_are_errors(tmp_path, name):
    path = write_clip(tmp_path / name, textured(24), **KINDS[name])
    whole = Video(path).sample(99)
    at, size = max(packet_spans(path)[8:], key=lambda span: span[1])  # The second key frame.
    data = bytearray(path.read_bytes())
    data[at + size // 2 : at + size] = bytes(size - size // 2)
    video = Video(bytes(data))
    assert video.frame_at(0.2) == whole[2]
    for t in (1.2, 1.7):
        with pytest.raises(DataError, match="damaged"):
            video.frame_at(t)


def test_a_frame_that_the_decoder_patched_up_is_an_error(tmp_path):
    path = write_clip(tmp_path / "a.ts", textured(24), **H264)
    data, at = bytearray(path.read_bytes()), packet_spans(path)[12][0] + 3 * 188
    data[at + 20 : at + 188] = bytes(168)
    with pytest.raises(DataError, match="damaged"):
        Video(bytes(data)).frame_at(1.3)


@pytest.mark.parametrize("name", ["open.mkv", "plain.avi"])
def test_frames_lost_from_the_middle_are_not_skipped(tmp_path, name):
    path = write_clip(tmp_path / name, textured(40), **KINDS[name])
    data, at = bytearray(path.read_bytes()), packet_spans(path)[15][0]
    data[at - 8 : at + 600] = bytes(608)
    with pytest.raises(DataError, match="damaged"):
        Video(bytes(data))


def test_what_is_no_video_is_named(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("FFmpeg can play a text file as a film.\n" * 200)
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe.mp4")
    write_clip(tmp_path / "raw.h264", numbered(5))
    numbered(1)[0].save(tmp_path / "photo.png")
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        container.mux(add_sound(container))
    reasons = {"empty.mp4": "empty", "folder": "regular file", "pipe.mp4": "regular file", "gone.mp4": "No such file"}
    reasons |= {"notes.txt": "not MP4", "raw.h264": "not MP4", "photo.png": "not MP4", "sound.mp4": "no video track"}
    for name, reason in reasons.items():
        with pytest.raises(DataError, match=f"{name}: .*{reason}"):
            Video(tmp_path / name)


@pytest.mark.parametrize("with_video", [False, True])
def test_neither_cover_art_nor_longer_sound_counts_as_video(clip, tmp_path, with_video):
    with av.open(str(tmp_path / "a.mp4"), "w") as container, av.open(str(clip)) as original:
        cover = container.add_stream("mjpeg", width=96, height=32, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        track = container.add_stream_from_template(original.streams.video[0]) if with_video else None
        container.mux([*add_sound(container), *cover.encode(av.VideoFrame.from_image(numbered(1)[0]))])
        for packet in itertools.islice(original.demux(), 24 * with_video):
            packet.stream = track
            container.mux(packet)
    if with_video:
        video = Video(tmp_path / "a.mp4")
        assert (video.duration, numbers(video.sample(2))) == (2.4, [0, 12])
    else:
        with pytest.raises(DataError, match="no video track"):
            Video(tmp_path / "a.mp4")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"),
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
    ],
)
def test_playlist_is_not_followed(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "other.ts", numbered(10))
    (tmp_path / name).write_text(text)
    with av.open(name) as container:  # Left to itself, FFmpeg does follow it.
        assert next(container.decode(video=0))
    with pytest.raises(DataError, match="not MP4"):
        Video(tmp_path / name)


def test_name_has_no_say(clip):
    assert Video(clip.rename(clip.with_name("concat:é %d.png"))).duration == 10


@pytest.mark.parametrize(("module", "limit"), [(source, "MAX_PIXELS"), (index, "MAX_FRAMES"), (index, "MAX_SECONDS")])
def test_video_past_a_limit_is_refused_undecoded(clip, monkeypatch, decoded, module, limit):
    monkeypatch.setattr(module, limit, 9)
    with pytest.raises(DataError, match="over the limit of .*9 "):
        Video(clip)
    assert not decoded


@pytest.mark.parametrize("name", ["open.mp4", "refresh.mp4", "open.mkv", "open.ts", "reordered.avi", "h264.avi"])
def test_one_frame_costs_a_group_or_two_not_the_file(tmp_path, decoded, name):
    video = Video(write_clip(tmp_path / name, numbered(300), **KINDS[name]))
    assert video.time_at(28.05) == 28 and len(decoded) == 1
    assert number_of(video.frame_at(28.05).image) == 280 and len(decoded) < 40


def test_threads_share_a_video_and_leave_no_file_open(clip):
    video = Video(clip)
    with ThreadPoolExecutor(4) as pool:
        assert numbers(pool.map(video.frame_at, [n / 10 for n in range(100)])) == list(range(100))
    assert str(clip) not in [file.path for file in psutil.Process().open_files()]


def test_file_replaced_while_in_use_is_an_error(clip):
    video = Video(clip)
    write_clip(clip, numbered(5))
    with pytest.raises(DataError, match="changed"):
        video.frame_at(0)
