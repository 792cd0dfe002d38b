"""Runs work on several threads and returns the results in input order, with a limit on how much is pending."""

from __future__ import annotations

import sys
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
    """Submit each item and yield the results in the items' order, with at most `cap` of them pending.

    If iterating over `items` raises an error, the results of the earlier items are yielded first. After an item for
    which `must_drain` is true, all pending results are yielded before the next item is read.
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
            del item  # It may be huge, so it must not stay alive while the next one is read.
            while pending and (len(pending) > keep or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


class Threads:
    """A job's thread pool, started on first use. With a `count` of 1, `map` and `ahead` use only the calling thread."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.cap = min(count + 2 + count // 2, 96)  # The most tasks that one caller may have pending.
        self._pool: ThreadPoolExecutor | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()

    def submit(self, work: Callable[..., R], *arguments: Any) -> Future[R]:
        with self._lock:
            if self._pool is None:
                from concurrent.futures import ThreadPoolExecutor

                self._pool = ThreadPoolExecutor(self.count, initializer=_start_pool_thread, initargs=(self._closed,))
            return self._pool.submit(work, *arguments)

    def map(
        self, work: Callable[[T], R], items: Iterable[T], must_drain: Callable[[T], bool] | None = None
    ) -> Generator[R]:
        """Apply `work` to the items in parallel, and yield the results in order. See `in_order` for `must_drain`."""
        source = iter(items)
        for item in source:  # The first item runs on the calling thread, so a small job starts no threads.
            yield work(item)
            del item  # Otherwise the first item would stay in memory until the last is done.
            if self.count > 1:
                yield from in_order(lambda item: self.submit(work, item), source, self.cap, must_drain)

    def ahead(self, items: Generator[T]) -> closing[Generator[T] | PrefetchIterator[T]]:
        """Return a context manager that gives the items, producing the next one in the background while one is used."""
        return closing(items if self.count == 1 else PrefetchIterator(items, 1))

    def close(self) -> None:
        """Cancel the waiting tasks, and wait for the running ones to end or to call `stop_if_abandoned`."""
        if self._pool and not sys.is_finalizing():  # By then its threads have ended, and its module may be gone.
            self._closed.set()
            self._pool.shutdown(cancel_futures=True)


class Backlog:
    """Runs tasks on the thread pool, and passes each result to a callback in the order that the tasks were added.

    It does the job of `Threads.map` for a caller that has its tasks one at a time. Callbacks run on the caller's
    thread, inside `add` or `finish`.
    """

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._pending: deque[tuple[Future[Any], Callable[[Any], object]]] = deque()

    def add(self, work: Callable[[], R], then: Callable[[R], object]) -> None:
        if self._threads.count == 1 or not threading.main_thread().is_alive():  # At exit, a pool takes no more work.
            self.finish()
            then(work())
        else:
            self._pending.append((self._threads.submit(work), then))
            self.finish(keep=self._threads.cap)

    def finish(self, keep: int = 0) -> None:
        """Wait for the oldest tasks and run their callbacks, until at most `keep` tasks are pending."""
        while len(self._pending) > keep:
            future, then = self._pending.popleft()
            then(future.result())


class _Abandoned(BaseException):
    pass


_this_thread = threading.local()


def _start_pool_thread(closed: threading.Event) -> None:
    # Python waits for a pool's threads when the program ends, whether or not the pool was closed.
    _this_thread.is_abandoned = lambda: closed.is_set() or not threading.main_thread().is_alive()


def stop_if_abandoned() -> None:
    """Stop the caller, by raising, if it runs in `Threads` or in a `PrefetchIterator` that has been closed.

    Code that can work or wait for a long time should call this regularly, or `close` has to wait for it.
    """
    if (is_abandoned := getattr(_this_thread, "is_abandoned", None)) and is_abandoned():
        raise _Abandoned


class PrefetchIterator(Generic[T]):
    """Runs a generator on a background thread, which starts at once and keeps up to `depth` items ready.

    An error in the generator is raised to the consumer after the items that came before it. Call `close` to stop the
    thread. After an item for which `is_huge` is true, the next is not produced until the consumer asks for it.
    """

    def __init__(self, items: Generator[T], depth: int, is_huge: Callable[[T], bool] = lambda item: False) -> None:
        self._is_huge = is_huge
        self._is_awaited = False  # True while the consumer waits for an item.
        self._ready: deque[T] = deque()
        self._changed = threading.Condition()
        self._done = self.is_closed = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._produce, args=(items, depth), daemon=True)
        self._thread.start()

    def _produce(self, items: Generator[T], depth: int) -> None:
        _this_thread.is_abandoned = lambda: self.is_closed
        try:
            with closing(items):
                for item in items:
                    with self._changed:
                        self._ready.append(item)
                        self._changed.notify()
                        if self._is_huge(item):
                            self._changed.wait_for(lambda: self.is_closed or (self._is_awaited and not self._ready))
                        self._changed.wait_for(lambda: self.is_closed or len(self._ready) < depth)
                    del item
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
                self._is_awaited = True
                self._changed.notify()
                self._changed.wait_for(lambda: self._ready or self._done)
                self._is_awaited = False
                if not self._ready:
                    break
                item = self._ready.popleft()
                self._changed.notify()
            yield item
            del item  # It may be huge, so it must not stay alive while the next one is produced.
        if self._error:
            raise self._error

    def close(self, wait: float | None = None) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify()
        self._thread.join(wait)
