"""`len`, `in` and slices of a single text go by characters, and those of a list of texts by items."""

import pytest

import tfrtool

TEXTS = ["café kettle", "tea", "é"]


@pytest.fixture
def data(work, jobs):
    return tfrtool.read(work.write("in", [*({"text": text} for text in TEXTS), {"id": 0}]), jobs=jobs)


def results(data, expression):
    return [record.get("y") for record in data.set("y", expression)][:3]


@pytest.mark.parametrize(
    ("expression", "of_text", "of_list"),
    [
        ("len(text)", len, lambda text: 1),
        ("len(upper(text))", len, lambda text: 1),
        ('"kettle" in text', lambda text: "kettle" in text, lambda text: False),
        ('"t" not in text', lambda text: "t" not in text, lambda text: True),
        ("text[:4]", lambda text: text[:4].encode(), str.encode),
        ("text[::-1]", lambda text: text[::-1].encode(), str.encode),
    ],
)
def test_a_single_text_goes_by_characters_unless_its_values_are_asked_for(data, expression, of_text, of_list):
    assert results(data, expression) == [[of_text(text)] for text in TEXTS]
    assert results(data, expression.replace("text", "values(text)")) == [[of_list(text)] for text in TEXTS]


def test_an_index_gives_the_whole_text(data):
    assert results(data, "text[0]") == [[text.encode()] for text in TEXTS]
    assert results(data, 'len(text[1:] + "é")') == [[len(text)] for text in TEXTS]
    assert results(data, 'text in "green tea"') == [[0], [1], [0]]


def test_a_list_after_the_first_records_is_an_error(work, monkeypatch):
    monkeypatch.setattr("tfrtool.engine.lookahead.LOOKAHEAD_BYTES", 10)
    files = [work.write("a", [{"tags": "cat"}] * 5), work.write("b", [{"tags": ["a", "b"]}])]
    with pytest.raises(tfrtool.Error, match=r"taken for a single text.*values\(tags\)"):
        tfrtool.read(files).where("len(tags) > 1").count()


def test_verify_judges_by_all_the_files(work):
    work.write("a", [{"tags": "kettle"}])
    work.write("b", [{"tags": ["a", "b"]}])
    work.run("verify a b --assert", "len(tags) < 3")
    assert "false for 1 record" in work.run("verify a --assert", "len(tags) < 3", code=1).out


def test_binary_values_have_no_characters(work):
    with pytest.raises(tfrtool.Error, match=r"not UTF-8; x\[0\] stands for its bytes"):
        tfrtool.read(work.write("in", [{"x": b"\x89PNG"}])).where("len(x) > 1").count()


def test_a_list_in_any_record_settles_the_meaning(work, jobs):
    data = tfrtool.read(work.write("in", [*[{"tags": "a"}] * 5, {"tags": ["a", "b"]}]), jobs=jobs)
    assert data.where("len(tags) > 1").count() == 1
    assert data.set("t", "lower(tags)").where("len(t) > 1").count() == 1
    assert [record["n"] for record in data.take(1).set("n", "len(tags)")] == [[1]]


def test_a_slice_of_bytes_may_not_spoil_a_text(data):
    with pytest.raises(tfrtool.Error, match="cuts through a character") as caught:
        results(data, "text[0][:4]")
    assert results(data, str(caught.value).partition("write ")[2]) == [[text[:4].encode()] for text in TEXTS]
    assert results(data, "text[0][:2]") == [[b"ca"], [b"te"], ["é".encode()]]
    assert data.where('text[0][:4] == "tea"').count() == 1


def test_binary_values_can_be_cut_anywhere(work, jobs):
    data = tfrtool.read(work.write("in", [{"x": "é"}, {"x": b"\x89PNG"}]), jobs=jobs)
    assert results(data, "x[0][:1]") == [[b"\xc3"], [b"\x89"]]


def test_join_takes_a_separator(data):
    assert results(data, 'join(split(text)[::-1], "-")') == [["kettle-café".encode()], [b"tea"], ["é".encode()]]
