"""The C++ kernel and the reference implementation give the same results, and reject the same records."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from message_types import MESSAGE_TYPES, encoded
from support import cases, example, field, frame, sequence

from tfrtool.kernel import reference
from tfrtool.kernel.values import FLOAT, INT64, Cell, Column, ItemLayout, Payload, Rows, ints

names = st.sampled_from(["a", "b", "c", "", "é/x", 'q"\n', "context"])
texts = st.one_of(st.binary(max_size=20), st.text(max_size=20).map(str.encode), st.sampled_from([b"=1", b"-2", b"'@,"]))
values = st.one_of(
    st.sampled_from([None, int, float, bytes]),
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4),
    st.lists(st.floats(width=32), min_size=1, max_size=4),
    st.lists(texts, min_size=1, max_size=3),
)
features = st.dictionaries(names, values, max_size=4)
valid = features.map(example) | st.builds(
    sequence, features, st.dictionaries(names, st.lists(values, max_size=3), max_size=2)
)


@st.composite
def mutated(draw, source):
    data = bytearray(draw(source))
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.sampled_from([0, 1, 1, 1, 20]))] = draw(st.binary(max_size=1))
    return bytes(data)


unusual = st.one_of(mutated(valid), st.builds(bytes.__add__, valid, valid), valid.map(lambda p: p + field(7, b"x")))
frames = (st.lists(valid, max_size=5) | st.lists(valid | unusual, max_size=4)).map(lambda p: Rows.of(map(frame, p)))
payloads = st.sampled_from([Payload.LIKELY_EXAMPLE] * 4 + list(Payload))
some_rows = st.lists(st.binary(max_size=12) | st.sampled_from([b"", b"\0", b"a" * 9]), max_size=30).map(Rows.of)


@pytest.fixture(scope="module")
def agree(native):
    from fuzz_targets import agree

    return agree


def test_both_kernels_have_the_same_functions(native):
    assert {name for name in vars(native) if name[0] != "_"} == set(reference.__all__)


@given(mutated(st.lists(st.binary(max_size=30)).map(lambda p: b"".join(map(frame, p)))), st.booleans(), st.booleans())
def test_on_finding_frames(agree, data, verify, final):
    agree("scan", data, verify)
    agree("find_flip", data[:12].ljust(4))
    agree("salvage", data, verify, final)


@given(frames, payloads, st.none() | st.lists(names), names, st.booleans())
def test_on_decoding(agree, frames, payload, wanted, name, descending):
    from fuzz_targets import ARRAYS

    agree("classify", frames, payload)
    agree("feature_stats", frames, payload)
    agree("feature_stats_and_decode", frames, payload)
    agree("decode", frames, payload, wanted)
    for one in frames:
        agree("decode_frame", one, payload, [(wanted, kind) for wanted in ("a", "b", name) for kind in range(4)])
    for layout in ARRAYS:
        agree("decode_arrays", frames, payload, [layout._replace(name=name)], {"a", "b"} - {name})
    agree("keys", frames, payload, name, descending)
    agree("to_dicts", frames, payload)


@pytest.mark.parametrize("name_size", [0, 2, 3, 6, 7, 10, 14, 15, 23, 40])
def test_on_entries_that_nearly_repeat_an_earlier_one(agree, name_size):
    name = "n" * name_size
    for value in (300, 1.5, b"xy"):
        usual = example({name: value})
        changed = [
            usual[:at] + bytes([usual[at] ^ bit]) + usual[at + 1 :] for at in range(len(usual)) for bit in (1, 128)
        ]
        payloads = [payload for other in changed for payload in (usual, other)]
        payloads += [usual + example({name: [value] * count}) for count in (1, 2, 40)]
        frames = Rows.of(map(frame, payloads))
        agree("classify", frames, Payload.LIKELY_EXAMPLE)
        agree("to_json", frames, Payload.LIKELY_EXAMPLE, 0)
        agree("keys", Rows.of(map(frame, payloads[-3:])), Payload.LIKELY_EXAMPLE, name, False)


constants = st.sampled_from([0, 1, 2**24 + 1, 0.1, b"", b"a"])
single_values = constants | st.sampled_from([None, int, -1, float("nan"), float(2**24), b"\xff", [1, 1]])
records = st.dictionaries(st.sampled_from("ab"), single_values).map(example)


@given(
    frames | st.lists(records.map(frame), max_size=3).map(Rows.of),
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 15), constants, st.booleans()), min_size=1, max_size=2),
)
def test_on_comparing(agree, frames, comparisons):
    agree("compare", frames, Payload.LIKELY_EXAMPLE, comparisons)


@given(frames, payloads, st.integers(0, 2))
def test_on_json(agree, frames, payload, style):
    agree("to_json", frames, payload, style)


@given(frames, st.lists(st.tuples(names, st.booleans(), st.sampled_from([0, 1, 4]), st.booleans())), st.booleans())
def test_on_csv(agree, frames, fields, guard):
    agree("to_csv", frames, Payload.LIKELY_EXAMPLE, fields, b",", guard, 5 if guard else -1)
    agree("csv_line", [name for name, *_ in fields], b";", guard)


@given(frames, payloads, st.dictionaries(names, st.none() | names), st.booleans(), st.booleans())
def test_on_encoding(agree, frames, payload, renames, keep_rest, lossy):
    columns = [Column("new", 3, ints([0]), ints([0, 2]), ints([-1, 300]))] if frames else []
    agree("encode", frames, payload, renames, keep_rest, columns, lossy)
    agree("canonical", frames, payload)


@given(frames)
def test_on_encoding_what_was_decoded(agree, frames):
    if Payload.RAW not in reference.classify(frames, Payload.LIKELY_EXAMPLE)[0]:
        columns = reference.decode(frames, Payload.LIKELY_EXAMPLE, None)
        agree("encode", frames, Payload.LIKELY_EXAMPLE, {}, False, columns, True)


@given(frames, payloads, st.integers(1, 3), st.lists(names), st.booleans(), st.booleans())
def test_on_stacking_and_unstacking(agree, frames, payload, size, context, flat, lossy):
    agree("stack", frames, payload, ints([*range(0, len(frames), size), len(frames)]), context, flat, lossy)
    agree("unstack", frames, payload, size - 1, 60 * len(context), lossy)


@given(frames, payloads, names | st.just("é"), st.integers(0, 2), st.sampled_from([0, 60, 9999]), st.booleans())
def test_on_exploding(agree, frames, payload, name, first_item, byte_limit, lossy):
    agree("explode", frames, payload, name, [], first_item, byte_limit, lossy)
    agree("explode", frames, payload, name, [ItemLayout("a", "b", 2)], first_item, byte_limit, lossy)


@given(st.lists(st.lists(st.integers(0, 2), max_size=3), max_size=3), st.sampled_from([300, 0.5, b"x"]), st.data())
def test_on_exploding_lists_of_lists(agree, lengths, value, data):
    inner = [length for row in lengths for length in row]
    parts = {"a/0": list(map(len, lengths)), "a/1": inner, "a/values": [value] * 2 * sum(inner)}
    changed = parts | data.draw(st.dictionaries(st.sampled_from([*parts, "a/other"]), values, max_size=1))
    layouts = [ItemLayout("a/0", None), ItemLayout("a/1", "a/0", 1, 0), ItemLayout("a/values", "a/values", 2, 1)]
    frames = Rows.of([frame(example(parts)), frame(example(changed))])
    agree("explode", frames, Payload.LIKELY_EXAMPLE, "a", layouts, 1, 9999, False)


leaves = st.one_of(
    st.integers(-(2**64), 2**64),
    st.floats(),
    st.text(max_size=3),
    st.binary(max_size=3),
    st.booleans(),
    st.none(),
    st.sampled_from([np.float32(0.1), np.zeros(0), np.arange(4).reshape(2, 2), np.array(["x"]), bytearray(b"a"), {1}]),
    st.sampled_from([np.ma.masked, np.ma.array([1, 2], mask=[0, 1]), np.ma.array([[1.5]], mask=True)]),
)
sections = st.dictionaries(
    names, st.recursive(leaves, lambda inner: st.lists(inner, max_size=3), max_leaves=4), max_size=2
)


@given(sections | st.dictionaries(st.sampled_from(["context", "feature_lists"]), sections) | leaves, valid)
def test_on_python_objects(agree, item, hint):
    agree("from_dicts", [item], Rows.of([frame(hint)]), Payload.LIKELY_EXAMPLE)
    kinds = {("a", False): FLOAT, ("b", True): INT64}
    agree("from_dicts", [item], Rows.of([frame(hint)]), Payload.LIKELY_EXAMPLE, kinds, {})


def test_on_words_for_floats_and_exact_numbers(agree):
    records = [{"a": word, "b": -1, "c": 123456792.0} for word in ("NaN", "-Infinity", "Infinity", "1.5")]
    records.append({"a": ["NaN", "2"], "b": [-2, 3], "c": [-0.0, 9.9999991e15, 1.1e-4]})
    frames = Rows.of(frame(example(record)) for record in records)
    for exact in ([], ["a", "b", "c"]):
        agree("to_json", frames, Payload.EXAMPLE, 0, exact)
    for cell, width in product(Cell, (0, 3)):
        agree("to_csv", frames, Payload.EXAMPLE, [(name, False, width, cell) for name in "abc"], b",", True, -1)


@given(st.lists(st.floats() | st.floats(width=32).map(lambda number: float(str(np.float32(number)))), max_size=4))
def test_on_float32_losses(agree, numbers):
    agree("first_float32_loss", np.array(numbers, np.float64))


def test_on_what_bytes_hold(agree):
    starts = [b"text%c" % byte for byte in range(256)] + [b"x%c" % byte for byte in range(256)] + [b"\x1f\x8b\x08"]
    for value in (start + rest for start in starts for rest in (b"", b"\0" * 5, b"\0" * 6, b"a" * 70)):
        agree("feature_stats", Rows.of([frame(example(a=value))]), Payload.LIKELY_EXAMPLE)


@given(st.lists(st.sampled_from([None, 0, 1]), max_size=20), st.sampled_from([0, 4, 8]))
def test_on_spreading(agree, lengths, width):
    rows = [row for row, length in enumerate(lengths) if length is not None]
    offsets = np.cumsum([0, *(lengths[row] for row in rows)])
    items = bytes(range(1, width * offsets[-1] + 1)) if width else ints(range(0, 3 * offsets[-1] + 1, 3))
    agree("spread", ints(rows), offsets, items, width, len(lengths))


@given(st.lists(some_rows, min_size=1, max_size=3), st.integers(0, 2**64 - 1))
def test_on_rows(agree, parts, salt):
    for name, *arguments in [("distinct",), ("fingerprint",), ("identify",), ("frame",), ("to_bytes",)]:
        agree(name, parts[0], *arguments)
    agree("scramble", reference.fingerprint(parts[0]), salt)
    agree("sort", parts)
    agree("longest_row", parts[0])
    agree("count_rows", parts, [])
    agree("count_rows", parts, [ints(range(start, start + sum(map(len, parts)))) for start in (0, -5)])
    agree("gather", parts, reference.sort(parts))
    agree("all_indexes", ints(map(len, parts)))
    agree("origins", parts[0].offsets, salt >> 2, 7)
    agree("bucket", reference.scramble(parts[0], salt).data, sorted([salt, 2**63]))
    agree("partition", reference.distinct(parts[0])[0], 3)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4))), st.integers(0, 3), st.integers(1, 4))
def test_on_first_fit(agree, pairs, open_rows, max_open):
    flat = [length for pair in pairs for length in pair]
    agree("first_fit", ints(flat[2 * open_rows :]), ints([9, 4]), ints(flat[: 2 * open_rows]), max_open)


@given(st.lists(st.tuples(st.lists(st.integers(0, 4), max_size=8), st.sampled_from([1, 17, 2**40]), st.booleans())))
def test_on_counting_in_lists(agree, records):
    codes = ints(code for part, _, _ in records for code in part)
    held = ints(len(part) for part, _, _ in records)
    lengths = ints(len(part) + elsewhere for part, elsewhere, _ in records)
    agree("count_in_lists", codes, 5, held, lengths, bytes(begins for _, _, begins in records))


near_utf8 = st.sampled_from([b"\xc1\xbf", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe4\xb8", b"\x80"])


@given(st.lists(texts | near_utf8 | st.sampled_from([b" ", b"'", b"a B c d e f", b"\xfe\xfd"])).map(b"".join))
def test_on_ngrams(native, data):
    from fuzz_targets import ngrams

    ngrams(data)


@given(st.binary(min_size=9, max_size=60), st.sampled_from([b"", b"\xff", b"\xff\xd9", b"\xff\xd0a\xff\0\xff\xd9"]))
def test_on_images(native, data, end):
    from fuzz_targets import images

    images(data + end)


@given(mutated(st.builds(encoded, st.randoms(use_true_random=True), st.just(MESSAGE_TYPES[0].DESCRIPTOR))))
def test_on_other_messages(native, payload):
    from fuzz_targets import SEPARATOR, messages

    messages(payload + SEPARATOR + payload[: len(payload) // 2] + SEPARATOR + payload)
    messages(payload + SEPARATOR + payload * 2)


def test_on_sorting_many_rows(agree):
    rng = np.random.default_rng(0)
    for width, top in ((8, 256), (8, 2), (11, 3), (3, 256)):
        agree("sort", [Rows(rng.integers(0, top, 20_000 * width, np.uint8), width) for _ in range(2)])


def test_on_the_fuzzers_seeds_and_what_it_found(native):
    import fuzz_targets

    for name, target in fuzz_targets.TARGETS.items():
        for data in [*fuzz_targets.seeds(target), *map(bytes.fromhex, cases("fuzzed").get(name, ()))]:
            target(data)
