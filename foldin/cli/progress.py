"""Progress bars for long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float, float | None], None]]:
    """Yield `progress(stage, done, total)`, which draws on stderr if that is a terminal.

    `total` is None when unknown. A bar goes when its stage is done or another stage begins.
    """
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return

    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    )

    def progress(stage: str, done: float, total: float | None) -> None:
        finished = total is not None and done >= total
        for task in display.tasks:
            if finished or task.description != stage:
                display.remove_task(task.id)
        if not finished:
            (bar,) = display.task_ids or [display.add_task(stage, total=total)]
            display.update(bar, completed=done, total=total)
            display.start()
        elif display.live.is_started:
            display.stop()

    try:
        yield progress
    finally:
        if display.live.is_started:
            display.stop()
