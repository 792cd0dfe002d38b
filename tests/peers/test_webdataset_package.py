"""Tar files go between tfrtool and the `webdataset` package."""

import io
from pathlib import Path

import numpy as np
import pytest
from support import needs_module

import tfrtool

pytestmark = [needs_module("webdataset"), pytest.mark.xdist_group("torch")]
TESTDATA = Path(__file__).parents[2] / "testdata"


def decoded(path):
    from webdataset import autodecode, tariterators

    decode = autodecode.Decoder([autodecode.ImageHandler("rgb8")])
    files = tariterators.tar_file_expander([{"url": "", "stream": io.BytesIO(path.read_bytes())}])
    return list(map(decode, tariterators.group_by_keys(files)))


def test_what_the_package_writes_is_read_as_it_decodes_it(tmp_path):
    import webdataset

    rng = np.random.default_rng(0)
    with webdataset.TarWriter(str(tmp_path / "x.tar.gz")) as writer:
        for n in range(5):
            sample = {"__key__": f"a.b/{n}", "left.png": rng.integers(256, size=(4, n + 1, 3), dtype="u1"), "cls": n}
            writer.write(sample | {"txt": "é" * n, "npy": rng.random((2, 3)), "json": {"size": {"w": n / 7}}})
    data = tfrtool.read(tmp_path / "x.tar.gz")
    data.write(tmp_path / "y.tar")
    for ours, theirs, again in zip(
        data.numpy(), decoded(tmp_path / "x.tar.gz"), decoded(tmp_path / "y.tar"), strict=True
    ):
        np.testing.assert_equal(again, theirs)
        for name in ("left.png", "cls", "npy"):
            np.testing.assert_equal(ours[name], theirs[name])
        assert (ours["__key__"].decode(), ours["txt"].decode()) == (theirs["__key__"], theirs["txt"])
        assert ours["json/size/w"] == theirs["json"]["size"]["w"]


def test_the_package_decodes_typed_records(tmp_path):
    data = tfrtool.read(f"{TESTDATA}/robot:train")
    data.write(tmp_path / "x.tar")
    for ours, theirs in zip(data.numpy(), decoded(tmp_path / "x.tar"), strict=True):
        assert (theirs["outcome.cls"], theirs["task.txt"]) == (ours["outcome"], ours["task"].decode())
        np.testing.assert_array_equal(theirs["steps.action.npy"], ours["steps/action"], strict=True)
        for step, image in enumerate(ours["steps/image"]):
            np.testing.assert_array_equal(theirs[f"steps.image.{step:06}.png"], image)
