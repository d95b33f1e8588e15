"""Running a child's work only on cores that would otherwise be idle, without letting it starve.

Linux treats a core that runs a SCHED_IDLE task as free, and hands it over at once. With a niceness alone,
the API, Postgres and their clients queue on the other cores. Other systems have only the niceness.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psutil
import structlog

from foldin.progress import Progress
from foldin.system.child import Child
from foldin.system.worker import ChildDied, ChildWorker

T = TypeVar("T")

TICK_SECONDS = 0.5
STARVED_SHARE = 0.05  # of one core; beside a busy process, SCHED_IDLE gets 0.3% and a niceness of 10 gets 10%
STARVED_SECONDS = 5


def use_idle_time_only(worker: ChildWorker) -> None:
    """This holds until the child is replaced, since only a privileged process can undo it."""
    if sys.platform == "linux":
        with suppress(OSError):  # Some sandboxes refuse the call.
            os.sched_setscheduler(worker.start()[0].process.pid, os.SCHED_IDLE, os.sched_param(0))


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


def _is_runnable(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):  # A thread has ended.
        return any(
            psutil.Process(thread.id).status() == psutil.STATUS_RUNNING for thread in process.threads()
        )
    return False


def _kill_if_starved(child: Child, ended: threading.Event, killed: threading.Event) -> None:
    """Its work is then lost, so it must have starved for at least as long as it has worked."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(child.process.pid)
        at_first = used = _cpu_seconds(process)
        starved = 0.0
        while not ended.wait(TICK_SECONDS):
            before, used = used, _cpu_seconds(process)
            if used - before >= STARVED_SHARE * TICK_SECONDS:
                starved = 0.0
            elif _is_runnable(process):
                starved += TICK_SECONDS
            if starved >= max(STARVED_SECONDS, used - at_first):
                killed.set()
                child.kill()
                return


def call_to_the_end(
    worker: ChildWorker, function: Callable[..., T], *arguments: Any, progress: Progress
) -> T:
    """As `worker.call`. If the child finds no idle time, the call starts again at this process's priority."""
    child, ended, killed = worker.start()[0], threading.Event(), threading.Event()
    if child.has_idle_policy():
        watcher = threading.Thread(target=_kill_if_starved, args=(child, ended, killed), daemon=True)
        watcher.start()
        try:
            return worker.call(function, *arguments, progress=progress)
        except ChildDied:
            if not killed.is_set():
                raise
        finally:
            ended.set()
            watcher.join()
        structlog.get_logger().info("no core is idle, so the work starts again at a higher priority")
    return worker.call(function, *arguments, progress=progress)
