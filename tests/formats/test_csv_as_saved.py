"""CSV files as spreadsheets, pandas and people save them give the clean file's records, or a message with the cell."""

from datetime import UTC, datetime

import pytest

import tfrtool

pytestmark = pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")

CLEAN = "name,price,units\nAl,1300.25,12500\nBo,-2.5,999\n"
RECORDS = [{"name": [b"Al"], "price": [1300.25], "units": [12500]}, {"name": [b"Bo"], "price": [-2.5], "units": [999]}]


@pytest.fixture(autouse=True, params=["", "8"], ids=["whole", "small blocks"])
def block_size(request, monkeypatch):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", request.param)


def read(work, text, **options):
    return [dict(sorted(record.items())) for record in tfrtool.from_csv(work.put("in.csv", text), **options)]


def column(work, cells, delimiter=";", **options):
    text = f"n{delimiter}x\n" + "".join(f"{n}{delimiter}{cell}\n" for n, cell in enumerate(cells))
    return [record.get("x", [None])[0] for record in read(work, text, **options)]


@pytest.mark.parametrize(
    "text",
    [
        "Sales 2024\n" + CLEAN,
        "Sales 2024,,\n,,\n" + CLEAN,
        "# Exported: 2024-03-25\nSource,shop\n\n" + CLEAN,
        "Sales, 2024\nname;price;units\nAl;1300,25;12500\nBo;-2,5;999\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "sep=^\r\nSales\n" + CLEAN.replace(",", "^"),
        ",name,price,units\n0,Al,1300.25,12500\n1,Bo,-2.5,999\n",
        '"","name","price","units"\n"1","Al",1300.25,12500\n"2","Bo",-2.5,999\n',
        "name;price;units\nAl;1.300,25;12.500\nBo;-2,5;999\n",
        "name;price;units\nAl;1\u00a0300,25 €;12 500\nBo;\u22122,5 €;999\n",
        'name,price,units\nAl,"$1,300.25","12,500"\nBo,-$2.5,999\n',
        'name, price, units\n"Al", "1,300.25", 12500\nBo, -2.5, "999"\n',
        CLEAN + "Total,1297.75,13499\n,,\n\n",
        "name;price;units\nAl;1300,25;12500\nBo;-2,5;999\nSumme:;1.297,75;\n",
    ],
)
def test_the_records_are_those_of_the_clean_file(work, text):
    assert repr(read(work, text)) == repr(RECORDS)


def test_what_only_looks_like_an_index_or_totals_is_kept(work):
    assert read(work, ",a\n0,x\n2,y\n") == [{"a": [b"x"], "index": [0]}, {"a": [b"y"], "index": [2]}]
    assert read(work, ",a\nfirst,x\n") == [{"a": [b"x"], "index": [b"first"]}]
    assert read(work, ",a\n0,x\n", types={"index": "int64"}) == [{"a": [b"x"], "index": [0]}]
    assert len(read(work, "word,n\nthe,90\nof,40\ntotal,7\n")) == 3
    assert len(read(work, CLEAN + "Total,1297.75,13499\n", exact=True)) == 3


def test_quotes_after_a_space_may_hold_delimiters_and_line_breaks(work):
    assert column(work, [' "Smith, J"', ' "two\nlines"', '"a, ""b"""'], ",") == [b"Smith, J", b"two\nlines", b'a, "b"']


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1", "-", "#DIV/0!", "?", "3"], {}, [1, None, None, None, 3]),
        (["a", "-"], {}, [b"a", b"-"]),
        (["12,5%", "50 %"], {}, [0.125, 0.5]),
        (["$12", "$1,234,567"], {}, [12, 1234567]),
        (["12.500", "0.5"], {}, [12.5, 0.5]),
        (["1.125", "2.375"], {}, [1.125, 2.375]),
        (["12.500", "999"], {"delimiter": ","}, [12.5, 999.0]),
        (["12.500", "999"], {"decimal": ","}, [12500, 999]),
        (["12.500", "999"], {"decimal": "."}, [12.5, 999.0]),
        (["1,250", "999"], {"decimal": "."}, [1250, 999]),
        (["1.10", "2"], {"decimal": ","}, [b"1.10", b"2"]),
        (["$12", "free"], {}, [b"$12", b"free"]),
        (["$12"], {"types": {"x": "bytes"}}, [b"$12"]),
        (["$12"], {"types": {"x": "float"}}, [12.0]),
    ],
)
def test_numbers(work, cells, options, values):
    assert repr(column(work, cells, **options)) == repr(values)


TIMES = {"types": {"x": "timestamp[s]"}}


@pytest.mark.parametrize(
    ("cells", "date_format", "last"),
    [
        (["2024/04/03"], None, (2024, 4, 3)),
        (["03.04.2024"], None, (2024, 4, 3)),
        (["3 Apr 2024", "3-APR-2024", "April 3, 2024 12:05 AM"], None, (2024, 4, 3, 0, 5)),
        (["25/03/2024", "03/04/2024 14:30:15"], None, (2024, 4, 3, 14, 30, 15)),
        (["3/25/2024", "3/4/2024 2:30 PM"], None, (2024, 3, 4, 14, 30)),
        (["2024-03-25 9:05+01:00"], None, (2024, 3, 25, 8, 5)),
        (["20240325"], None, (2024, 3, 25)),
        (["20240325143015"], None, (2024, 3, 25, 14, 30, 15)),
        (["2024-01-01", "03/04/2024"], "%m/%d/%Y", (2024, 3, 4)),
        (["Wed 03/04/24 14h30"], "%a %d/%m/%y %Hh%M", (2024, 4, 3, 14, 30)),
        (["45376.6041666667"], "excel", (2024, 3, 25, 14, 30)),
        (["45376"], "unix", (1970, 1, 1, 12, 36, 16)),
        (["20240325"], "unix", (1970, 8, 23, 6, 18, 45)),
    ],
)
def test_dates(work, cells, date_format, last):
    assert column(work, cells, date_format=date_format, **TIMES)[-1] == datetime(*last, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["999", "12.500"], {}, "line 3: in the column 'x', '12.500' could be read in two ways.*--decimal"),
        (["0.5", "", "2,5"], {}, "line 4: .*'2,5' and '0.5' need different decimal marks"),
        (["10.100.100.200"], {"delimiter": ","}, "line 2: .*--types x=bytes"),
        (['"100,200"', '"3,4"'], {"delimiter": ","}, "line 3: .*'3,4' could be read in two ways"),
        (["$5", "€5"], {}, "line 3: .*'€5' is not in the unit of"),
        (["5%", "7"], {}, "line 3: .*'7' is not in the unit of '5%'"),
        (["2024-01-01", "03/04/2024"], TIMES, "line 3: .*'03/04/2024' could have the day or the month.*--date-format"),
        (["25/03/2024", "03/25/2024"], TIMES, "line 3: .*'03/25/2024' has the month first"),
        (["45376"], TIMES, "line 2: .*'45376'.*--date-format excel"),
        (["31.02.2024"], TIMES, "'31.02.2024' is not a time"),
        (["20241345"], TIMES, "'20241345' is not a time"),
        (["3/25/2024"], TIMES | {"date_format": "%d/%m/%Y"}, "'3/25/2024' is not a time"),
        (["1"], TIMES | {"date_format": "DD/MM/YYYY"}, "needs one year and one month"),
        (["1"], {"date_format": "excel"}, "--date-format is for columns of times"),
    ],
)
def test_a_cell_in_doubt_is_named(work, cells, options, message):
    with pytest.raises(tfrtool.Error, match=message):
        column(work, cells, **options)


def test_a_header_above_longer_rows_is_not_taken_for_a_title(work):
    with pytest.raises(tfrtool.Error, match="not those up to line 1"):
        read(work, "a,b,c\nx,y,z,\nx,1,2,\nx,1,3,\n")


def test_a_word_among_numbers_is_named(work):
    with pytest.warns(tfrtool.DataWarning, match="line 3: 'x' has numbers, but is text because of 'about 2'"):
        column(work, ["1", "about 2"])


def test_a_first_row_of_data_is_not_taken_for_the_header(work):
    with pytest.raises(tfrtool.Error, match=r"line 1: .*'5\.1'.*--no-header"):
        read(work, "5.1,3.5,setosa\n4.9,3.0,setosa\n")
    with pytest.raises(tfrtool.Error, match=r"line 1: .*'2024-03-25'.*--no-header"):
        read(work, "2024-03-25,Al\n2024-03-26,Bo\n")
    assert read(work, "who,2024-03-25\nAl,1\n") == [{"2024-03-25": [1], "who": [b"Al"]}]
    assert read(work, "country,2020,2021\nPeru,1,2\n") == [{"2020": [1], "2021": [2], "country": [b"Peru"]}]
    assert read(work, "id,0.5\n1,2\n") == [{"0.5": [2], "id": [1]}]


def test_files_may_differ_in_letter_case_but_not_in_a_column_s_decimal_mark(work):
    paths = [work.put("a.csv", "id,x\n1,1.125\n"), work.put("b.csv", "X;ID\n2.5;2\n")]
    assert list(tfrtool.from_csv(paths)) == [{"id": [1], "x": [1.125]}, {"id": [2], "x": [2.5]}]
    work.put("b.csv", "x;id\n2,5;2\n")
    with pytest.raises(tfrtool.Error, match=r"b\.csv: line 2: .*different decimal marks"):
        list(tfrtool.from_csv(paths))


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(
    "records",
    [
        [{"a": "x", "n": 1}, {"a": "y", "n": 2}, {"a": "Total", "n": 3}],
        [{"1": 5, "a": "x", "v": "1.10"}],
        [{"a": "$5", "b": "12%", "c": "1", "d": 1.125, "e": "2,5"}, {"a": "6", "c": "?", "d": 12.375}],
        [{"a": "x", "b": ' "quoted"', "c": 'x, "y"'}],
    ],
)
def test_what_to_csv_writes_comes_back(work, records, delimiter):
    work.write("in", records)
    tfrtool.read(work / "in").to_csv(work / "out.csv", delimiter=delimiter)
    tfrtool.from_csv(work / "out.csv").write(work / "back")
    assert work.payloads("back") == work.payloads("in")
