"""Work on several threads that comes back in order, with a cap on what is in flight."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")


def in_order(
    submit: Callable[[T], Future[R]], items: Iterable[T], cap: int, must_drain: Callable[[T], bool] | None = None
) -> Generator[R]:
    """Results in the order of the items. An error among the items waits its turn too.

    After an `must_drain` item, all results are given before another item is asked for.
    """
    pending: deque[Future[R]] = deque()
    source = iter(items)
    try:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception:
                while pending:
                    yield pending.popleft().result()
                raise
            pending.append(submit(item))
            keep = 0 if must_drain and must_drain(item) else cap - 1
            while pending and (len(pending) > keep or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


class Threads:
    """A job's pool. With a count of 1, everything runs on the calling thread."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.cap = min(count + 2 + count // 2, 96)
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()

    def submit(self, work: Callable[..., R], *arguments: Any) -> Future[R]:
        with self._lock:
            if self._pool is None:
                from concurrent.futures import ThreadPoolExecutor

                self._pool = ThreadPoolExecutor(self.count)
            return self._pool.submit(work, *arguments)

    def map(
        self, work: Callable[[T], R], items: Iterable[T], must_drain: Callable[[T], bool] | None = None
    ) -> Generator[R]:
        source = iter(items)
        for item in source:  # The first is done here, so that a small job starts no thread.
            yield work(item)
            if self.count > 1:
                yield from in_order(lambda item: self.submit(work, item), source, self.cap, must_drain)

    def ahead(self, items: Generator[T]) -> closing[Generator[T] | PrefetchIterator[T]]:
        """A context for the items, in which the next is made while this one is used."""
        return closing(items if self.count == 1 else PrefetchIterator(items, 1))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


class Backlog:
    """`Threads.map` for a caller that pushes: each result goes to its own callback, in order."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._pending: deque[tuple[Future[Any], Callable[[Any], object]]] = deque()

    def add(self, work: Callable[[], R], then: Callable[[R], object]) -> None:
        if self._threads.count == 1:
            then(work())
        else:
            self._pending.append((self._threads.submit(work), then))
            self.finish(keep=self._threads.cap)

    def finish(self, keep: int = 0) -> None:
        while len(self._pending) > keep:
            future, then = self._pending.popleft()
            then(future.result())


class _Abandoned(BaseException):
    pass


_this_thread = threading.local()


def stop_if_abandoned() -> None:
    """For a generator that can work for long without an item: it ends here once its `PrefetchIterator` is closed."""
    if (ahead := getattr(_this_thread, "ahead", None)) and ahead.is_closed:
        raise _Abandoned


class PrefetchIterator(Generic[T]):
    """Runs a generator on a thread of its own, from now on, up to `depth` items ahead of its reader."""

    def __init__(self, items: Generator[T], depth: int) -> None:
        self._ready: deque[T] = deque()
        self._changed = threading.Condition()
        self._done = self.is_closed = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._produce, args=(items, depth), daemon=True)
        self._thread.start()

    def _produce(self, items: Generator[T], depth: int) -> None:
        _this_thread.ahead = self
        try:
            with closing(items):
                for item in items:
                    with self._changed:
                        self._ready.append(item)
                        self._changed.notify()
                        self._changed.wait_for(lambda: self.is_closed or len(self._ready) < depth)
                    if self.is_closed:
                        break
        except BaseException as error:
            self._error = error
        with self._changed:
            self._done = True
            self._changed.notify()

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._ready or self._done)
                if not self._ready:
                    break
                item = self._ready.popleft()
                self._changed.notify()
            yield item
        if self._error:
            raise self._error

    def close(self, wait: float | None = None) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify()
        self._thread.join(wait)
