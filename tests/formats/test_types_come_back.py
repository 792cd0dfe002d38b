"""Importers state types, and what Parquet and CSV hold of a typed feature comes back as it was stored."""

import json
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, example, framed, image, needs_module, sequence

import tfrtool
from tfrtool.types.feature_type import FeatureType as Type
from tfrtool.types.schema.file import types_to_json

TYPES = {
    "action": Type("float32", (None, 2), sequence_axes=1, dataset="steps"),
    "box": Type("float32", (4,), box_format="REL_YXYX", is_optional=True),
    "done": Type("bool", (None,), sequence_axes=1),
    "id": Type("uint64"),
    "label": Type("int64", classes=("=cat", "a,b", None), class_count=3),
    "labels": Type("int64", (None,), classes=("x", "x", "y"), class_count=3, sequence_axes=1),
    "lists": Type("int16", (None, None), sequence_axes=2),
    "mask": Type("uint8", (None, None), "zlib"),
    "time": Type("float64", (None,), "raw", sequence_axes=1),
    "wave": Type("complex64", (1,), "raw"),
    "words": Type("text", (1, 2)),
}
RECORDS = [
    {
        "action": [0.5, 1.5, 2.5, 3.5],
        "box": [0.0, 0.25, 0.5, 1.0],
        "done": [0, 1],
        "id": [-1],
        "label": [label],
        "labels": [1, 2, -1],
        "lists/ragged_flat_values": [1, 2, 3],
        "lists/ragged_row_lengths_0": [2, 0, 1],
        "mask/shape": [2, 3],
        "mask/value": [zlib.compress(bytes(range(6)))],
        "time": [struct.pack("<d", 1700000001.25), struct.pack("<d", float("inf"))],
        "wave": [struct.pack("<ff", 1, -2)],
        "words": [b"true", b'"[1]"'],
    }
    for label in (0, 1, 2, -1)
]
del RECORDS[1]["box"]


def typed(folder, records, types):
    (folder / "in").write_bytes(framed(records))
    (folder / "types.json").write_text(json.dumps(types_to_json(types)))
    return tfrtool.read(folder / "in").options(schema=folder / "types.json")


@pytest.fixture
def data(tmp_path):
    return typed(tmp_path, map(example, RECORDS), TYPES)


def table_at(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def test_parquet_gives_back_types_and_values(data, tmp_path):
    data.write(tmp_path / "x.parquet")
    back = tfrtool.read(tmp_path / "x.parquet")
    assert back.types() == TYPES
    assert list(back) == RECORDS


def test_a_typed_feature_list_comes_back(tmp_path):
    types = {"rgb": Type("uint8", (None, 3), sequence_axes=1, is_feature_list=True)}
    data = typed(tmp_path, [sequence({"n": [1]}, {"rgb": [[1, 2, 3], [4, 5, 6]]})], types)
    data.write(tmp_path / "x.parquet")
    assert tfrtool.read(tmp_path / "x.parquet").types() == types
    assert list(tfrtool.read(tmp_path / "x.parquet")) == list(data)


@pytest.mark.filterwarnings("ignore:put an apostrophe")
def test_csv_shows_types_and_gives_them_back_with_the_schema(data, tmp_path):
    data.select("action", "done", "label", "labels", "time").take(1).to_csv(tmp_path / "few.csv", exact=True)
    assert (tmp_path / "few.csv").read_text().splitlines()[1] == (
        '"[[0.5,1.5],[2.5,3.5]]","[false,true]",=cat,"[""x (1)"",""y"",-1]","[1700000001.25,""Infinity""]"'
    )
    for stored in (False, True):
        data.to_csv(tmp_path / "x.csv", stored=stored, force=True)
        back = tfrtool.from_csv(tmp_path / "x.csv", schema=tmp_path / "types.json")
        assert back.types() == TYPES
        assert list(back) == RECORDS


def test_stored_tables_have_no_types(data, tmp_path):
    data.write(tmp_path / "x.parquet", stored=True)
    assert pq.read_table(tmp_path / "x.parquet")["done"][0].as_py() == [0, 1]
    assert tfrtool.read(tmp_path / "x.parquet").types() == {}
    data.select("label").write(tmp_path / "x.csv", stored=True)
    assert (tmp_path / "x.csv").read_text() == "label\n0\n1\n2\n-1\n"


def test_classes_named_by_numbers_stay_numbers_in_csv(tmp_path):
    data = typed(tmp_path, [example(stars=[0])], {"stars": Type("int64", classes=("1", "2"), class_count=2)})
    data.write(tmp_path / "x.csv")
    assert (tmp_path / "x.csv").read_text() == "stars\n0\n"


def test_class_names_that_look_like_other_cells_come_back(tmp_path):
    types = {"x": Type("int64", classes=("None", "0.0", "1,5"), class_count=3)}
    typed(tmp_path, [example(x=[label]) for label in range(3)], types).write(tmp_path / "x.csv")
    assert list(tfrtool.from_csv(tmp_path / "x.csv", schema=tmp_path / "types.json")) == [{"x": [n]} for n in range(3)]


def test_a_column_that_another_tool_changed_loses_its_type(data, tmp_path):
    data.select("done", "action").write(tmp_path / "x.parquet")
    table = pq.read_table(tmp_path / "x.parquet")
    pq.write_table(table.set_column(1, "done", pa.array(["a"] * 4)), tmp_path / "y.parquet")
    assert list(tfrtool.read(tmp_path / "y.parquet").types()) == ["action"]
    pq.write_table(table.set_column(0, "action", pa.array([[[1]]] * 4, table["action"].type)), tmp_path / "z.parquet")
    with pytest.raises(tfrtool.Error, match="'action' has a list of 1 item"):
        list(tfrtool.read(tmp_path / "z.parquet"))


def test_other_parquet_files_give_dtypes_and_shapes(tmp_path):
    cube = np.arange(24, dtype=np.int16).reshape(2, 2, 3, 2)
    path = table_at(
        tmp_path / "x.parquet",
        cube=pa.FixedShapeTensorArray.from_numpy_ndarray(cube),
        flag=[True, None],
        half=pa.array(np.array([0.5, 2], np.float16)),
        pair=pa.array([[1, 2], [3, 4]], pa.list_(pa.uint8(), 2)),
        word=["a", "b"],
    )
    assert tfrtool.read(path).types() == {
        "cube": Type("int16", (2, 3, 2)),
        "flag": Type("bool", is_optional=True),
        "half": Type("float16"),
        "pair": Type("uint8", (2,)),
        "word": Type("text"),
    }
    np.testing.assert_array_equal([record["cube"] for record in tfrtool.read(path).numpy()], cube)
    assert tfrtool.read(path).arrow()["half"].type == pa.float32()  # DuckDB can't read Arrow's float16.


def test_files_that_differ_in_a_dtype_state_none(tmp_path):
    table_at(tmp_path / "a.parquet", x=pa.array([1], pa.int8()), y=[True])
    table_at(tmp_path / "b.parquet", x=[1000])
    assert tfrtool.from_parquet(tmp_path).types() == {"y": Type("bool", is_optional=True)}


def test_a_pipe_of_parquet_keeps_its_types(data, tmp_path, work):
    data.write(tmp_path / "x.parquet")
    work.run("from-parquet -o back", stdin=(tmp_path / "x.parquet").read_bytes())
    assert tfrtool.read(work.path / "back").types() == TYPES


def imported(format_, folder, name, value, dtype):
    path, types = folder / name, {"x": dtype}
    if format_ == "parquet":
        return tfrtool.from_parquet(table_at(path, x=np.array([value], dtype)), types=types)
    if format_ == "binary":
        path.write_bytes(np.array([value], np.dtype(dtype).newbyteorder(">")).tobytes())
        return tfrtool.from_binary(path, fields=[f"x:>{dtype[0]}8"], types=types)
    path.write_text({"csv": f"x\n{value}\n", "json": f'{{"x": {value}}}\n', "lines": f"{value}\n"}[format_])
    options = {"feature": "x"} if format_ == "lines" else {}
    return getattr(tfrtool, f"from_{format_}")(path, types=types, **options)


@pytest.mark.parametrize("format_", ["csv", "json", "lines", "binary", "parquet"])
@pytest.mark.parametrize(("dtype", "value"), [("float64", 1700000001.123456), ("uint64", 2**64 - 3)])
def test_float64_and_uint64_are_stored_exactly(tmp_path, format_, dtype, value):
    imported(format_, tmp_path, "in", value, dtype).write(tmp_path / "out")
    (record,) = tfrtool.read(tmp_path / "out").numpy()
    assert (record["x"].dtype, record["x"].shape, record["x"].item()) == (dtype, (), value)


@pytest.mark.parametrize("format_", ["csv", "json", "lines"])
@pytest.mark.parametrize(("dtype", "value"), [("uint8", 256), ("uint64", -1), ("bool", 2), ("float16", 1e9)])
def test_a_value_must_fit_its_given_dtype(tmp_path, format_, dtype, value):
    with pytest.raises(tfrtool.Error, match=r"record 0.*--types"):
        list(imported(format_, tmp_path, "in", value, dtype))


def test_gaps_and_lists_show_in_a_given_type(tmp_path):
    (tmp_path / "x.csv").write_text('a,b\n0.1,"[0.1,0.2]"\nNA,[]\n')
    (tmp_path / "x.jsonl").write_text('{"a": 0.1, "b": [0.1, 0.2]}\n{"b": []}\n')
    for read, name in ((tfrtool.from_csv, "x.csv"), (tfrtool.from_json, "x.jsonl")):
        data = read(tmp_path / name, types={"a": "float64", "b": "float64"})
        assert data.types() == {"a": Type("float64", (), "raw", is_optional=True), "b": Type("float64", (None,), "raw")}


@needs_module("PIL")
def test_images_state_their_classes_and_boxes(tmp_path):
    garden = ROOT / "testdata" / "garden"
    data = tfrtool.from_images(
        garden / "images", annotations=garden / "coco.json", types={"image/object/area": "float64"}
    )
    data.write(tmp_path / "out")
    categories = json.loads((garden / "coco.json").read_text())["categories"]
    classes = tfrtool.read(tmp_path / "out").types()["image/object/class/label"].classes
    assert {id_: name for id_, name in enumerate(classes) if name} == {one["id"]: one["name"] for one in categories}
    first = next(tfrtool.read(tmp_path / "out").numpy())
    assert first["image/encoded"].shape == (200, 320, 3)
    assert (first["image/object/area"].dtype, first["image/object/bbox/xmin"].shape) == ("float64", (2,))


@needs_module("PIL")
@pytest.mark.filterwarnings("ignore:numbered the classes")
def test_a_voc_size_of_zero_is_unknown(tmp_path):
    (tmp_path / "a.png").write_bytes(image("PNG", (8, 4)))
    (tmp_path / "a.xml").write_text(
        "<annotation><size><width>0</width><height>0</height></size><object><name>cat</name>"
        "<bndbox><xmin>2</xmin><ymin>0</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></object></annotation>"
    )
    (record,) = tfrtool.from_images(tmp_path, annotations=tmp_path)
    assert record["image/object/bbox/xmin"] == [0.25]


@needs_module("PIL")
def test_extract_saves_raw_pixels_as_png(tmp_path):
    from PIL import Image

    pixels = np.arange(48, dtype=np.uint8).reshape(2, 2, 4, 3)
    data = typed(tmp_path, [example(clip=[pixels.tobytes()])], {"clip": Type("uint8", pixels.shape, "raw")})
    assert tfrtool.extract(data, tmp_path / "frames", feature="clip") == 2
    np.testing.assert_array_equal(Image.open(tmp_path / "frames" / "000000-1.png"), pixels[1])
    tfrtool.extract(data, tmp_path / "stored", feature="clip", stored=True)
    assert (tmp_path / "stored" / "000000.bin").read_bytes() == pixels.tobytes()


@needs_module("PIL")
def test_extract_saves_bare_records_whole(tmp_path):
    files = {"000000.jpg": image("JPEG"), "000001.png": image("PNG")}
    (tmp_path / "in").write_bytes(framed(files.values()))
    tfrtool.extract(tfrtool.read(tmp_path / "in"), tmp_path / "out")
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == files
