"""`from-audio`. The rules for folders and classes are tested with images, whose code it shares."""

import io

import numpy as np
import pytest
import soundfile

import tfrtool

TONE = np.rint(np.sin(np.arange(20_000) / 5) * 10_000).astype(np.int16)
FORMATS = {
    "wav": ("WAV", None),
    "flac": ("FLAC", None),
    "mp3": ("MP3", None),
    "ogg": ("OGG", None),
    "opus": ("OGG", "OPUS"),
    "aiff": ("AIFF", None),
    "au": ("AU", None),
    "caf": ("CAF", None),
    "sph": ("NIST", None),
}


def sound(suffix="wav", samples=TONE, rate=16_000):
    file, (format_, subtype) = io.BytesIO(), FORMATS[suffix]
    soundfile.write(file, samples, rate, subtype, format=format_)
    return file.getvalue()


def test_subfolders_are_classes_and_the_records_decode(work):
    work.put("sounds/dog/1.wav", sound())
    work.put("sounds/cat/2.FLAC", flac := sound("flac", -TONE))
    work.put("sounds/README", "Two sounds.")
    assert "left out 1 file not named as audio files" in work.run("from-audio sounds -o out.tfrecord").err
    data = tfrtool.read(work / "out.tfrecord")
    assert {name: list(values) for name, values in next(iter(data)).items()} == {
        "audio/encoded": [flac],
        "audio/filename": [b"cat/2.FLAC"],
        "audio/format": [b"flac"],
        "audio/sample_rate": [16_000],
        "audio/channels": [1],
        "audio/samples": [20_000],
        "audio/class/label": [0],
        "audio/class/text": [b"cat"],
    }
    assert data.types()["audio/encoded"].sample_rate == 16_000
    assert data.types()["audio/class/label"].classes == ("cat", "dog")
    (batch,) = tfrtool.Loader(data, batch_size=2, shuffle=False)
    assert np.array_equal([row["audio/encoded"] * 32768 for row in data.numpy()], [-TONE, TONE])
    assert batch["audio/class/label"].tolist() == [0, 1]


def test_a_split_gets_the_numbers_of_its_training_split(work):
    for name in ("train/cat/1.wav", "train/dog/1.wav", "test/dog/1.wav"):
        work.put(name, sound())
    assert [row["audio/class/label"] for row in tfrtool.from_audio(work / "test").numpy()] == [1]


def test_the_type_fits_files_of_different_rates_and_channels(work):
    work.put("sounds/a.wav", sound(samples=np.stack([TONE, -TONE], axis=1)))
    assert tfrtool.from_audio(work / "sounds").types()["audio/encoded"].shape == (None, 2)
    work.put("sounds/b.wav", sound(rate=8000))
    assert "sample rates differ (8000, 16000 Hz)" in work.run("from-audio sounds -o out").err
    rows = list(tfrtool.read(work / "out").numpy())
    assert [(row["audio/encoded"].shape, row["audio/sample_rate"]) for row in rows] == [
        ((20_000, 2), 16_000),
        ((20_000, 1), 8000),
    ]


def test_extract_gives_back_each_format_under_its_name(work):
    files = {f"a.{suffix}": sound(suffix) for suffix in FORMATS}
    for name, data in files.items():
        work.put(f"sounds/{name}", data)
    data = tfrtool.from_audio(work / "sounds")
    tfrtool.extract(data, work / "copy", feature="audio/encoded", name_by="audio/filename")
    assert {path.name: path.read_bytes() for path in (work / "copy").glob("a*")} == files
    assert {(len(row["audio/encoded"]), int(row["audio/samples"])) for row in data.numpy()} == {(20_000, 20_000)}


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_that_is_cut_short_is_refused(work, suffix):
    whole = sound(suffix)
    work.put(f"sounds/cut.{suffix}", whole[: len(whole) * 9 // 10])
    with pytest.raises(tfrtool.Error, match=rf"cut.{suffix} is (damaged|an audio file that is cut short)"):
        list(tfrtool.from_audio(work / "sounds"))


def test_a_format_that_cannot_be_read_is_not_passed_over(work):
    work.put("sounds/a.wav", sound())
    work.put("sounds/b.m4a", b"\0\0\0\x20ftypM4A " + bytes(100))
    assert "b.m4a is damaged, or is not in a format" in work.fails("from-audio sounds -o out")
    work.run("from-audio sounds -o out --skip-errors")
    assert len(work.payloads("out")) == 1
