"""`--resize`: the new pixels, and the features that follow them."""

import hashlib
import io
import json
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms
from support import example, sequence

import tfrtool

RAMP = np.dstack(np.broadcast_arrays(np.arange(80) * 3, np.arange(40)[:, None] * 6, 90)).astype(np.uint8)  # 80x40.
LABELS = np.random.default_rng(0).choice(np.uint8([0, 7, 200]), (40, 80))


def saved(image, format_="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format_, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


PNG = saved(RAMP)


def dataset(work, *records, types=None, **options):
    work.write("in", [example(record) if isinstance(record, dict) else record for record in records])
    if types:
        work.put("schema.json", json.dumps({"version": 2, "features": types}).encode())
        options["schema"] = work / "schema.json"
    return tfrtool.read(work / "in", **options)


def resized(work, size, record, types=None, name="image"):
    (result,) = dataset(work, record, types=types).resize(name, size)
    return result


def test_the_command_restates_size_and_hash_and_copies_small_images(work, jobs):
    def record(data, width, height):
        sha = hashlib.sha256(data).hexdigest().encode()
        return {"image/encoded": [data], "image/width": [width], "image/height": [height], "image/key/sha256": [sha]}

    dataset(work, record(PNG, 80, 40), record(saved(RAMP[:5, :20], "JPEG"), 20, 5), record(saved(LABELS.T), 40, 80))
    work.run(f"cat in --resize image=20 -o out -j {jobs}")
    wide, _, tall = tfrtool.read(work / "out")
    assert work.payloads("out")[1] == work.payloads("in")[1]
    for result, size in [(wide, (20, 10)), (tall, (10, 20))]:
        (data,) = result["image/encoded"]
        assert opened(data).size == size
        assert result == record(data, *size)


@pytest.mark.parametrize("size", ["120x10", (120, 10)])
def test_an_exact_size_has_the_width_first_and_enlarges(work, size):
    result = resized(work, size, {"image": [PNG], "shape": [40, 80, 3], "original_width": [80], "width": [33]})
    assert opened(result.pop("image")[0]).size == (120, 10)
    assert result == {"shape": [10, 120, 3], "original_width": [80], "width": [33]}


@pytest.mark.parametrize("size", [0, "12x", "a", "1x2x3", 1.5, None, 70_000, (60_000, 60_000)])
def test_a_wrong_size_is_refused(work, size):
    with pytest.raises(tfrtool.UsageError):
        dataset(work, {}).resize("image", size)


@pytest.mark.parametrize(
    ("format_", "mode"),
    [
        *[("JPEG", mode) for mode in ("RGB", "L", "CMYK")],
        *[("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")],
        *[("WebP", "RGB"), ("GIF", "P"), ("BMP", "RGB"), ("TIFF", "RGB"), ("TIFF", "F")],
    ],
)
def test_a_file_keeps_its_format_and_mode(work, format_, mode):
    original = Image.fromarray(RAMP).convert(mode, dither=Image.Dither.NONE)
    result = opened(resized(work, 20, {"image": [saved(original, format_)]})["image"][0])
    assert (result.format, result.mode) == (format_.upper(), "RGB" if mode == "CMYK" else mode)
    averages = np.asarray(original.convert("RGB").reduce(4), float)
    assert abs(np.asarray(result.convert("RGB")) - averages).mean() < (10 if mode == "1" else 5)


def test_shrinking_averages_and_keeps_16_bits(work):
    stripes = np.full((8, 64, 3), 1001, np.uint16)
    stripes[:, ::2] = 3001
    pixels = imagecodecs.png_decode(resized(work, 8, {"image": [imagecodecs.png_encode(stripes)]})["image"][0])
    assert pixels[:, 1:-1].tolist() == [[[2001] * 3] * 6]


@pytest.mark.parametrize("format_", ["JPEG", "PNG", "WebP"])
def test_orientation_and_profile_stay_and_the_pixels_are_not_turned(work, format_):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[0x0112] = 6
    result = opened(resized(work, 20, {"image": [saved(RAMP, format_, exif=exif, icc_profile=profile)]})["image"][0])
    assert (result.size, result.getexif()[0x0112], result.info["icc_profile"]) == ((20, 10), 6, profile)


def test_a_profile_for_cmyk_is_dropped_with_those_colours(work):
    data = saved(Image.new("CMYK", (80, 40)), "JPEG", icc_profile=bytes(16) + b"CMYK" + bytes(200))
    assert "icc_profile" not in opened(resized(work, 20, {"image": [data]})["image"][0]).info


def test_masks_take_the_nearest_pixel(work):
    palette = Image.fromarray(LABELS)
    palette.putpalette(bytes(range(256)) * 3)
    files = {"image/segmentation/class/encoded": [saved(LABELS)], "label": [saved(palette)]}
    flat = {"mask_raw": [LABELS.tobytes()], "image/object/mask": LABELS.ravel().tolist() * 2}
    others = {"attention_mask": [1] * 3200, "depth": [saved(LABELS)]}
    result = resized(work, 16, {"image/encoded": [PNG]} | files | flat | others)
    expected = LABELS[2::5, 2::5]
    assert [np.asarray(opened(result[name][0])).tolist() for name in files] == [expected.tolist()] * 2
    assert [result[name] for name in flat] == [[expected.tobytes()], expected.ravel().tolist() * 2]
    assert {name: result[name] for name in others} == others


def corners(prefix, *box):
    return {prefix + name: [value] for name, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (corners("bbox/", 8.0, 4.0, 80.0, 21.0), corners("bbox/", 2.0, 2.0, 20.0, 10.5)),
        (corners("bbox/", 8, 4, 79, 20), corners("bbox/", 2, 2, 20, 10)),
        (corners("bbox/", 8, 4, 9, 20), corners("bbox/", 2, 2, 3, 10)),  # It must not lose its area.
        (
            corners("o/", 0.25, 0.5, 1.0, 1.25) | {"o/area": [80]},
            corners("o/", 0.25, 0.5, 1.0, 1.25) | {"o/area": [10]},
        ),
        ({"keypoint/x": [40.0, -1.0], "keypoint/y": [1.0, -1.0]}, {"keypoint/x": [10, -1], "keypoint/y": [0.5, -1]}),
        ({"keypoints": [40, 20, 2, 0, 0, 0]}, {"keypoints": [10, 10, 2, 0, 0, 0]}),
        ({"area": [80], "num_keypoints": [4, 9], "box_3d/x": [9.0], "landmark": [17]},) * 2,
    ],
)
def test_pixels_follow_and_fractions_stay(work, before, after):
    result = resized(work, "20x20", {"image": [PNG]} | before)
    assert {name: result[name] for name in after} == after


@pytest.mark.parametrize(
    ("box_format", "after"), [("XYWH", [2, 2, 6, 16]), ("YXYX", [4, 1, 12, 8]), ("REL_XYXY", [8, 4, 24, 32])]
)
def test_a_packed_box_follows_its_format(work, box_format, after):
    types = {"b": {"dtype": "float32", "shape": [4], "box_format": box_format}}
    assert resized(work, "20x20", {"image": [PNG], "b": [8.0, 4.0, 24.0, 32.0]}, types)["b"] == after


def test_an_unknown_order_matters_only_if_the_proportions_change(work):
    record = {"image": [PNG], "bbox": [8.0, 4.0, 24.0, 32.0]}
    assert resized(work, 20, record)["bbox"] == [2, 1, 6, 8]
    with pytest.raises(tfrtool.DataError, match="which numbers are x"):
        resized(work, "20x20", record)


def test_records_that_disagree_on_the_unit_are_refused(work, jobs):
    boxes = [(0.0, 0.0, 0.5, 0.5), (0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 9.0, 9.0)]
    data = dataset(work, *({"image": [PNG]} | corners("bbox/", *box) for box in boxes), jobs=jobs)
    with pytest.raises(tfrtool.DataError, match=r"record 2.*looks like pixels here.*record 0"):
        list(data.resize("image", 20))


def test_features_follow_only_their_own_image(work):
    record = {"image": [PNG], "wrist_image": [PNG], "objects/crop": [PNG], "wrist_mask": [saved(LABELS)]}
    record |= corners("objects/bbox/", 8, 8, 16, 16)
    main, wrist = resized(work, 20, record), resized(work, 20, record, name="wrist_image")
    assert (main["objects/bbox/xmin"], opened(main["wrist_mask"][0]).size) == ([2], (80, 40))
    assert (wrist["objects/bbox/xmin"], opened(wrist["wrist_mask"][0]).size) == ([8], (20, 10))
    with pytest.raises(tfrtool.DataError, match="may belong to"):
        resized(work, 20, {"left": [PNG], "right": [PNG]} | corners("", 8, 8, 16, 16), name="left")


def test_the_frames_of_a_feature_list_keep_their_steps(work):
    lists = {"frames": [[PNG], [PNG, PNG]], "xmin": [[8.0, 12.0], [40.0]]}
    result = resized(work, 20, sequence({"width": [80], "height": [40]}, lists), name="frames")
    steps = result["feature_lists"]
    assert [[opened(data).size for data in step] for step in steps["frames"]] == [[(20, 10)], [(20, 10)] * 2]
    assert (steps["xmin"], result["context"]) == ([[2, 3], [10]], {"width": [20], "height": [10]})


def test_typed_arrays_and_their_types_follow(work):
    types = {
        "image": {"dtype": "uint8", "shape": ["h", "w", 3], "encoding": "raw"},
        "depth": {"dtype": "uint8", "shape": ["h", "w"], "encoding": "zlib"},
    }
    record = {"image": [RAMP.tobytes()], "depth": [zlib.compress(LABELS.tobytes())], "h": [40], "w": [80]}
    (result,) = dataset(work, record, types=types).resize("image", 16).numpy()
    assert (result["h"], result["w"], result["depth"].tolist()) == (8, 16, LABELS[2::5, 2::5].tolist())
    assert abs(result["image"].astype(int) - RAMP[2::5, 2::5]).max() <= 3

    types = {"image": {"dtype": "uint8", "shape": [40, 80, 3], "encoding": "image"}}
    types["mask"] = {"dtype": "bool", "shape": [40, 80]}
    record = {"image": [PNG], "mask": (LABELS > 0).astype(int).ravel().tolist()}
    dataset(work, record, types=types).resize("image", 16).write(work / "out")
    (result,) = tfrtool.read(work / "out").numpy()
    assert (result["image"].shape, result["mask"].tolist()) == ((8, 16, 3), (LABELS[2::5, 2::5] > 0).tolist())


def test_a_loader_stacks_images_of_an_exact_size(work):
    types = {"image": {"dtype": "uint8", "shape": [None, None, 3], "encoding": "image", "required": True}}
    data = dataset(work, {"image": [PNG]}, {"image": [saved(LABELS.T)]}, types=types).resize("image", (12, 6))
    assert next(iter(tfrtool.Loader(data, batch_size=2)))["image"].shape == (2, 6, 12, 3)


def bomb():
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (PNG[:-40], "not an image that can be decoded"),
        (saved(RAMP, "JPEG")[:-30], "cut short"),
        (bomb(), "is 50000x50000"),
        (saved(RAMP, "GIF", save_all=True, append_images=[Image.fromarray(LABELS)]), "several frames"),
        (RAMP.tobytes(), "--schema"),
        (b"", "is empty"),
    ],
    ids=range(6),
)
def test_a_bad_image_is_an_error_or_is_skipped(work, value, cause):
    records = [{"image": [data], "id": [at]} for at, data in enumerate([PNG, value, PNG])]
    with pytest.raises(tfrtool.DataError, match=f"record 1.*{cause}"):
        list(dataset(work, *records).resize("image", 20))
    with pytest.warns(UserWarning, match="skipped"):
        assert [record["id"] for record in dataset(work, *records, skip_errors=True).resize("image", 20)] == [[0], [2]]


def test_a_misspelt_name_is_reported(work):
    with pytest.raises(tfrtool.Error, match=r"no record has a feature 'imgae'.*image"):
        resized(work, 20, {"image": [PNG]}, name="imgae")
