import gzip

import pytest
from support import framed

import tfrtool

CLEAN = 'id,price,name\n1,2.5,café\n2,,"a, ""b"""\n'
RECORDS = [{"id": 1, "name": "café", "price": 2.5}, {"id": 2, "name": 'a, "b"'}]


def read(work, text, options="", name="in.csv"):
    work.put(name, text)
    return work.lines(f"from-csv {name} --unwrap {options}")


def column(work, cells, **options):
    path = work.put("in.csv", "n,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    return [record.get("x") for record in tfrtool.from_csv(path, **options)]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (CLEAN, ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.rstrip(), ""),
        ("\ufeff" + CLEAN, "--encoding utf-8"),
        ("\n\n" + CLEAN.replace("\n", "\n\n,,\n  \n"), ""),
        ('id;price;name\n1;2.5;café\n2;;"a, ""b"""\n', ""),
        ('id;price;name\n1;2,5;café\n2;;"a, ""b"""\n', "--decimal ,"),
        ('id\tprice\tname\n1\t2.5\tcafé\n2\t\t"a, ""b"""\n', ""),
        ('id , price ,name,\n 1 , 2.5 ,café,\n2, ,"a, ""b""",\n', ""),
        ('"id","price","name"\n"1","2.5","café"\n"2","","a, ""b"""\n', ""),
        (CLEAN.replace("2,,", "2,NA,"), ""),
        ("Sales 2024\n\n" + CLEAN, "--skip-lines 1"),
        (CLEAN.partition("\n")[2], "--no-header --names id,price,name"),
        (CLEAN.upper().partition("\n")[0] + "\n" + CLEAN.partition("\n")[2], "--names id,price,name"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (gzip.compress(CLEAN.encode()), ""),
    ],
    ids=range(17),
)
def test_files_as_people_save_them(work, data, options):
    assert read(work, data, options) == RECORDS


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ("Sales\nname,city\nAl,Rome\nBo,Oslo\n", "--skip-lines 1"),
        ("name,city\nAl,Rome,x\nBo,Oslo,y\n", "--skip-lines 1"),
        ('a,b\n1,"2,5"\n', "--decimal ,"),
        ('a,b\n1,"1,234"\n', "--types b=bytes"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (CLEAN + "3,4\n", "line 4: the row has 2 cells, not 3"),
        (CLEAN + "3,\0\n", "line 4: the row has 2 cells, not 3"),
        (CLEAN + '3,4,"open\n5,6,x\n', "line 4: a quote is never closed"),
        (CLEAN * 2, "the header is repeated"),
        ("Price, EUR;qty\n1,5;3\n", "say which with `from-csv --delimiter`"),
        (("\ufeff" + CLEAN) * 2, "the header is repeated"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    ],
    ids=range(14),
)
def test_what_is_ambiguous_or_broken_names_the_cause(work, data, advice):
    work.put("in.csv", data)
    assert advice in work.fails("from-csv in.csv -o out")


@pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")
@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1"] * 40 + ["0.5"], {}, [[1.0]] * 40 + [[0.5]]),
        (["1"] * 40 + ["one"], {}, [[b"1"]] * 40 + [[b"one"]]),
        (["007", "8"], {}, [[b"007"], [b"8"]]),
        ([str(2**63), "8"], {}, [[b"%d" % 2**63], [b"8"]]),
        ([str(-(2**63)), "+8"], {}, [[-(2**63)], [8]]),
        (["NA", "US"], {}, [[b"NA"], [b"US"]]),
        (["0x10", "1"], {}, [[b"0x10"], [b"1"]]),
        (['5" disk', '"two\nlines"', "x"], {}, [[b'5" disk'], [b"two\nlines"], [b"x"]]),
        (["[1]", '"[0.5, ""Infinity""]"', "[]", ""], {}, [[1.0], [0.5, float("inf")], [], None]),
        (['"[""a"",""2024-01-01""]"', "[]"], {}, [[b"a", b"2024-01-01"], []]),
        (["[1]", "[note]"], {}, [[b"[1]"], [b"[note]"]]),
        (["1|2", "3"], {"split": {"x": "|"}}, [[1, 2], [3]]),
        (["007", "3.0"], {"types": {"x": "int64"}}, [[7], [3]]),
        (["'=1+1", "''@x", "'-5", "'a"], {}, [[b"=1+1"], [b"'@x"], [b"'-5"], [b"'a"]]),
        (["'=1+1"], {"exact": True}, [[b"'=1+1"]]),
        (
            [
                "2023-11-14T22:13:20.5Z",
                "2023-11-14 23:13:20+01:00",
                "2023-11-14 22:13",
                "1970-01-02",
                "1700000000.25",
                "1700000000001",
                "",
            ],
            {"types": {"x": "timestamp[ms]"}},
            [[1700000000500], [1700000000000], [1699999980000], [86400000], [1700000000250], [1700000000001], None],
        ),
    ],
)
def test_kinds_come_from_the_whole_column(work, jobs, cells, options, values):
    assert repr(column(work, cells, **options)) == repr(values)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["123456789.0", "123456790.0", ""], [[123456789], [123456790], None]),
        (["123456790.0", "NA", "7"], [[123456790], None, [7]]),
        (['"[9007199254740995.0,1.0]"'], [[9007199254740995, 1]]),
        (["3.0", "16777216.0", ""], [[3.0], [16777216.0], None]),
    ],
)
@pytest.mark.filterwarnings("ignore:NA and the like")
def test_whole_numbers_are_integers_if_float32_cannot_hold_them(work, cells, expected):
    assert repr(column(work, cells)) == repr(expected)


def test_a_header_of_numbers_is_data_unless_it_counts_the_columns(work):
    work.put("in.csv", "5.1,3.5\n4.9,3.0\n")
    assert "--no-header" in work.fails("from-csv in.csv -o out")
    assert read(work, "2020,2021\n1,2\n", "--names 2020,2021") == [{"2020": 1, "2021": 2}]
    assert read(work, "0,1\n5,6\n") == [{"0": 5, "1": 6}]


@pytest.mark.parametrize(
    "text", ['"n","x"\n"1","1.10"\n"2",""\n', '"n","x"\n1,"1.10"\n2,""\n', 'n,x,who\n"1","1.10","Al"\n"2","",""\n']
)
def test_quotes_mean_nothing_from_a_writer_that_quotes_by_habit(work, text):
    assert [(record["n"], record.get("x")) for record in read(work, text)] == [(1, 1.1), (2, None)]


def test_a_fixed_kind_that_a_cell_does_not_fit(work):
    work.put("in.csv", "a,t\n1,01/02/2024\n1.5,\n")
    assert "record 1: in the column 'a', '1.5' is not an int64" in work.fails("from-csv in.csv --types a=int64")
    assert "could have the day or the month first" in work.fails("from-csv in.csv --types t=timestamp[s]")
    assert "nearest: 'a'" in work.fails("from-csv in.csv --types A=int64", code=2)
    work.put("in", "a\n1\n")
    assert "is an input" in work.fails("from-csv in --manifest in -o x", code=2)


def test_it_undoes_to_csv_through_a_pipe_with_a_schema(work):
    records = [
        {"=n": "=x", "code": "12", "f": [1.0, float("nan")], "w": ["a,b", "c"]},
        {"code": "3", "f": 0.1, "w": "d"},
    ]
    work.write("in", records)
    work.run("schema in -o s.json")
    work.run("from-csv --schema s.json -o back", stdin=work.run("to-csv", stdin=framed(records)).stdout)
    work.run("diff in back")


def test_a_folder_of_files_with_stages_and_a_file_for_each(work):
    work.put("d/a.csv", "x\n1\n2\n")
    work.put("d/b.tsv", "y\tx\nk\t2.5\n")
    work.put("d/README.md", "words")
    assert "differ in the columns 'y'" in work.fails("from-csv d -o out")
    work.run("from-csv d --types y=bytes --where x>1 -o out/")
    assert work.lines("cat out/a.tfrecord out/b.tfrecord --unwrap") == [{"x": 2.0}, {"x": 2.5, "y": "k"}]


def test_a_space_after_every_delimiter(work):
    assert read(work, "a, b\n1, x\n") == [{"a": 1, "b": "x"}]


def test_skip_errors_drops_ragged_rows(work):
    assert read(work, CLEAN + "3,4\n5\n", "--skip-errors") == RECORDS
    assert "2 bad records, starting with this one: in.csv: line 4:" in work.run("from-csv in.csv --skip-errors").err


@pytest.mark.parametrize("cell", ["0x10", "0xFFFFFFFFFFFFFFFF", "+-5"])
def test_a_forced_integer_is_decimal(work, cell):
    with pytest.raises(tfrtool.DataError, match="not an int64"):
        column(work, ["+1", cell], types={"x": "int64"})
    with pytest.raises(tfrtool.DataError, match="can't take"):
        list(tfrtool.from_iterable([{"x": cell}]).set("x", "int(x)"))


def test_nuls_and_byte_order_marks_in_cells_are_kept(work):
    rows = [{"a": "\ufeffx", "b": "some text\0"}] * 3000
    assert read(work, "a,b\n" + "".join(f'{row["a"]},"{row["b"]}"\n' for row in rows)) == rows


def test_a_ragged_row_is_not_mistaken_for_one_that_starts_alike(work):
    work.put("in.csv", "a,b\n1,2\n12,3\n5,6\n1\n")
    assert "line 5:" in work.fails("from-csv in.csv")


def test_an_unclosed_quote_does_not_swallow_rows_up_to_the_next_quote(work, jobs):
    work.put("in.csv", 'n,text\n1,one\n2,"two\n' + "3,three\n" * 100 + '4,"four"\n')
    assert "line 3: a quote is never closed" in work.fails("from-csv in.csv -o out -j", jobs)


@pytest.mark.parametrize(
    ("options", "good", "stored", "wrong"),
    [
        ("--types x=int64", " +7.0", [7], ["oops", "1.5", "0x10", str(2**63), "[1]"]),
        ("--types x=float", "-.5E1", [-5.0], ["oops", "1.2.3", "info", "1e"]),
        ("--types x=timestamp", "1970-01-02", [86400], ["oops", "2024-13-45", "9" * 30]),
        ("--types x=int64 --split x=|", "1|2", [1, 2], ["1|oops", "1||2", "NA|1"]),
        ("--types x=int64", '"[1,2]"', [1, 2], ["oops", "[oops]", '"1,234"', '"[1,null]"', "[1"]),
    ],
)
@pytest.mark.slow_after(3)
def test_skip_errors_skips_rows_with_a_cell_of_the_wrong_kind(work, jobs, options, good, stored, wrong):
    cells = [cell for bad in wrong * 3 for cell in (good, bad)]
    work.put("in.csv", "n,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)) + "99,\n")
    command = f"from-csv in.csv --delimiter , {options} -j {jobs}"
    assert "record 1: in the column 'x'" in work.fails(command + " -o out")
    done = work.run(command + " --skip-errors -o out")
    assert f"skipped {len(cells) // 2} bad records, starting with this one: in.csv: record 1" in done.err
    assert work.lines("cat out") == [*({"n": [n], "x": stored} for n in range(0, len(cells), 2)), {"n": [99]}]


def test_a_skipped_row_is_counted_once_for_all_its_cells_and_all_epochs(work):
    work.put("in.csv", "a,b\n1,2\nx,y\n3,z\n")
    done = work.run("from-csv in.csv --types a=int64,b=float --skip-errors --repeat 2 --unwrap")
    assert done.out == '{"a":1,"b":2.0}\n' * 2
    assert "skipped 2 bad records" in done.err
