"""What `from-audio` finds out about each audio file. The folder and its classes are read as those of images are."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

from tfrtool.errors import Error, file_errors
from tfrtool.images.media_folder import Medium
from tfrtool.job import Job
from tfrtool.storage.inputs import Input
from tfrtool.storage.stores import is_url
from tfrtool.types.audio import checked_length, soundfile_module
from tfrtool.types.feature_type import FeatureType
from tfrtool.wording import listed


def _rate_and_channels(item: Input) -> tuple[int, int] | None:
    """What a file's header states, or None if it can't be read. That is reported when its record is made."""
    soundfile = soundfile_module()
    with file_errors("read", item.path), item.open() as opened:
        # A network error in a read that libsndfile makes would not reach us, so a remote file is fetched first.
        source = io.BytesIO(opened.read()) if is_url(item.path) else opened
        try:
            with soundfile.SoundFile(source) as file:
                return file.samplerate, file.channels
        except soundfile.SoundFileError:
            return None


class AudioFiles(Medium):
    prefix, plural = "audio", "audio files"
    readable = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph")
    suffixes = (*readable, ".aac", ".amr", ".ape", ".m4a", ".webm", ".wma", ".wv")

    def require_packages(self) -> None:
        soundfile_module()

    def feature_types(self, files: Sequence[Input], job: Job) -> dict[str, FeatureType]:
        found = set(filter(None, job.threads.map(_rate_and_channels, files)))
        rates, channels = sorted({rate for rate, _ in found}), sorted({count for _, count in found})
        if len(rates) > 1:
            job.warn(f"the files' sample rates differ ({listed(map(str, rates))} Hz); audio/sample_rate has each one")
        shape = (None,) if channels == [1] else (None, channels[0] if len(channels) == 1 else None)
        return {
            "encoded": FeatureType("float32", shape, "audio", sample_rate=rates[0] if len(rates) == 1 else 0),
            "format": FeatureType("text"),
            "sample_rate": FeatureType("int64"),
            "channels": FeatureType("int64"),
            "samples": FeatureType("int64"),
        }

    def features(self, path: str, data: bytes) -> dict[str, Any]:
        soundfile = soundfile_module()
        try:
            with soundfile.SoundFile(io.BytesIO(data)) as file:
                return {
                    "encoded": data,
                    "format": "wav" if file.format in ("WAVEX", "RF64") else file.format.lower(),
                    "sample_rate": file.samplerate,
                    "channels": file.channels,
                    "samples": checked_length(file, data),
                }
        except soundfile.SoundFileError:
            problem = "is damaged, or is not in a format that can be read, such as WAV, FLAC, MP3 or Ogg"
        except ValueError as error:
            problem = str(error)
        raise Error(f"{path} {problem}; --skip-errors leaves it out")
