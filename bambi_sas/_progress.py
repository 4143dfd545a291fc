"""Progress bars."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

_busy = threading.Lock()


@contextlib.contextmanager
def progress(
    task: str, total: float | None, show: bool = True, delay: float = 0.0
) -> Iterator[Callable[[float], None]]:
    """Give the function that advances a bar, which shows after ``delay`` seconds until it is done.

    Only the outermost of nested bars shows.
    """
    if not (show and _busy.acquire(blocking=False)):
        yield lambda done: None
        return
    with contextlib.ExitStack() as stack:
        stack.callback(_busy.release)
        due, count, draw = time.monotonic() + delay, 0.0, None

        def advance(done: float) -> None:
            nonlocal due, count, draw
            count += done
            if time.monotonic() >= due:
                draw = draw or stack.enter_context(_bar(task, total))
                draw(count)
                due = time.monotonic() + 0.2

        advance(0)
        yield advance


@contextlib.contextmanager
def _bar(task: str, total: float | None) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True)
    job = bar.add_task(task, total=total)
    if not console.is_jupyter:
        with bar if console.is_terminal else contextlib.nullcontext():
            yield lambda count: bar.update(job, completed=count)
        return
    # rich's live display would need ipywidgets, and warns without it.
    from IPython.display import display

    cell = display(bar.make_tasks_table(bar.tasks), display_id=True)

    def draw(count: float) -> None:
        bar.update(job, completed=count)
        cell.update(bar.make_tasks_table(bar.tasks))

    try:
        yield draw
    finally:
        cell.update({"text/plain": ""}, raw=True)
