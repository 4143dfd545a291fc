"""Use of the machine's cores."""

import collections
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait

import numba
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
_limit = contextlib.ExitStack()
_holders = 0
_worker = threading.local()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, so that results don't depend on the cores and our threads get them.

    The limit is the whole process's, so the last of our threads to leave lifts it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


@contextlib.contextmanager
def stoppable_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Give a pool whose running jobs stop, at their next `check_stop`, when the block is left.

    Ctrl-C reaches only the main thread, which would otherwise have to wait for them.
    """
    stop = threading.Event()
    with ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "stop", stop)) as pool:
        try:
            yield pool
        finally:
            stop.set()


def check_stop() -> None:
    """Raise if this thread belongs to a `stoppable_pool` that has been left."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise CancelledError


@functools.cache
def all_cores() -> int:
    """Return how many cores this process may use, which ``NUMBA_NUM_THREADS`` can limit."""
    return numba.config.NUMBA_NUM_THREADS


def cores_here() -> int:
    """Return the cores for one computation: only one inside a pool, whose jobs share them out."""
    return 1 if hasattr(_worker, "stop") else min(all_cores(), 8)


def each[T, R](function: Callable[[T], R], items: Iterable[T], cores: int) -> Iterator[R]:
    """Yield a function's results in order, from so many threads, with few results waiting."""
    first = list(itertools.islice(items := iter(items), 2))
    if cores == 1 or len(first) < 2:
        yield from map(function, itertools.chain(first, items))
        return
    with stoppable_pool(cores) as pool:
        waiting: collections.deque[Future[R]] = collections.deque()
        try:
            for item in itertools.chain(first, items):
                check_stop()
                waiting.append(pool.submit(function, item))
                if len(waiting) == 8 * cores:
                    # To wake for every result would keep the workers from Python's lock.
                    wait([waiting[4 * cores]])
                    yield from (waiting.popleft().result() for _ in range(4 * cores))
            while waiting:
                yield waiting.popleft().result()
        finally:
            for future in waiting:
                future.cancel()
