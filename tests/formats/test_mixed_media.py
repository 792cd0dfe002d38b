"""The importers give images and audio a type that every file fits, whichever comes first."""

import io
import json

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import tfrtool

DEEP_GREY = imagecodecs.png_encode(np.full((2, 2), 0x1234, np.uint16))
DEEP_COLOUR = imagecodecs.png_encode(np.full((2, 2, 3), [0x1234, 0, 1], np.uint16))
JPEG = imagecodecs.jpeg8_encode(np.zeros((2, 2, 3), np.uint8))


def wav(rate, channels):
    soundfile.write(file := io.BytesIO(), np.full((4, channels), 0.5), rate, format="WAV")
    return file.getvalue()


def from_parquet(work, files, feature):
    """Import a Parquet file for each media file."""
    metadata = {"huggingface": json.dumps({"info": {"features": {"x": feature}}})}
    for at, data in enumerate(files):
        table = pa.table({"x": [{"bytes": data, "path": "name"}]}, metadata=metadata)
        pq.write_table(table, work / f"{at}.parquet")
    return tfrtool.from_parquet(str(work / "*.parquet"))


@pytest.mark.parametrize(
    ("files", "pixels"),
    [
        ([DEEP_GREY, DEEP_GREY], [[0x1234], [0x1234]]),
        ([DEEP_GREY, DEEP_COLOUR], [[0x1234] * 3, [0x1234, 0, 1]]),
        ([DEEP_GREY, JPEG], [[0x12] * 3, [0, 0, 0]]),
    ],
    ids=["grey", "colour", "jpeg"],
)
def test_images_of_mixed_depth_and_channels(work, files, pixels):
    assert [row["x"][0, 0].tolist() for row in from_parquet(work, files, {"_type": "Image"}).numpy()] == pixels
    (work / "images").mkdir()
    for at, data in enumerate(files):
        (work / "images" / f"{at}.{'jpg' if data == JPEG else 'png'}").write_bytes(data)
    assert [row["image/encoded"][0, 0].tolist() for row in tfrtool.from_images(work / "images").numpy()] == pixels


@pytest.mark.filterwarnings("ignore:.*no decoder for TIFF")
def test_tiff_files_of_16_bits(work):
    (work / "images").mkdir()
    Image.fromarray(np.full((2, 2), 0x1234, np.uint16)).save(work / "images" / "a.tif")
    assert [row["image/encoded"][0, 0, 0] for row in tfrtool.from_images(work / "images").numpy()] == [0x1234]


def test_audio_of_mixed_rates_and_channels(work):
    data = from_parquet(work, [wav(8000, 1), wav(16000, 2)], {"_type": "Audio", "sampling_rate": 8000})
    assert [row["x"].tolist() for row in data.numpy()] == [[[0.5]] * 4, [[0.5, 0.5]] * 4]
