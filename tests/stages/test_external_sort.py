from support import frame

from tfrtool.job import Job, Options
from tfrtool.kernel.values import Payload, Rows
from tfrtool.records.chunk import Chunk
from tfrtool.stages import external_sort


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
