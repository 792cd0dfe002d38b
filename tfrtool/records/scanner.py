"""Cuts an input into chunks and damage. To stop, to report or to go on is up to whoever iterates."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing

from tfrtool import kernel
from tfrtool.errors import Location
from tfrtool.job import CHUNK_BYTES, Job
from tfrtool.job.threads import stop_if_abandoned
from tfrtool.kernel.values import BAD, GOOD, HEADER, LOST, MAX_RECORD, OVERHEAD, Payload, Rows, Trait
from tfrtool.records import damage
from tfrtool.records.chunk import RECORD_BITS, Chunk, ContiguousOrigin
from tfrtool.records.damage import Damage
from tfrtool.records.diagnosis import Evidence, flipped_bit
from tfrtool.records.inflate import Segment, claimed_length, segments
from tfrtool.records.inputs import Input
from tfrtool.records.parallel_scan import can_divide, sound_blocks
from tfrtool.records.reader import Reader

SAMPLE_BYTES, SAMPLE_RECORDS = 1 << 17, 100


def likely_payload(frames: Rows) -> Payload:
    """What a file holds, by its first records."""
    count = min(max(1, frames.fitting(SAMPLE_BYTES)), SAMPLE_RECORDS)
    types, traits = kernel.classify(frames.slice(0, count), Payload.LIKELY_EXAMPLE)
    doubts = Trait.UNKNOWN | Trait.ODD_NAME
    sure = [t for t, bits in zip(types, traits, strict=True) if bits & (Trait.KINDS | doubts) == Trait.KINDS]
    if Payload.RAW in types and not sure:
        return Payload.LIKELY_RAW
    return Payload.LIKELY_SEQUENCE if Payload.SEQUENCE in (sure or types) else Payload.LIKELY_EXAMPLE


def scan(
    item: Input, number: int, job: Job, payload: Payload | None = None, part: tuple[int, int, int | None] | None = None
) -> Generator[Chunk | Damage]:
    """`number` is the input's among the job's paths. Each damaged range counts as one record.

    A `part` of an uncompressed file is its first record's number, its offset, and the offset that it ends at.
    """
    with closing(Reader(item, job.options.reporter.advance, is_ahead=not part)) as reader:
        scanner = _Scanner(item, number, job, payload)
        if part:
            scanner.record, scanner.offset, reader.end = part
            reader.input.bytes_read = scanner.offset  # What comes before is no progress.
            reader.seek(scanner.offset)
        for segment in [Segment(reader, "none")] if part else segments(reader):
            with closing(segment):
                if reader.seekable and job.has_spare_cores:
                    segment.inflate_ahead()
                yield from scanner.read(segment)


class _Scanner:
    def __init__(self, item: Input, number: int, job: Job, payload: Payload | None) -> None:
        self.input, self.number, self.job, self.payload = item, number, job, payload
        self.record = self.offset = 0  # Of the next byte to judge.
        self.searching: Damage | None = None  # Damage whose end has not been found yet.
        self.stalled = False
        self.divide_at = 3 * job.chunk_bytes  # A job that needs only the start of a file reads no more.
        self.mended: set[int] = set()  # Offsets of frames with a bit flipped back, which may still prove bad.

    def read(self, segment: Segment) -> Iterator[Chunk | Damage]:
        window, final, told = memoryview(b""), False, False
        while not final:
            stop_if_abandoned()
            if self.offset >= self.divide_at and segment.compression == "none" and not self.searching:
                window = yield from self._divided(segment.reader, window)
            window, final = self._refill(segment, window)
            if not self.searching:
                offsets = kernel.scan(window, self.job.options.verify)
                yield from self._chunks(window, offsets)
                window = window[offsets[-1] :]
                if not window or (not final and len(window) < _wanted(window)):
                    continue
            ranges = self._salvage(window, final)
            for verdict, start, end in ranges:
                if verdict == GOOD:
                    yield from self._chunks(window[start:end], kernel.scan(window[start:end], False))
                    continue
                found = self.searching if verdict == LOST else None
                if not found:
                    evidence = Evidence(
                        window[start:], end - start, final, self.input.path, not self.offset, segment.compression
                    )
                    found = damage.of_frames(self._location(), evidence)
                    if segment.fault and found.cause in ("cut", "unknown"):  # The stream may say more.
                        deeper = damage.of_stream(self._location(), segment.fault, segment.compression)
                        if found.cause == "cut" or deeper.cause in ("zero-filled", "newline-conversion"):
                            found, told = deeper, True
                    yield found
                    if found.cause == "mixed-compression" and segment.compression == "none":
                        return segment.hand_back(window[start:])
                    self.record += 1
                found.size += end - start
                self.offset += end - start
                self.searching = None if verdict == BAD else found
            window = window[ranges[-1][2] if ranges else 0 :]
        if segment.fault and not told:
            yield damage.of_stream(self._location(), segment.fault, segment.compression)
        self.searching = None
        return None

    def _divided(self, reader: Reader, rest: memoryview) -> Generator[Chunk, None, memoryview]:
        """Go on with all cores for as long as that works. Returns what is left of `rest`, which was read last."""
        if can_divide(reader, self.job) and not self.job.options.fix_bits:
            with closing(sound_blocks(reader, reader.position - len(rest), self.job)) as blocks:
                for block in blocks:
                    yield from self._chunks(*block)
            rest = rest[:0]
        self.divide_at = 2 * self.offset  # Each try may waste some blocks, so tries get rarer.
        return rest

    def _salvage(self, window: memoryview, final: bool) -> list[tuple[int, int, int]]:
        ranges, known = kernel.salvage(window, self.job.options.verify, final), len(self.mended)
        for verdict, start, end in ranges if self.job.options.fix_bits else ():
            if verdict != GOOD:
                self._mend(window[:end], start)
        return ranges if len(self.mended) == known else kernel.salvage(window, self.job.options.verify, final)

    def _mend(self, window: memoryview, at: int) -> None:
        """Flip back single bits, in place, from frame to frame for as long as their headers lead on."""
        while at < len(window):
            if (bit := flipped_bit(window[at:])) is not None:
                window[at + bit // 8] ^= 1 << bit % 8
                self.mended.add(self.offset + at)
            elif (length := claimed_length(window[at:])) is not None:
                at += length + OVERHEAD
            else:
                return

    def _refill(self, segment: Segment, rest: memoryview) -> tuple[memoryview, bool]:
        """A new window that starts with `rest`, and whether it reaches the end.

        It at most doubles, so a length field alone never makes us allocate.
        """
        wanted = _wanted(rest)
        # Many files may wait their turn with their first chunks read, so those are never large.
        step = max(min(self.job.chunk_bytes, max(CHUNK_BYTES, self.offset)), SAMPLE_BYTES)
        extra = len(rest) if self.searching else min(wanted + HEADER - len(rest), len(rest))
        window = kernel.allocate(len(rest) + max(step, extra))
        window[: len(rest)] = rest
        filled, self.stalled = len(rest), False
        while filled < len(window) and not self.stalled:
            if not (count := segment.readinto(window[filled:])):
                if filled < len(window) // 2:  # A small file should not hold on to a large block.
                    window = memoryview(bytearray(window[:filled]))
                return window[:filled], True
            filled += count
            self.stalled = filled >= wanted and not self.searching and segment.is_stalled()
        return window[:filled], False

    def _chunks(self, window: memoryview, offsets: memoryview) -> Iterator[Chunk]:
        if len(offsets) == 1:
            return
        frames = Rows(window, offsets)
        if self.payload is None:
            self.payload = likely_payload(frames)
        if self.mended:
            sound = self.mended.intersection(self.offset + at for at in offsets[:-1])
            self.input.corrected += len(sound)
            self.mended -= sound
        run = ContiguousOrigin(self.number << RECORD_BITS | self.record, self.offset)
        self.record, self.offset, self.searching = self.record + len(frames), self.offset + frames.size, None
        chunk = Chunk(frames, run, self.job.paths, self.payload, stalled=self.stalled)
        yield from chunk.pieces(2 * self.job.chunk_bytes)

    def _location(self) -> Location:
        return Location(self.input.path, self.record, self.offset)


def _wanted(rest: memoryview) -> int:
    """How many bytes it takes to judge the frame that `rest` starts with."""
    length = claimed_length(rest)
    return HEADER if length is None or length > MAX_RECORD else length + OVERHEAD
