"""A name is enough: every command reads and writes every format, however its files are named."""

import io
import json
import pickle
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrtool

ROWS = [{"id": number, "word": f"w{number}"} for number in range(6)]
FORMATS = ["parquet", "csv", "jsonl", "tar"]


def save(work, name, rows):
    """Write rows without tfrtool, in the format of the name."""
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), work.put(name, ""))
    elif name.endswith(".csv"):
        work.put(name, "id,word\n" + "".join(f"{row['id']},{row['word']}\n" for row in rows))
    elif name.endswith(".jsonl"):
        work.put(name, "".join(json.dumps(row) + "\n" for row in rows))
    else:
        with tarfile.open(work.put(name, ""), "w") as archive:
            for row in rows:
                for suffix, data in (("id", str(row["id"]).encode()), ("word", row["word"].encode())):
                    member = tarfile.TarInfo(f"{row['id']}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def words(*inputs):
    return sorted(record["word"][0].decode() for record in tfrtool.read(*inputs))


def wanted(rows):
    return [row["word"] for row in rows]


@pytest.fixture(params=FORMATS)
def suffix(request, work, monkeypatch):
    """The format of `x`, and of a folder `hub` with a train split of four rows and a test split of two."""
    monkeypatch.chdir(work.path)
    save(work, f"x.{request.param}", ROWS)
    save(work, f"hub/data/train-00000-of-00002.{request.param}", ROWS[:2])
    save(work, f"hub/data/train-00001-of-00002.{request.param}", ROWS[2:4])
    save(work, f"hub/data/test-00000-of-00001.{request.param}", ROWS[4:])
    work.put("hub/README.md", "Words")
    work.put("hub/dataset_infos.json", "{}")
    return request.param


# Each command, with X for the suffix, then what it must print, and a glob for outputs that hold all the rows.
COMMANDS = [
    ("ls hub --count --json", '"split": "train", "shards": 2', None),
    ("verify hub --parse --expect-records 6 --expect-unique word", "6 records", None),
    ("verify hub:train --disjoint-from hub:test --disjoint-by word", "4 records", None),
    ("repair x.X -o o.X", "kept 6 records", "o.X"),
    ("repair x.X --assert word!='w1' -o o-good.X --rejects o-bad.X", "rejected 1", "o-*.X"),
    ("report x.X --against hub:all -o o.html", "", None),
    ("stats hub:train --against hub:test", "word", None),
    ("diff x.X hub:train+test", "same: 6 records", None),
    ("digest x.X", "", None),
    ("split x.X --fractions a=0.5,b=0.5 --shards 2 -o o.X", "6  total", "o-*.X"),
    ("split x.X --partition-by word -o o.X", "w5", "o-w?.X"),
    ("join x.X x.X --on word --semi -o o.X", "", "o.X"),
    ("extract x.X --feature word -o o", "", None),
    ("to-tfds hub --name words -o o", "", "o:all"),
    ("shuffle x.X --shards 4 -o o.X", "", "o@4.X"),
    ("cat hub:all --shard-records 4 -o o.X --manifest m.json", "", "m.json"),
    ("cat hub -o o/", "", "o:all"),
    ("cat hub:all --records=-1,0-4 -o o.X", "", "o.X"),
    ("to-csv x.X --shards 2 -o o.csv", "", "o@2.csv"),
    ("to-csv hub -o o/", "", "o:all"),
    ("to-parquet hub -o o/", "", "o:all"),
]


@pytest.mark.parametrize(("command", "printed", "output"), COMMANDS, ids=[row[0] for row in COMMANDS])
@pytest.mark.slow_after(21)
def test_every_command_takes_every_format(work, suffix, command, printed, output):
    done = work.run(command.replace("X", suffix))
    assert printed in " ".join(done.out.split("\n")).replace("      ", "").replace('",  "', '", "') + done.err
    if output:
        assert words(output.replace("X", suffix)) == wanted(ROWS)


def test_every_way_to_name_the_files(work, suffix):
    for name in ["hub:train", "hub/data:train", f"hub/data/train@2.{suffix}", "hub/data/train-*"]:
        assert words(name) == words(f"file://{work.path}/{name}") == wanted(ROWS[:4])
    assert [row.input for row in tfrtool.ls("hub")] == ["hub/data:test", "hub/data:train"]
    with pytest.raises(tfrtool.UsageError, match=r"several splits.* hub/data:train"):
        words("hub")
    (work / f"hub/data/train-00001-of-00002.{suffix}").unlink()
    with pytest.raises(tfrtool.Error, match="missing 1 of its 2 shards"):
        words("hub:train")


def test_a_manifest_gives_parts_slices_and_counts(work, suffix):
    tfrtool.read(f"x.{suffix}").split(f"o/x.{suffix}", {"every": 1.0}, manifest="o/m.json")
    assert words("o:every[1:3]") == wanted(ROWS[1:3])
    save(work, f"o/x-every.{suffix}", ROWS[:5])
    with pytest.raises(tfrtool.Error, match=r"it has 5 records, but o/m.json states 6"):
        words("o/m.json")
    assert not tfrtool.verify("o/m.json")


def test_records_by_number_and_the_loader(suffix):
    source = tfrtool.open("hub:train", spec={"word": "bytes"})
    assert [record["word"] for record in pickle.loads(pickle.dumps(source))] == [b"w0", b"w1", b"w2", b"w3"]
    batches = tfrtool.Loader(tfrtool.read("hub:test"), spec={"word": "bytes"}, batch_size=2, shuffle=False)
    assert [list(batch["word"]) for batch in batches] == [[b"w4", b"w5"]]


def test_records_are_picked_in_the_order_asked(suffix):
    picked = tfrtool.read("hub:train").pick(-1, (1, 2), 0)
    assert [record["word"][0] for record in picked] == [b"w3", b"w1", b"w2", b"w0"]
    with pytest.raises(tfrtool.Error, match="there are 4 records"):
        tfrtool.read("hub:train").pick(4).count()


@pytest.mark.parametrize("command", ["index", "compress"])
def test_commands_for_record_files_say_so(work, command):
    save(work, "x.parquet", ROWS)
    assert "can't read parquet x.parquet; `tfrtool cat -o" in work.fails(f"{command} x.parquet", code=2)


def test_a_table_beside_records_is_not_data(suffix):
    tfrtool.from_iterable(ROWS[:1]).write("hub/data/shard.tfrecord")
    assert not tfrtool.verify("hub/data/*")
    with pytest.raises(tfrtool.Error, match=f"00000-of-00001.{suffix}"):
        tfrtool.read("hub/data/*").count()


def test_a_table_beside_images_is_not_data(work):
    save(work, "d/labels.csv", ROWS)
    work.put("d/cat.jpg", b"\xff\xd8")
    with pytest.raises(tfrtool.Error, match="no files to read"):
        words(work / "d")


def test_two_data_sets_in_one_folder_are_not_pooled(work):
    save(work, "glue/cola/train-00000-of-00001.parquet", ROWS)
    save(work, "glue/sst2/train-00000-of-00001.parquet", ROWS)
    with pytest.raises(tfrtool.UsageError, match=r"several data sets; name one: .*cola:train"):
        words(f"{work.path}/glue:train")


def test_a_split_keeps_the_columns_that_its_folders_name(work):
    save(work, "d/train/year=2024/0.parquet", ROWS[:1])
    save(work, "d/test/year=2025/0.parquet", ROWS[1:])
    assert [list(record["year"]) for record in tfrtool.read(f"{work.path}/d:train")] == [[2024]]


@pytest.mark.parametrize(
    "command", ["cat d -o o.csv", "repair d -o o", "report d -o o.html", "to-tfds a=d --name a -o o"]
)
def test_a_cut_parquet_file_is_named_and_nothing_is_written(work, command):
    save(work, "d/0.parquet", ROWS)
    work.put("d/1.parquet", (work / "d/0.parquet").read_bytes()[:-20])
    assert "d/1.parquet" in work.fails(command)


@pytest.mark.parametrize(
    ("name", "damage"), [("1.parquet", b"PAR1"), ("1.csv", b"id,word\n1,a,b\n"), ("1.jsonl", b"{")]
)
def test_verify_goes_on_after_a_damaged_file(work, name, damage):
    work.put(f"d/{name}", damage)
    save(work, f"d/2{name[1:]}", ROWS)
    report = tfrtool.verify(work / "d")
    assert [(bool(file.problems), file.records) for file in report.files] == [(True, 0), (False, 6)]


def test_ls_counts_parquet_by_its_footer_and_warns_of_a_cut_file(work):
    save(work, "x.parquet", ROWS)
    assert tfrtool.ls(tfrtool.read(work / "x.parquet"))[0].records == 6
    with pytest.warns(tfrtool.DataWarning, match=r"cut\.parquet"):
        tfrtool.ls(work.put("cut.parquet", (work / "x.parquet").read_bytes()[:-20]))


def test_verify_reads_csv_by_the_schema_that_it_checks(work):
    work.run("schema -o s.json", work.put("old.csv", "price\n1.5\n"))
    assert tfrtool.verify(work.put("whole.csv", "price\n2\n"), schema=work / "s.json")
    assert not tfrtool.verify(work.put("text.csv", "price\nmuch\n"), schema=work / "s.json")


def test_the_parts_of_sequences_keep_their_numbers_in_csv(work):
    tfrtool.from_iterable(ROWS).window(2).split(work / "o.csv", {"a": 0.5, "b": 0.5})
    texts = [(work / f"o-{part}.csv").read_text().splitlines() for part in "ab"]
    assert [text[0] for text in texts] == ["record,id,word"] * 2
    assert sorted(line for text in texts for line in text[1:]) == [f"{n // 2},{n},w{n}" for n in range(6)]


@pytest.mark.parametrize(("name", "options"), [("o.parquet.gz", {}), ("o.parquet", {"compression": "gzip"})])
def test_parquet_gets_no_compression_around_it(work, name, options):
    with pytest.raises(tfrtool.UsageError, match="compressed inside"):
        tfrtool.from_iterable(ROWS).write(work / name, **options)


def test_a_manifest_counts_the_rows_of_sequences_in_csv(work):
    steps = [[b'a "b"\nc'], [b"d"], [b'"']]
    sequences = tfrtool.from_iterable([{"context": {"id": [1]}, "feature_lists": {"word": steps}}] * 3)
    written = sequences.write(work / "o.csv", shards=2, manifest=work / "m.json")
    assert [file.records for file in written] == [2, 1]
    assert [record["word"] for record in tfrtool.read(work / "m.json")] == steps * 3


def test_an_indented_json_document_is_read_by_name_if_it_has_rows(work):
    assert words(work.put("rows.json", json.dumps({"total": 6, "data": ROWS}, indent=2))) == wanted(ROWS)
    with pytest.raises(tfrtool.Error, match="it is JSON text"):
        words(work.put("settings.json", json.dumps(ROWS[0], indent=2)))
