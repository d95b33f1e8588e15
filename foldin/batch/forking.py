"""The mapper that runs in copies of this process, for work that holds the GIL. They share its memory."""

import multiprocessing
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread
from typing import Any

from threadpoolctl import threadpool_limits

from foldin.batch.mapping import Result, Shared, Task, run_here
from foldin.errors import Unavailable

TASKS_PER_PROCESS = 2
CAN_FORK = sys.platform == "linux"  # On macOS, system libraries may crash in a forked process.


def _take_tasks(pipe: Connection, tasks: SimpleQueue[Any]) -> None:
    """A worker ends as soon as the parent's end of the pipe is closed, even if the parent was killed."""
    try:
        while True:
            tasks.put(pipe.recv())
    finally:
        os._exit(0)


def _serve(work: Callable[[Any], Any], pipe: Connection, parents_ends: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for end in parents_ends:
        end.close()
    # Tasks are read in a thread, or the parent and the worker could both wait to send.
    tasks: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_take_tasks, args=(pipe, tasks), daemon=True).start()
    while True:
        try:
            answer = work(tasks.get())
        except Exception as error:
            error.add_note(traceback.format_exc())
            answer = error
        with suppress(ConnectionError):
            pipe.send(answer)


def _add_worker(work: Callable[[Any], Any], pipes: list[Connection], stack: ExitStack) -> None:
    """Each worker has a pipe of its own, so one that dies in the middle of a result blocks nobody."""
    ours, theirs = multiprocessing.Pipe()
    pipes.append(stack.enter_context(ours))
    worker = multiprocessing.get_context("fork").Process(
        target=_serve, args=(work, theirs, pipes), daemon=True
    )
    with theirs:
        worker.start()
    stack.callback(worker.join)
    stack.callback(worker.kill)


def _result(pipe: Connection) -> Any:
    try:
        answer = pipe.recv()
    except (EOFError, OSError) as error:
        raise Unavailable("a worker process died, perhaps for lack of memory; set threads to 1") from error
    if isinstance(answer, Exception):
        raise answer
    return answer


def run_forked(
    processes: int, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
) -> Iterator[Result]:
    """`function` must not use Polars or the database, whose threads and sockets a fork cannot take along."""
    tasks = iter(tasks)
    # The first task runs here, so that kernels are loaded once and a short job starts no process.
    yield from run_here(function, shared, islice(tasks, 1))
    pipes: list[Connection] = []
    running: deque[Connection] = deque()
    # The workers inherit the limit, and so do not compete for cores.
    with threadpool_limits(1), ExitStack() as stack:
        for number, task in enumerate(tasks):
            if number < processes:
                _add_worker(partial(function, shared), pipes, stack)
            running.append(pipes[number % processes])
            with suppress(ConnectionError):  # A dead worker is reported when its result is due.
                running[-1].send(task)
            if len(running) > TASKS_PER_PROCESS * processes:
                yield _result(running.popleft())
        yield from map(_result, running)
