"""The mapper that runs in copies of this process, for work that holds the GIL. They share its memory."""

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import islice
from threading import Thread
from typing import Any

from threadpoolctl import threadpool_limits

from foldin.batch.mapping import Result, Shared, Task, run_here
from foldin.errors import Unavailable

TASKS_PER_PROCESS = 2
CAN_FORK = sys.platform == "linux"  # On macOS, system libraries may crash in a forked process.

_work: Callable[[Any], Any]  # set in each worker


def _exit_at_end_of(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(0)


def _start_worker(work: Callable[[Any], Any], reading: int, writing: int) -> None:
    """A worker ends as soon as the parent's end of the pipe is closed, even if the parent was killed."""
    global _work
    _work = work
    os.close(writing)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=_exit_at_end_of, args=[reading], daemon=True).start()


def _run_task(task: object) -> Any:
    return _work(task)


def run_forked(
    processes: int, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
) -> Iterator[Result]:
    """`function` must not use Polars or the database, whose threads and sockets a fork cannot take along."""
    tasks = iter(tasks)
    # The first task runs here, so that kernels are loaded once and a short job starts no process.
    yield from run_here(function, shared, islice(tasks, 1))
    reading, writing = os.pipe()
    pool = ProcessPoolExecutor(
        processes,
        multiprocessing.get_context("fork"),
        _start_worker,
        (partial(function, shared), reading, writing),
    )
    running: deque[Future[Result]] = deque()
    try:
        with threadpool_limits(1):  # The workers inherit this, and so do not compete for cores.
            for task in tasks:
                running.append(pool.submit(_run_task, task))
                if len(running) > TASKS_PER_PROCESS * processes:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    except BrokenProcessPool as error:
        raise Unavailable("a worker process died, perhaps for lack of memory; set threads to 1") from error
    finally:
        os.close(writing)
        os.close(reading)
        pool.shutdown()
