"""Fuzz targets: functions that take arbitrary bytes, and fail if those bytes reveal a bug.

A target fails if the C++ kernel and the reference implementation disagree, or if the code under test raises anything
other than its usual errors for bad input.
"""

import math
import re
from contextlib import suppress
from itertools import cycle, islice

from message_types import MESSAGE_TYPES
from support import cases, example, field, frame, sequence

import tfrtool
from tfrtool.kernel import _native, reference
from tfrtool.kernel.values import BYTES, FLOAT, INT64, ArrayLayout, Column, ItemLayout, KernelError, Rows, ints
from tfrtool.protos.parsing import definitions_of

SEPARATOR = b"\xfe\xfd"
NAMES = ["a", "b", "c"]


def comparable(value):
    """Convert a kernel result to values that `==` can compare. Lists whose order is unspecified are sorted."""
    if isinstance(value, Rows):
        return list(value)
    if isinstance(value, memoryview) or type(value).__name__ == "Block":
        return bytes(value)
    if isinstance(value, dict):
        return [(key, comparable(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        items = list(map(comparable, value))
        is_unordered = isinstance(value, list) and value and (isinstance(value[0], str) or hasattr(value[0], "kind"))
        return sorted(items, key=repr) if is_unordered else items
    return repr(value) if isinstance(value, float) else value


def agree(name, *arguments):
    """Assert that the function `name` gives the same result in both kernels, or rejects the same record in both."""

    def outcome(kernel):
        try:
            return comparable(getattr(kernel, name)(*arguments))
        except KernelError as error:
            return "refused", error.row

    native_result, reference_result = outcome(_native), outcome(reference)
    assert native_result == reference_result, (name, native_result, reference_result)


def on_records(calls):
    """Make a fuzz target that compares the two kernels on the function calls that `calls` lists.

    The first byte of the target's input picks the message type and the options. The rest is split into payloads.
    """

    def target(data):
        choice, frames = int.from_bytes(data[:1]), Rows.of(map(frame, data[1:].split(SEPARATOR)))
        for name, *arguments in calls(choice // 6, frames):
            agree(name, frames, choice % 6, *arguments)

    return target


def framing(data):
    for flags in ((True, True), (True, False), (False, True)):
        agree("salvage", data, *flags)
        agree("scan", data, flags[0])
    agree("masked_crc", data)
    agree("find_flip", data[:40].ljust(4))


def rows(data):
    strings = Rows.of(data.split(SEPARATOR[:1]))
    for name in ("distinct", "fingerprint", "identify", "frame", "to_bytes"):
        agree(name, strings)
    agree("sort", [strings, strings])
    agree("gather", [strings], reference.sort([strings]))
    words = Rows(data[: len(data) // 8 * 8], 8)
    agree("scramble", words, len(data))
    agree("bucket", words.data, [3, 2**63])
    agree("partition", words.data, 5)
    agree("all_indexes", ints(list(data[:4])))
    agree("unframe", reference.frame(strings), b"\n")
    agree("csv_line", [text.decode(errors="ignore") for text in strings], b",", True)


def ngrams(data):
    texts, code_points = Rows.of(data.split(SEPARATOR)), reference.characters(Rows.of([data]))[::2].tolist()
    replacements = Rows.of([b"", b" ", b"A'", " é ".encode()][code % 4] for code in code_points)
    arguments = (texts, len(data) % 5 + 1, ints(code_points), replacements)
    agree("characters", texts)
    agree("word_ngrams", *arguments)
    agree("minhash", reference.word_ngrams(*arguments), len(data) % 128 + 1)


def images(data):
    """The first bytes choose the sizes and edges. All the bytes are both pixels and part of a JPEG file."""
    a, b, c, d, e, f, g, h, channels = data[:9].ljust(9, b"\1")
    rows = len(re.findall(rb"\xff[^\0]", data)) or 1
    frame = b"\xff\xc0\0\x11\x08" + (16 * rows % 65536).to_bytes(2) + b"\0\x50\3\1\x22\0\2\x11\1\3\x11\1"
    header = b"\xff\xd8\xff\xfe\0\3!" + frame + b"\xff\xdd\0\4\0\5\xff\xda\0\3\3"
    changed = header[: g % len(header)] + bytes([h]) + header[g % len(header) + 1 :]
    for file in (header + data, changed + data, header[:2] + data, header[: g % len(header)]):
        agree("jpeg_size", file)
        if size := reference.jpeg_size(file):
            top = size[1] * a // 256
            agree("cut_jpeg", file, top, c + 1, top + b + 1)
    height, width = a % 40 + 1, b % 40 + 1
    shape = height, width, channels % 4 + 1
    (left, right), (top, bottom) = sorted([c, d]), sorted([e, f])
    region = width * left / 256, height * top / 256, width * (right + 1) / 256, height * (bottom + 1) / 256
    pixels = bytes(islice(cycle(data or b"\xff"), math.prod(shape)))
    agree("resize", pixels, shape, region, (g % 24 + 1, h % 24 + 1), channels > 127)


def messages(data):
    payloads = Rows.of(data.split(SEPARATOR))
    for message_type in MESSAGE_TYPES:
        definitions = definitions_of(message_type.DESCRIPTOR)
        agree("check_messages", payloads, definitions)
        agree("split_messages", payloads, definitions[0])


def untrusted_offsets(data):
    """Give the C++ kernel arbitrary offsets, so that the sanitizers can catch any access outside a buffer.

    The results are not compared, because the reference implementation does not check offsets.
    """
    a, b, c, d = (ints(int.from_bytes([byte], signed=True) for byte in data[start::4]) for start in range(4))
    frames, unchecked = Rows.of([frame(b"")] * 3), Rows(data, b or ints([0]))
    column = Column("a", len(data) % 4, a, b, data, c, d if len(data) % 8 > 3 else None, data or None)
    calls = [
        ("encode", frames, 0, {}, True, [column], True),
        ("gather", [unchecked], a),
        ("sort", [unchecked]),
        ("partition", a, 5),
    ]
    calls += [
        ("stack", frames, 0, a, [], False, True),
        ("to_json", unchecked, 0, 0),
        ("rebase", a),
        ("origins", a, 0, 0),
        ("bucket", a, [3]),
    ]
    for name, *arguments in calls:
        with suppress(ValueError, KernelError):
            getattr(_native, name)(*arguments)


def fetching(data):
    """The input is the payload of a row of fields, and is also taken for frames, as it is and once it is framed."""
    whole, form, size = frame(data), len(data) % 5, len(data) // 8
    rows = Rows.of([whole, whole[:-1] + data[:1], whole[:8] + data[:4] + whole[12:], data])
    for last in range(4):
        agree("gather_frames", rows, ints([0, 0, last, 0]), form % 2)
    sizes = ints([8 * size, len(data) - size * [8, 1, 2, 2, 4][form]])
    for row in (whole, whole[:-1] + data[:1].ljust(1)):
        agree("gather_fields", [Rows(whole + row, len(whole))], ints([form, 0]), sizes, ints([0, 1, 0]))


def objects(data):
    frames = Rows.of(map(frame, data.split(SEPARATOR)))
    agree("from_dicts", reference.to_dicts(frames, 0), frames, 0)


RECORDS = [{"a": 1, "b": [0.5, 2.0], "c": "text"}, {"a": [-(2**63)], "b": [], "c": b"\xff"}, {}]


def expression(data):
    with suppress(tfrtool.Error):
        list(tfrtool.from_iterable(RECORDS).options(jobs=1).set("d", data.decode(errors="ignore")))


FIELDS = [("a", False, 0, False), ("b", False, 3, True), ("a", True, 1, False)]
LAYOUTS = [ItemLayout("a", "c"), ItemLayout("b", "b", 2, 0)]
ARRAYS = [
    ArrayLayout("a", INT64, 18, 8, -(2**63), 2**63 - 1, bytes(144)),
    ArrayLayout("b", FLOAT, 2, 4, -(2**63), 2**63 - 1, b"default!"),
    ArrayLayout("c", BYTES, 2, 4, 0, 4, b"default!"),
    ArrayLayout("a", INT64, 1, 2, -1, 300, b"no"),
    ArrayLayout("b", FLOAT, 1, 4, -(2**63), 2**63 - 1),
    ArrayLayout("c", BYTES, 1, 8, 0, 8, b"default!"),
    ArrayLayout("c", BYTES, 1, 2, 2, 2, b"no"),
]
TARGETS = {
    "framing": framing,
    "fetching": fetching,
    "classify": on_records(lambda n, frames: [("classify",), ("feature_stats",), ("feature_stats_and_decode",)]),
    "decode": on_records(lambda n, frames: [("decode", NAMES[: n % 4] or None), ("keys", "a", n % 2), ("to_dicts",)]),
    "arrays": on_records(
        lambda n, frames: [
            ("decode_arrays", ARRAYS[:3], []),
            ("decode_arrays", [ARRAYS[n % 7]], {*NAMES} - {ARRAYS[n % 7].name}),
        ]
    ),
    "json": on_records(lambda n, frames: [("to_json", n % 3)]),
    "csv": on_records(lambda n, frames: [("to_csv", FIELDS, b",", n % 2, n - 1)]),
    "encode": on_records(lambda n, frames: [("encode", {"a": NAMES[n % 3]}, n % 2, [], n % 5), ("canonical",)]),
    "stack": on_records(
        lambda n, frames: [
            ("stack", ints([0, len(frames)]), NAMES[: n % 2], n % 3, n % 5),
            ("unstack", n % 2, 99, n % 3),
        ]
    ),
    "explode": on_records(lambda n, frames: [("explode", NAMES[n % 2], LAYOUTS[: n % 3], n % 5, n % 7 * 99, True)]),
    "objects": objects,
    "rows": rows,
    "ngrams": ngrams,
    "images": images,
    "messages": messages,
    "offsets": untrusted_offsets,
    "expression": expression,
}


def seeds(target):
    """Return the inputs that the fuzzer starts from for a target."""
    if target is expression:
        texts = [
            "a + 1 > 2 and not has(b)",
            "str(sum(b)) + c[0]",
            "3 in [1, 2.5] or `c`.matches('t+')",
            "-a // 2 % 3 ** a",
        ]
        return [
            text.encode()
            for text in [*texts, "int(b[-1]) if len(c) else min(a, mean(b))", "'x' not in c", "abs(float(a))"]
        ]
    payloads = [
        example(a=[1, -1] * 9, b=[0.1, 1e9], c=["=é", b"\xff"]),
        sequence({"c": 1}, {"a": [[1], None], "b": ["x"]}),
    ]
    if target is TARGETS["arrays"]:
        payloads.append(example(a=[1, 200, 70_000] * 6))
    if target is ngrams:
        return ["It's ONE, two: été 中文 😀 and 3 more".encode() + SEPARATOR + b"\xed\xa0\x80 \xc0\x80 \xe4\xb8"]
    if target is images:
        return [b"".join(b"row\xff\0%d\xff%c" % (row, 0xD0 + row % 8) for row in range(11)) + b"last\xff\xd9"]
    if target is messages:
        packed, group = field(25, b"\x01\x96\x01") + field(22, bytes(8)) + field(34, b"\x01\x02"), b"\x53\x10\x07\x54"
        inner = field(209, b"text") + field(211, packed) + field(211, group) + field(50, field(1, b"key"))
        return [inner + SEPARATOR + field(11, inner) + packed + group]
    if target is framing:
        return [frame(payloads[0]) + frame(frame(b"")) + b"junk" + frame(b"a")]
    return [
        b"\0" + payload
        for payload in [SEPARATOR.join(payloads), *payloads, *(bytes.fromhex(c["hex"])[:200] for c in cases("wire"))]
    ]
