"""Encodes each episode as H.264 on its own, and joins episodes into an MP4 file without encoding them again."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, BinaryIO

from tfrtool.formats.lerobot.pyav import pyav

# Training reads frames in any order, so every second one is a key frame, as in LeRobot's own videos. Without B-frames,
# packets are in the order of their frames. One thread for each encoder gives the same bytes on any number of cores.
# The quality, `crf`, is higher than the encoder's default, which blurs away small movements between two frames.
ENCODER = "libx264"
OPTIONS = {"g": "2", "bf": "0", "crf": "18", "preset": "veryfast", "threads": "1", "flags": "+global_header"}
# Without this, the bytes can depend on the processor, and even on what uninitialised memory holds.
OPTIONS["x264-params"] = "cpu-independent=1"
LONGEST_SIDE = 16384  # The encoder's limit.

Packet = tuple[bytes, bool]  # One encoded frame, and whether it is a key frame.


def pixel_format(height: int, width: int) -> str:
    """The usual format has one colour for 2 by 2 pixels, so an odd size needs the one with a colour for each."""
    return "yuv444p" if height % 2 or width % 2 else "yuv420p"


def _set_up(context: Any, height: int, width: int, fps: Fraction) -> None:
    """Every encoder of a camera has these settings, so that one header fits all the episodes in a file."""
    context.height, context.width, context.pix_fmt = height, width, pixel_format(height, width)
    context.framerate, context.time_base, context.options = fps, 1 / fps, dict(OPTIONS)


class Encoder:
    """Encodes one camera of one episode."""

    def __init__(self, height: int, width: int, fps: Fraction) -> None:
        self._av, self._frames = pyav(), 0
        self._context = self._av.CodecContext.create(ENCODER, "w")
        _set_up(self._context, height, width, fps)
        self._context.thread_count = 1
        self._packets: list[Any] = []

    def add(self, images: Any) -> None:
        for pixels in images:
            frame = self._av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, self._frames = self._frames, self._frames + 1
            self._packets += self._context.encode(frame)

    def finish(self) -> list[Packet]:
        return [(bytes(packet), packet.is_keyframe) for packet in [*self._packets, *self._context.encode(None)]]


class VideoWriter:
    """Writes the packets of several episodes, end to end, as an MP4 file."""

    def __init__(self, file: BinaryIO, height: int, width: int, fps: Fraction) -> None:
        self._av, self._frame_seconds, self._frames = pyav(), 1 / fps, 0
        self._container = self._av.open(file, "w", format="mp4")
        self._stream = self._container.add_stream(ENCODER, fps)
        _set_up(self._stream.codec_context, height, width, fps)

    def write(self, packets: list[Packet]) -> None:
        for data, is_keyframe in packets:
            packet = self._av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = self._stream, self._frame_seconds, is_keyframe
            packet.pts, packet.dts, packet.duration = self._frames, self._frames, 1
            self._container.mux_one(packet)
            self._frames += 1

    def close(self) -> None:
        self._container.close()
