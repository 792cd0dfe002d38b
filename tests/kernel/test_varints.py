"""Long lists of integers take vector code, which must read what the portable code and protobuf read."""

import os
import random
import subprocess
import sys
from array import array

import pytest
from support import field, frame, varint

from tfrtool.kernel.values import INT64, ArrayLayout, KernelError, Payload, Rows


def packed(run):
    """A record whose feature "a" is a packed list with these bytes."""
    return frame(field(1, field(1, field(1, b"a") + field(2, field(3, field(1, run))))))


def random_list(rng):
    """Numbers of a few sizes, often followed by small ones, as tokens are by padding."""
    sizes = rng.choice([(7,), (7, 14), (7, 14, 21), (21, 28), (7,) * 30 + (14, 28, 35, 63)])
    numbers = [rng.choice([2**bits - 1, 2 ** (bits - 7), rng.getrandbits(bits)]) for bits in rng.choices(sizes, k=90)]
    if rng.random() < 0.2:
        numbers[rng.randrange(90)] = -rng.getrandbits(40)
    return numbers[: rng.randint(1, 90)] + [rng.randrange(2)] * rng.choice([0, rng.randrange(50)])


def test_lists_of_mixed_sizes_are_decoded(native):
    rng = random.Random(0)
    for _ in range(1500):
        numbers = random_list(rng)
        frames, expected = Rows.of([packed(b"".join(map(varint, numbers)))]), array("q", numbers).tobytes()
        layout = ArrayLayout("a", INT64, len(numbers), 8, -(2**63), 2**63 - 1)
        assert bytes(native.decode(frames, Payload.EXAMPLE, None)[0].values) == expected, numbers
        assert bytes(native.decode_arrays(frames, Payload.EXAMPLE, [layout], [])[0][0]) == expected, numbers


@pytest.mark.parametrize("length", [16, 31, 32, 33, 64, 75])
def test_an_odd_varint_is_noticed_at_any_position(native, length):
    for at in range(length + 1):
        before, after = b"\1" * at, b"\1" * (length - at)
        padded = Rows.of([packed(before + b"\x85\0" + after)])
        minimal = packed(before + b"\5" + after)
        assert list(native.canonical(padded, Payload.EXAMPLE)) == list(
            native.canonical(Rows.of([minimal]), Payload.EXAMPLE)
        )
        for malformed in (before + b"\x81" * 10 + b"\1" + after, before + after + b"\x81"):
            with pytest.raises(KernelError):
                native.decode(Rows.of([packed(malformed)]), Payload.EXAMPLE, None)


@pytest.mark.slow
def test_the_portable_code_passes_too(native):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "not portable"]
    result = subprocess.run(command, env=os.environ | {"TFRTOOL_VECTORS": "portable"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
