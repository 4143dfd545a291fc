"""Do one job for each of many outcomes, on any executor. One that fails never stops the others."""

import contextlib
import operator
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from dataclasses import dataclass
from typing import Any

import cloudpickle

from bambi_sas import _messages
from bambi_sas._progress import progress
from bambi_sas._threads import stoppable_pool

# Each job that waits holds its own rows or draws.
_MOST_WAITING_BYTES = 3e8
_LEAST_WAITING = 4
# A quoted name, which is kept; or a count of rows, or an end of a range.
_NUMBERS = re.compile(r"('[^']*')|[\d,]+ (?:of [\d,]+ )?rows?|\S+ to \S+\d,")


@dataclass(frozen=True)
class Job:
    """A function, its arguments, and roughly how many bytes those take."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    size: float


@dataclass(frozen=True)
class Failure:
    """Why a job gave no result, and whether that was bad input."""

    cause: str
    is_refusal: bool

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Describe an exception."""
        is_refusal = isinstance(error, ValueError)
        return cls(str(error) if is_refusal else f"{type(error).__name__}: {error}", is_refusal)


def _done(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, list[str]]:
    """Return a job's result or its `Failure`, and its warnings."""
    with _messages.collecting() as said:
        try:
            return function(*arguments), said
        except CancelledError:
            raise
        except Exception as error:
            return Failure.of(error), said


def _elsewhere(job: bytes, _nonce: str) -> bytes:
    """Do a pickled job. Only bytes travel, since Dask hangs on a result that it can't unpickle.

    The nonce keeps Dask from answering with an earlier call's error.
    """
    return cloudpickle.dumps(_done(lambda: operator.call(*cloudpickle.loads(job)), ()))


def run(
    task: str,
    outcomes: list[str],
    prepare: Callable[[str], Any],
    executor: Executor | None,
    workers: int,
    show: bool,
) -> Iterator[tuple[str, Any]]:
    """Yield each outcome with its result or its `Failure`, as they finish.

    ``prepare`` gives an outcome's `Job`, or else its result. Without an ``executor``, so many
    threads share the work; with none, this one does it.
    """
    pending: dict[Future, tuple[str, float]] = {}
    # A Dask client has the methods of an executor, but its futures are of another kind.
    executor = getattr(executor, "get_executor", lambda: executor)()
    is_local = executor is None or isinstance(executor, ThreadPoolExecutor)
    warned: set[str] = set()

    def warn_once(messages: list[str]) -> None:
        for message in messages:
            # Outcomes with different gaps count different rows in what is the same warning.
            if (gist := _NUMBERS.sub(r"\1", message)) not in warned:
                warned.add(gist)
                _messages.warn(message)

    def finished(futures: Iterable[Future]) -> Iterator[tuple[str, Any]]:
        for future in list(futures):
            try:
                result, said = future.result() if is_local else cloudpickle.loads(future.result())
            except Exception as error:
                result, said = Failure.of(error), []
            warn_once(said)
            advance(1)
            yield pending.pop(future)[0], result

    with contextlib.ExitStack() as stack:
        advance = stack.enter_context(progress(task, len(outcomes), show, delay=0.5))
        pool = executor or stack.enter_context(stoppable_pool(workers or 1))
        stack.callback(lambda: [future.cancel() for future in pending])
        for outcome in outcomes:
            job, said = _done(prepare, (outcome,))
            warn_once(said)
            if isinstance(job, Job) and not (executor or workers):
                job, said = _done(job.function, job.arguments)
                warn_once(said)
            try:
                if isinstance(job, Job) and is_local:
                    pending[pool.submit(_done, job.function, job.arguments)] = outcome, job.size
                elif isinstance(job, Job):
                    pickled = cloudpickle.dumps((job.function, *job.arguments))
                    pending[pool.submit(_elsewhere, pickled, uuid.uuid4().hex)] = outcome, job.size
            except Exception as error:
                job = Failure.of(error)
            if not isinstance(job, Job):
                advance(1)
                yield outcome, job
            is_full = sum(size for _, size in pending.values()) > _MOST_WAITING_BYTES or (
                executor is None and len(pending) > 2 * workers
            )
            is_full = is_full and len(pending) > _LEAST_WAITING
            yield from finished(wait(pending, None if is_full else 0, FIRST_COMPLETED).done)
        while pending:
            yield from finished(wait(pending, return_when=FIRST_COMPLETED).done)


def report(failures: dict[str, Failure], total: int, where: str = "") -> str:
    """Describe the failures. A cause that all share lies in the call, so it is raised."""
    if not failures:
        return ""
    first = next(iter(failures.values())).cause
    # A hint after the first sentence may name the outcome's own columns.
    causes = {(x.cause.partition(". ")[0], x.is_refusal) for x in failures.values()}
    if len(failures) == total > 1 and causes == {(first.partition(". ")[0], True)}:
        raise ValueError(first)
    names = _messages.listing(failures)
    return f"{len(failures)} of {total} outcomes failed: {names}. {where}The first says: {first}"
