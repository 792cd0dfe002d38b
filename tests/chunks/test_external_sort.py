import random
import tempfile

import pytest
from support import frame

from tfrtool.chunks import external_sort
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.chunks.spool import Spool
from tfrtool.job import Job, Options
from tfrtool.kernel.values import Payload, Rows


def test_huge_records_are_copied_out_one_at_a_time(monkeypatch):
    monkeypatch.setattr(external_sort, "HUGE", 1 << 21)
    frames = [frame(bytes([number]) * (3 << 20)) for number in range(6)]
    chunks = [Chunk(Rows.of([data]), None, [], Payload.RAW, keys=Rows(data[12:13], 1)) for data in reversed(frames)]
    with Job(Options(jobs=8)) as job:
        submit, started = job.threads.submit, []
        monkeypatch.setattr(job.threads, "submit", lambda *work: started.append(1) or submit(*work))
        for done, chunk in enumerate(external_sort.ordered(chunks, job, 10**9)):
            assert (chunk.frames[0] == frames[done], len(started)) == (True, done)
    assert done == 5


@pytest.mark.parametrize("jobs", [1, 4])
@pytest.mark.parametrize(
    ("memory", "least_written", "most_written"),
    [(10**8, 0, 0), (2_700_000, 0.1, 0.8), (600_000, 0.8, 1), (50_000, 2, 9)],
    ids=["in memory", "partly spilled", "spilled", "merged in several passes"],
)
@pytest.mark.slow_after(3)
def test_the_order_is_stable_however_much_is_spilled(monkeypatch, jobs, memory, least_written, most_written):
    monkeypatch.setattr(external_sort, "_LEAST_TASK_BYTES", 0)
    draw = random.Random(1)
    rows = [b"same start %03d" % draw.randrange(300) + number.to_bytes(986, "little") for number in range(3000)]
    batches = [rows[start : start + 20] for start in range(0, len(rows), 20)]
    chunks = [Chunk(Rows.of(b), None, [], Payload.RAW, keys=Rows.of(row[:14] for row in b)) for b in batches]
    add, written = Spool.add, []
    monkeypatch.setattr(Spool, "add", lambda spool, chunk: written.append(len(chunk)) or add(spool, chunk))
    with Job(Options(jobs=jobs)) as job:
        found = [row for chunk in external_sort.ordered(chunks, job, memory) for row in chunk.frames]
    assert found == sorted(rows, key=lambda row: row[:14])
    assert least_written <= sum(written) / len(rows) <= most_written


@pytest.mark.parametrize("memory", [10**8, 20_000])
def test_keyed_rows_keep_their_values_and_origins(memory):
    draw = random.Random(2)
    rows = [(b"%d" % draw.randrange(50), draw.randbytes(draw.randrange(9)), draw.randbytes(24)) for _ in range(2000)]
    batches = [KeyedRows(*map(Rows.of, zip(*rows[at : at + 40], strict=True))) for at in range(0, len(rows), 40)]
    with Job(Options(jobs=2)) as job:
        ordered = list(external_sort.ordered(batches, job, memory))
    found = [row for batch in ordered for row in zip(batch.keys, batch.values, batch.origins, strict=True)]
    assert found == sorted(rows, key=lambda row: row[0])


def test_temporary_files_are_freed_while_the_merge_goes_on(monkeypatch):
    monkeypatch.setattr(external_sort, "_LEAST_TASK_BYTES", 0)
    rows = [random.Random(number).randbytes(1000) for number in range(2000)]
    batches = [Rows.of(rows[start : start + 20]) for start in range(0, len(rows), 20)]
    chunks = [Chunk(batch, None, [], Payload.RAW, keys=Rows.of(row[:8] for row in batch)) for batch in batches]
    make, files = tempfile.TemporaryFile, []
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **where: files.append(make(**where)) or files[-1])
    with Job(Options(jobs=1)) as job:
        still_open = [sum(not file.closed for file in files) for _ in external_sort.ordered(chunks, job, 10**6)]
    assert still_open[0] > still_open[len(still_open) * 2 // 3] > still_open[-1] == 0
