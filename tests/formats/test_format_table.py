"""The table of formats: a file's name is enough to read and write it, and a new format needs one file and one line."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import framed, ids, numbered

import tfrtool
from tfrtool.catalog.manifest import is_manifest
from tfrtool.engine.sources.files import Files
from tfrtool.engine.sources.named import source_for

HEX_MODULE = '''
"""A record on each line, in hexadecimal."""

from tfrtool import kernel
from tfrtool.engine.sources.importer import Importer
from tfrtool.engine.stage import Stage
from tfrtool.kernel.values import Rows
from tfrtool.run.output.format import OutputFormat


class FromFoo(Importer):
    def frames(self, stream, job):
        with stream.text(None) as text:
            while lines := text.readlines(job.chunk_bytes):
                yield kernel.frame(Rows.of(map(bytes.fromhex, lines)))


class ToFoo(Stage):
    label, reads = "write foo", None

    def apply(self, chunk, stats):
        payloads = kernel.unframe(chunk.frames, b"")
        return chunk.with_frames(Rows.of(payload.hex().encode() + b"\\n" for payload in payloads))


def importer():
    return FromFoo()


def output_format(path, stages):
    return OutputFormat("Foo", ".b16", ToFoo())
'''
HEX_LINE = '    Format("Foo", (".b16",), module="tfrtool.formats.foo"),\n'


@pytest.fixture
def work(work):
    work.write("in", numbered(3))
    return work


def test_a_new_format_is_one_file_and_one_line(work):
    package = Path(shutil.copytree(Path(tfrtool.__file__).parent, work / "site/tfrtool"))
    (package / "formats/foo.py").write_text(HEX_MODULE)
    table = package / "format_table.py"
    table.write_text(table.read_text().replace("FORMATS = (\n", "FORMATS = (\n" + HEX_LINE))
    env = {"PYTHONPATH": str(work / "site")}
    work.run("cat in -o x.b16", env=env)
    assert (work / "x.b16").read_text().split() == [payload.hex() for payload in work.payloads("in")]
    assert work.lines("head x.b16", env=env) == [{"id": [0]}, {"id": [1]}, {"id": [2]}]
    program = "import tfrtool as t; t.read('x.b16').write('y.b16.gz', shards=2); t.read('y-*.b16.gz').write('back')"
    subprocess.run([sys.executable, "-c", program], cwd=work.path, env=os.environ | env, check=True)
    assert sorted(work.payloads("back")) == sorted(work.payloads("in"))


@pytest.mark.parametrize(
    ("name", "start"), [("x.csv", b"id\n0\n"), ("x.TSV.gz", b"\x1f\x8b"), ("x.jsonl", b'{"id"'), ("x.pq", b"PAR1")]
)
def test_a_name_is_enough_to_write_and_read(work, name, start):
    tfrtool.read(work / "in").write(work / name)
    assert (work / name).read_bytes().startswith(start)
    assert ids(tfrtool.read(work / name)) == [0, 1, 2]


def test_shards_of_another_format_are_read_by_a_glob_or_their_number(work):
    tfrtool.read(work / "in").write(work / "x.parquet", shards=2)
    assert ids(tfrtool.read(work / "x-*.parquet")) == ids(tfrtool.read(work / "x@2.parquet")) == [0, 2, 1]
    (work / "x-00001-of-00002.parquet").unlink()
    with pytest.raises(tfrtool.Error, match="missing 1 of its 2 shards"):
        tfrtool.read(work / "x@2.parquet").count()


@pytest.mark.parametrize(("name", "compression"), [("x.csv", "none"), ("x.jsonl.gz", "gzip"), ("x.parquet", "zlib")])
def test_records_win_over_a_name(work, name, compression):
    assert ids(tfrtool.read(work.write(name, numbered(2), compression))) == [0, 1]


@pytest.mark.parametrize("inputs", [["d/*"], ["d/a", "d/labels.csv"]])
def test_a_stray_file_among_shards_is_diagnosed(work, inputs):
    work.put("d/a", framed(numbered(2)))
    work.put("d/labels.csv", "id,name\n1,a\n2,b\n")
    with pytest.raises(tfrtool.Error, match="perhaps CSV"):
        tfrtool.read([work / name for name in inputs]).count()


def test_a_json_document_is_not_taken_for_rows(work):
    tfrtool.read(work / "in").write(work / "out", manifest=work / "m.json")
    assert ids(tfrtool.read(work / "m.json")) == [0, 1, 2]
    assert isinstance(source_for([work.put("config.json", '{\n  "rate": 1\n}\n')]), Files)


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
def test_a_writer_refuses_a_format_that_needs_all_records(work, name):
    with pytest.raises(tfrtool.UsageError, match="needs all records at once"):
        tfrtool.Writer(work / name)


def test_the_header_of_a_csv_file_is_not_counted_as_a_record(work):
    assert tfrtool.read(work / "in").write(work / "x.csv")[0].records == 3


def test_a_schema_says_how_to_read_a_csv_file_that_is_read_by_name(work):
    work.put("x.csv", "id,tags\n7,a|b\n")
    work.run("from-csv x.csv --types id=bytes --split tags=| --save-schema s.json -o wanted")
    work.run("cat x.csv --schema s.json -o found")
    assert work.payloads("found") == work.payloads("wanted")


def test_report_refuses_a_file_that_holds_no_records(work):
    with pytest.raises(tfrtool.UsageError, match="report needs files of records"):
        tfrtool.report(work.put("x.txt", "id,name\n1,a\n2,b\n"), work / "r.html")
    assert not (work / "r.html").exists()


@pytest.mark.parametrize("name", ["v.csv", "v.jsonl"])
def test_lookup_refuses_a_table_of_counts(work, name):
    tfrtool.read(work / "in").freq("id").write(work / name)
    assert "-o vocab.txt" in work.fails(f"cat in --set n=lookup(id,'{name}',-1)")


def test_a_row_of_json_lines_is_not_taken_for_a_manifest(work):
    rows = work.put("x.jsonl", '{"files":[{"path":"in"}],"id":7}\n')
    assert not is_manifest(str(rows))
    tfrtool.read(work / "in").write(work / "out", manifest=work / "m.jsonl")
    assert ids(tfrtool.read(work / "m.jsonl")) == [0, 1, 2]


def test_inputs_of_different_formats_are_refused(work):
    with pytest.raises(tfrtool.UsageError, match="different formats, CSV and JSON"):
        tfrtool.read([work.put("x.csv", "id\n1\n"), work.put("x.jsonl", '{"id":1}\n')])


def test_group_writes_exact_results_to_csv(work):
    work.put("x.csv", "k,x\na,1700000001\na,1700000061\n")
    work.run("group x.csv --by k --mean x -o out.csv")
    assert (work / "out.csv").read_text() == "k,mean_x\na,1700000031.0\n"
