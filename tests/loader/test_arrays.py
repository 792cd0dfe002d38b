"""What a loader makes of its records: batches without a spec, transforms, and cropped and flipped images."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

import tfrtool
from tfrtool import Feature, Ragged
from tfrtool.chunks.chunk import concat
from tfrtool.engine.runner import running
from tfrtool.errors import DataError, Error, UsageError
from tfrtool.loader.arrays import Batcher


def stored(tmp_path, records):
    path = tmp_path / "data.tfrecord"
    tfrtool.from_iterable(list(records)).write(path)
    return tfrtool.read(path)


def batch_of(data, spec=None, transform=None, rows=None, seed=0, epoch=0):
    with running(data.plan) as execution:
        chunk = concat(list(execution.chunks()))
    batcher = pickle.loads(pickle.dumps(Batcher(data.plan, spec, transform, seed)))
    return batcher(chunk if rows is None else chunk.take(np.array(rows, np.int64)), epoch)


@pytest.fixture
def data(tmp_path):
    records = ({"id": n, "name": b"n\0", "pair": [n, 0.5], "tokens": [7] * (n % 3 + 1)} for n in range(120))
    return stored(tmp_path, ({**record, "rare": 1} if record["id"] == 5 else record for record in records))


def test_untyped_features_have_one_form_whichever_records_a_batch_holds(data):
    batch = batch_of(data, rows=[0, 3])
    assert batch["id"].tolist() == [0, 3] and batch["name"].tolist() == [b"n\0"] * 2
    assert batch["pair"].tolist() == [[0, 0.5], [3, 0.5]]
    assert isinstance(batch["tokens"], Ragged) and batch["tokens"].tolist() == [[7], [7]]
    assert batch["rare"].tolist() == [[], []] and batch_of(data, rows=[5])["rare"].tolist() == [[1]]


def test_each_input_of_a_concat_or_mix_counts_for_the_form():
    both = [tfrtool.range(3000, name="id"), tfrtool.from_iterable([{"id": [1, 2]}])]
    assert batch_of(tfrtool.concat(both), rows=[4])["id"].tolist() == [[4]]
    assert batch_of(tfrtool.mix(both, [1, 1e-9]), rows=[4])["id"].tolist() == [[4]]


@pytest.mark.parametrize("odd, values", [({"id": [1, 2]}, [1, 2]), ({"other": 1}, [])])
@pytest.mark.parametrize("transform", [None, lambda example, rng: {"id": example["id"]}])
def test_a_record_unlike_the_first_ones_changes_only_its_own_batch(tmp_path, odd, values, transform):
    data = stored(tmp_path, (odd if n in (2001, 2500) else {"id": n} for n in range(3000)))
    # Batches are made on several threads, so either record may be found first.
    with pytest.warns(tfrtool.DataWarning, match=r"record (2001|2500).*'id' has no type") as caught:
        batches = [batch["id"] for batch in tfrtool.Loader(data.options(skip_errors=True), 4, transform=transform)]
    assert len(caught) == 1 and len(batches) == 750
    assert [number for number, batch in enumerate(batches) if isinstance(batch, Ragged)] == [500, 625]
    assert batches[500].values.tolist() == [2000, *values, 2002, 2003]
    assert batches[501].tolist() == [2004, 2005, 2006, 2007]


@pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")
def test_an_example_does_not_change_with_an_odd_record_in_its_batch(tmp_path):
    stored(tmp_path, [*({"id": n} for n in range(2000)), {"id": [1, 2]}])
    with tfrtool.Writer(tmp_path / "floats.tfrecord") as writer:
        writer.write({"id": 0.5})
    data = tfrtool.read([tmp_path / "data.tfrecord", tmp_path / "floats.tfrecord"])
    assert batch_of(data, None, lambda example, rng: {"n": example["id"].ndim}, [0, 2000])["n"].tolist() == [0, 1]
    assert batch_of(data, rows=[2001])["id"].values.tolist() == [0.5]


def test_a_map_gives_its_types_without_a_spec(data):
    batch = batch_of(data.map(lambda record: {"x": np.ones((2, 3), np.uint8)}, typed=True), rows=[0, 1])
    assert (batch["x"].dtype, batch["x"].shape) == (np.uint8, (2, 2, 3))


def test_a_batch_may_have_no_rows(data):
    spec = {"id": "int64", "tokens": Feature("int64", [None])}
    assert batch_of(data, spec, rows=[])["tokens"].shape == (0, 0)
    assert batch_of(data, rows=[])["pair"].shape == (0, 2)
    assert len(batch_of(data.window(2), spec, rows=[])["id"]) == 0
    assert batch_of(data, spec, lambda example, rng: {"new": np.ones(3)}, rows=[])["new"].shape == (0, 3)


@pytest.mark.filterwarnings("ignore:packed")
def test_a_few_packs_are_a_plain_array(data):
    assert batch_of(data.select("tokens").pack({"tokens": 100}), rows=[0, 1])["tokens"].shape == (2, 100)


def test_a_misspelt_name_is_an_error_but_a_rare_one_is_not(data):
    with pytest.raises(Error, match="no record has a feature 'tokns'"):
        batch_of(data, {"tokns": Feature("int64", None)})
    with pytest.raises(Error, match="no record has a feature 'absent'"):
        batch_of(data, {"absent": Feature("int64", [None])})
    assert batch_of(data, {"rare": Feature("int64", [None])}, rows=[0])["rare"].shape == (1, 0)


def test_the_generator_depends_on_the_seed_the_epoch_and_the_record_alone(data):
    def noise(data=data, **where):
        return batch_of(data, {"id": "int64"}, lambda example, rng: {"noise": rng.random()}, **where)["noise"].tolist()

    whole = noise()
    assert noise(rows=[9, 2]) == [whole[9], whole[2]]
    assert len({*whole, *noise(seed=1), *noise(epoch=1)}) == 360
    assert len(set(noise(data.repeat(2)))) == 240


def test_a_transform_leaves_the_form_of_what_it_passes_on(data):
    def transform(example, rng):
        example["tokens"] += 1
        return {**example, "twice": 2 * example["id"], "text": "é"}

    batch = batch_of(data, None, transform, rows=[0, 3])
    assert isinstance(batch["tokens"], Ragged) and batch["tokens"].tolist() == [[8], [8]]
    assert batch["twice"].tolist() == [0, 6] and batch["name"].tolist() == [b"n\0"] * 2
    assert batch["text"].tolist() == ["é", "é"]


def test_results_are_padded_where_the_spec_pads(data):
    spec = {"tokens": Feature("int64", [None], default=-1)}
    batch = batch_of(data, spec, lambda example, rng: {"tokens": example["tokens"] * 2}, rows=[0, 1])
    assert batch["tokens"].tolist() == [[14, -1], [14, 14]]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda example, rng: {"x": 1 // int(example["id"] - 4)}, "raised ZeroDivisionError"),
        (lambda example, rng: None if example["id"] == 4 else example, "must return a dict"),
        (lambda example, rng: {"x": 1} if example["id"] == 4 else example, "must return the same keys"),
    ],
)
def test_a_failing_transform_names_the_record(data, transform, message):
    with pytest.raises(DataError, match=f"data.tfrecord.*record 4.*the transform {message}"):
        batch_of(data, None, transform)


def ramp(width=256, height=192, format_="PNG"):
    """An image whose red and green values say how far across and down each pixel is, from 0 to 255."""
    across, down = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    file = io.BytesIO()
    Image.fromarray(np.dstack([across, down, 0 * down]).round().astype(np.uint8)).save(file, format_, quality=95)
    return file.getvalue()


def image(shape=(32, 32, 3), kind="uint8", **options):
    return {"image": Feature(kind, shape, encoding="image", **options)}


@pytest.mark.parametrize("format_", ["PNG", "JPEG"])
@pytest.mark.parametrize("size", [(16, 8), (403, 201), (1001, 500)])
def test_a_centre_crop_is_the_middle_square(tmp_path, format_, size):
    (record,) = stored(tmp_path, [{"image": ramp(*size, format_)}]).numpy(image((8, 8, 3), crop="center"))
    middles = (np.arange(8) + 0.5) / 8
    assert np.abs(record["image"][4, :, 0] - 255 * (0.25 + middles / 2)).max() < 9
    assert np.abs(record["image"][:, 4, 1] - 255 * middles).max() < 20


@pytest.mark.parametrize(("kind", "shape"), [("uint8", (4, 6)), ("uint8", (4, 6, 4)), ("uint16", (4, 6, 3))])
def test_a_crop_has_the_dtype_and_channels_of_the_spec(tmp_path, kind, shape):
    data = stored(tmp_path, [{"image": ramp()}])
    (record,) = data.numpy(image(shape, kind, crop="random", flip=True))
    assert (record["image"].dtype, record["image"].shape) == (kind, shape) and record["image"].any()


def test_random_crops_and_flips_have_the_stated_ranges(tmp_path):
    data = stored(tmp_path, [{"image": ramp(format_="JPEG")}] * 200)
    pixels = batch_of(data, image(crop="random", flip=True))["image"].astype(float)
    across = (pixels[:, 16, -1, 0] - pixels[:, 16, 0, 0]) / 255 * 32 / 31
    down = (pixels[:, -1, 16, 1] - pixels[:, 0, 16, 1]) / 255 * 32 / 31
    areas, ratios = abs(across) * down, abs(across) * 256 / (down * 192)
    assert 0.07 < areas.min() < 0.12 and 0.8 < areas.max() < 1.03
    assert 0.71 < ratios.min() < 0.8 and 1.25 < ratios.max() < 1.4
    assert 70 < (across < 0).sum() < 130


def test_every_reader_crops_a_record_alike_for_one_seed_and_epoch(tmp_path):
    data, spec = stored(tmp_path, [{"image": ramp()}] * 4), image(crop="random", flip=True)
    batch = batch_of(data, spec)["image"]
    assert len({row.tobytes() for row in batch}) == 4
    assert np.array_equal(next(data.batch(4).numpy(spec))["image"], batch)
    assert np.array_equal(tfrtool.open(tmp_path / "data.tfrecord", spec=spec)[2]["image"], batch[2])
    later = batch_of(data, spec, epoch=1)["image"]
    assert np.array_equal(next(data.options(epoch=1).numpy(spec))["image"], later[0])
    assert not np.array_equal(later, batch)


def test_the_frames_of_a_window_or_sequence_get_the_same_crop(tmp_path):
    windows = stored(tmp_path, [{"image": ramp()}] * 6).window(3, 3)
    for frames in (
        next(windows.batch(2).numpy(image(crop="random", flip=True)))["image"],
        batch_of(windows.join(), image(crop="random", flip=True, sequence=True))["image"],
        batch_of(windows.join(flat=True), image((3, 8, 8, 3), crop="random", flip=True))["image"],
        batch_of(windows.join(flat=True), image((None, 8, 8, 3), crop="random", flip=True))["image"],
    ):
        assert frames.shape[:2] == (2, 3)
        assert (frames == frames[:, :1]).all() and not np.array_equal(frames[0], frames[1])


def test_a_cut_jpeg_is_an_error_when_it_is_cropped(tmp_path):
    data = stored(tmp_path, [{"image": ramp(format_="JPEG")[:-200]}])
    with pytest.raises(DataError, match=r"record 0.*cut short"):
        list(data.numpy(image(crop="center")))


@pytest.mark.parametrize("options", [{"crop": "middle"}, {"flip": "x"}, {"crop": "center", "shape": [None, None, 3]}])
def test_a_crop_that_makes_no_sense_is_refused(options):
    with pytest.raises(UsageError):
        image(**options)


@pytest.mark.parametrize("steps", [lambda data: data.repeat(2), lambda data: data.map(dict).repeat(2)])
def test_a_loader_resumes_on_other_ranks_with_the_same_crops_and_numbers(tmp_path, steps):
    data = steps(stored(tmp_path, [{"image": ramp(40, 30)}] * 8))

    def transform(example, rng):
        return {"image": example["image"], "noise": rng.random()}

    def loader(rank, ranks):
        spec = image((8, 8, 3), crop="random", flip=True)
        options = {"rank": rank, "world_size": ranks, "batches": 6, "transform": transform}
        return tfrtool.Loader(data, 4 // ranks, spec, shuffle=True, **options)

    def rows(*batches):
        return {(row.tobytes(), n) for batch in batches for row, n in zip(batch["image"], batch["noise"], strict=True)}

    whole, first = [rows(batch) for batch in loader(0, 1)], loader(0, 1)
    assert len({noise for batch in whole for _, noise in batch}) == 24
    next(iter(first))
    resumed = [loader(rank, 2) for rank in range(2)]
    for each in resumed:
        each.load_state_dict(first.state_dict())
    assert [rows(*pair) for pair in zip(*resumed, strict=True)] == whole[1:]


def test_a_list_of_frames_is_written_and_read_by_one_spec(tmp_path):
    spec, frames = image((None, 2, 2, 3)), np.arange(36, dtype=np.uint8).reshape(3, 2, 2, 3)
    with tfrtool.Writer(path := tmp_path / "clips.tfrecord", spec=spec) as writer:
        for count in (3, 0, 1):
            writer.write({"image": frames[:count]})
    padded = next(tfrtool.read(path).batch(3).numpy(spec))["image"]
    assert np.array_equal(padded[0], frames) and not padded[1].any() and np.array_equal(padded[2, 0], frames[0])
    assert np.array_equal(next(tfrtool.read(path).numpy())["image"], frames)
    with pytest.raises(DataError, match="record 1"):
        list(tfrtool.read(path).numpy(image((3, 2, 2, 3))))
