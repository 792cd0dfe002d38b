"""A region of an image is resized as by Pillow, and decoding part of a JPEG file changes none of its pixels."""

import io
import random

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from tfrtool import kernel
from tfrtool.types.codecs import decode_item, decode_jpegs
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.resizing import decode_resized, resized_region

WIDTH, HEIGHT = 203, 173


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def jpeg(mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(noise(HEIGHT, WIDTH, 3)).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def regions(count):
    """Regions from one pixel to the whole image, whose edges lie between pixels or within them."""
    rng = random.Random(0)
    yield 0, 0, WIDTH, HEIGHT
    for _ in range(count):
        left, right = sorted(rng.sample(range(WIDTH + 1), 2))
        top, bottom = sorted(rng.sample(range(HEIGHT + 1), 2))
        yield left + rng.choice([0, 0.3]), top + rng.choice([0, 0.5]), right, bottom


def cropped(data, region, size=(20, 16), channels=3):
    return decode_resized(data, FeatureType("uint8", (size[1], size[0], channels), "image"), lambda _: region)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("size", [(1, 1), (37, 50), (224, 100)])
def test_a_resized_region_is_within_one_level_of_pillows(channels, size):
    pixels = noise(HEIGHT, WIDTH, channels)
    planes = [Image.fromarray(pixels[:, :, channel]) for channel in range(channels)]
    for region in regions(8):
        expected = np.dstack([plane.resize(size, Image.Resampling.BILINEAR, region) for plane in planes]).astype(int)
        assert abs(resized_region(pixels, size, region) - expected).max() <= 1
        assert abs(resized_region(pixels, size, region, is_mirrored=True) - expected[:, ::-1]).max() <= 1


FILES = {
    **{f"restarts, subsampling {n}": jpeg(subsampling=n, restart_marker_rows=1) for n in range(3)},
    **{f"subsampling {n}": imagecodecs.jpeg8_encode(noise(HEIGHT, WIDTH, 3), subsampling=n) for n in ("411", "440")},
    "usual": jpeg(),
    "restarts within rows": jpeg(restart_marker_blocks=5),
    "restarts and a trailer": jpeg(restart_marker_rows=1) + b"\xff\xd0 more",
    "restarts out of order": jpeg(restart_marker_rows=1).replace(b"\xff\xd1", b"\xff\xd2"),
    "progressive": jpeg(progressive=True),
    "progressive with restarts": jpeg(progressive=True, restart_marker_rows=1),
    "grey": jpeg("L", restart_marker_rows=1),
    "grey with sampling factors": jpeg("L", subsampling=2, restart_marker_rows=1),
    "stored as RGB": jpeg(keep_rgb=True, restart_marker_rows=1),
    "padding before markers": jpeg().replace(b"\xff\xdb", b"\xff\xff\xff\xdb"),
    "thumbnail": jpeg(restart_marker_rows=1, comment=jpeg()[:700]),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("mode", "size"), [("RGB", (90, 70)), ("RGB", (10, 8)), ("L", (20, 16))])
@pytest.mark.slow_after(12)
def test_a_crop_has_the_pixels_of_a_whole_decode(name, mode, size):
    data = bytes(FILES[name])
    for region in regions(25):
        shrinks = min((region[2] - region[0]) / size[0], (region[3] - region[1]) / size[1])
        divisor = max(divisor for divisor in (1, 2, 4, 8) if divisor <= max(shrinks, 1))
        whole = Image.open(io.BytesIO(data))
        whole.draft(mode, (WIDTH // divisor, HEIGHT // divisor))
        expected = resized_region(np.atleast_3d(whole.convert(mode)), size, [edge / divisor for edge in region])
        assert np.array_equal(cropped(data, region, size, len(mode)), expected), region


@pytest.mark.parametrize("size", [(200, 200), (20, 16)])
def test_cmyk_and_lossless_files_are_cropped(size):
    lossless = bytes(imagecodecs.jpeg8_encode(noise(HEIGHT, WIDTH, 3), lossless=True))
    for data in (jpeg("CMYK", restart_marker_rows=1), lossless):
        whole, region = np.asarray(Image.open(io.BytesIO(data)).convert("RGB")), (40, 50, 120, 130)
        assert np.array_equal(cropped(data, region, size), resized_region(whole, size, region))


@pytest.mark.parametrize(
    ("name", "shape", "skipped"),
    [("restarts, subsampling 2", (48, 64), 48), ("usual", (96, WIDTH), 0), ("progressive", (96, WIDTH), 0)],
)
def test_only_part_of_a_file_is_decoded(name, shape, skipped):
    part, size, found = kernel.cut_jpeg(FILES[name], 50, 60, 90)
    assert size == shape[::-1]
    assert (imagecodecs.jpeg8_decode(part).shape[:2], found) == (shape, skipped)


@pytest.mark.parametrize("name", ["usual", "progressive", "restarts, subsampling 2"])
def test_a_damaged_file_is_refused_even_outside_the_region(name):
    data = FILES[name]
    for damaged in (data[:-200], data[:-200] + b"\xff\xc0" + data[-200:], data.replace(b"\xff\xdb", b"\xff\xfe")):
        with pytest.raises(ValueError, match="not an image that can be decoded"):
            cropped(damaged, (0, 0, 20, 16))


@pytest.mark.parametrize("start", [b"\xff\xe0\0\0", b"\xff\xd0\0\2", b"\xff\x01\0\2", b"junk", None])
def test_a_header_in_which_the_decoder_might_find_another_size_is_not_cut(start):
    data = FILES["usual"]
    second_frame = data[data.index(b"\xff\xc0") :][:19]
    assert kernel.jpeg_size(data) == (WIDTH, HEIGHT)
    assert kernel.jpeg_size(data[:2] + (start or second_frame) + data[2:]) is None


def test_a_repeated_file_is_copied_only_if_it_was_decoded():
    type_, first, second = FeatureType("uint8", (HEIGHT, WIDTH, 3), "image"), jpeg(), jpeg(quality=10)
    files, out = [first, first, first[:-9], first[:-9], first, second, second], np.zeros((7, HEIGHT, WIDTH, 3), "u1")
    assert decode_jpegs(files, type_, out) == [2, 3]
    assert all(np.array_equal(out[at], decode_item(files[at], type_)) for at in (0, 1, 4, 5, 6))
