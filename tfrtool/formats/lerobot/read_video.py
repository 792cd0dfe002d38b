"""Decodes frames of a LeRobot video with PyAV, and gives them as PNG files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tfrtool.errors import Error, file_errors
from tfrtool.formats.lerobot.pyav import pyav
from tfrtool.job.threads import stop_if_abandoned
from tfrtool.storage.inputs import Input
from tfrtool.types.codecs import image_libraries
from tfrtool.types.feature_type import shape_text

_PIXEL_FORMATS = {1: "gray", 3: "rgb24", 4: "rgba"}  # By the number of channels.


class VideoError(Error):
    """A video does not hold the frames that the metadata says it does."""


def _frames_at(container: Any, times: Sequence[float], fps: float) -> Iterator[Any]:
    """The frame at each of these times, in seconds and in ascending order. A ValueError says what is wrong."""
    if not container.streams.video:
        raise ValueError("it has no video stream")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise ValueError("PyAV has no decoder for its codec")
    stream.codec_context.thread_count = 1  # The job's own threads each decode a part.
    stream.codec_context.options = {"err_detect": "explode"}  # By default, FFmpeg paints over damage.
    tolerance = 0.5 / max(fps, float(stream.average_rate or 0))
    container.seek(int(max(0, times[0] - tolerance) / stream.time_base), stream=stream)
    frames, frame = container.decode(stream), None
    for time in times:
        while frame is None or frame.time < time - tolerance:
            stop_if_abandoned()
            frame = next(frames, None)
            if frame is None:
                raise ValueError(f"it ends before the frame at {time:.3f} s")
            if frame.is_corrupt or frame.time is None:
                raise ValueError(f"the frame at about {time:.3f} s can't be decoded")
        if frame.time > time + tolerance:
            raise ValueError(f"it has no frame at {time:.3f} s")
        yield frame


def png_frames(video: Input, times: Sequence[float], fps: float, shape: tuple[int, ...]) -> list[bytes]:
    """The frames at these times, as PNG files with the given height, width and channels. Safe on any thread."""
    av, (imagecodecs, _) = pyav(), image_libraries()
    reformatter, files = av.video.reformatter.VideoReformatter(), []
    # Compressing a frame takes far longer than decoding it.
    fastest = {"level": 1, "filter": imagecodecs.PNG.FILTER.UP, "strategy": imagecodecs.PNG.STRATEGY.RLE}
    with file_errors("read", video.path), video.open(is_ahead=False) as file:
        try:
            # With the format stated, FFmpeg can't take the file for a playlist and open what that names.
            with av.open(file, "r", format="mp4", metadata_errors="replace") as container:
                for frame in _frames_at(container, times, fps):
                    if (frame.height, frame.width) != shape[:2] or shape[2] not in _PIXEL_FORMATS:
                        raise VideoError(
                            f"{video.path} has frames of height {frame.height} and width {frame.width}, but the "
                            f"metadata states the shape {shape_text(shape)}"
                        )
                    pixels = reformatter.reformat(frame, format=_PIXEL_FORMATS[shape[2]]).to_ndarray().copy()
                    files.append(bytes(imagecodecs.png_encode(pixels, **fastest)))
        except (av.FFmpegError, ValueError, OverflowError) as cause:
            reason = getattr(cause, "strerror", cause)
            raise VideoError(f"{video.path} is cut short, damaged or not this folder's video: {reason}") from None
    return files
