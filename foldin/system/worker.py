"""Calling functions in a child process, where they have a GIL and memory of their own.

Calls and results are pickled over a socket pair that only the parent and its child hold.
"""

import importlib
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from foldin.errors import FoldinError, Unavailable
from foldin.progress import Progress
from foldin.system.child import Child

T = TypeVar("T")

PROGRESS_SECONDS = 0.1  # between reports from the middle of a stage, since each one waits for the parent


class ChildDied(Unavailable):
    """The child ended before it answered, so its work may or may not have been done."""


class ChildFailed(Exception):
    """The function raised something other than a FoldinError. A note holds the child's traceback."""

    def __init__(self, kind: str, trace: str) -> None:
        super().__init__(kind)
        self.add_note(trace)


class ChildWorker:
    """One child, which takes one call at a time. It stays alive between calls, and is replaced if it dies.

    The child imports `module` as soon as it starts, and `ps` shows that name.
    """

    def __init__(self, module: str) -> None:
        self._module = module
        self._running: tuple[Child, Connection] | None = None

    def start(self) -> tuple[Child, Connection]:
        """The first call does this too. Starting earlier hides the time that the child's imports take."""
        running = self._running
        if running is None or running[0].process.poll() is not None:
            self.kill()
            ours, theirs = Pipe()
            with theirs:
                child = Child([__name__, str(theirs.fileno()), self._module], pass_fds=[theirs.fileno()])
            running = self._running = child, ours
        return running

    def call(self, function: Callable[..., T], *arguments: Any, progress: Progress | None = None) -> T:
        """Block until `function`, which must be importable, has run. Its FoldinErrors are raised here.

        The function gets `progress`, if given, as a keyword. That may raise CancelledError to end the call.
        """
        child, pipe = self.start()
        try:
            pipe.send((function, arguments, progress is not None))
            while (reply := pipe.recv())[0] == "progress":
                assert progress
                pipe.send(_is_cancelled(progress, *reply[1]))
        except BaseException as error:
            child.kill()  # or it would answer the next call with the rest of this one
            if isinstance(error, EOFError | OSError):
                raise ChildDied(f"its process {child.cause_of_death()}") from None
            raise
        kind, value = reply
        if kind == "raised":
            raise _rebuild_error(*value)
        if kind == "failed":
            raise ChildFailed(*value)
        result: T = value
        return result

    def kill(self) -> None:
        """Any thread may call this. A call in progress raises ChildDied."""
        running, self._running = self._running, None
        if running:
            running[0].kill()


def _is_cancelled(progress: Progress, stage: str, done: int, total: int) -> bool:
    try:
        progress(stage, done, total)
    except CancelledError:
        return True
    return False


def _rebuild_error(kind: type[Exception], arguments: tuple[Any, ...], fields: dict[str, Any]) -> Exception:
    """Pickle would pass the message to the constructor, which in some subclasses takes something else."""
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(fields)
    return error


def _answer(pipe: Connection, function: Callable[..., Any], arguments: Any, reports: bool) -> tuple[str, Any]:
    reporting, last_stage, last_at = threading.Lock(), "", 0.0

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal last_stage, last_at
        with reporting:
            if stage == last_stage and done < total and time.monotonic() < last_at + PROGRESS_SECONDS:
                return
            last_stage, last_at = stage, time.monotonic()
            pipe.send(("progress", (stage, int(done), int(total))))
            if pipe.recv():
                raise CancelledError

    try:
        return "returned", function(*arguments, progress=progress) if reports else function(*arguments)
    except (FoldinError, CancelledError) as error:
        return "raised", (type(error), error.args, vars(error))
    except MemoryError:
        return "raised", (MemoryError, (), {})
    except Exception as error:
        return "failed", (type(error).__name__, traceback.format_exc())


def _serve(descriptor: str, module: str) -> None:
    # A service manager signals every process at once, and the parent may still need us while it drains.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    importlib.import_module(module)
    with suppress(EOFError, ConnectionError), Connection(int(descriptor)) as pipe:
        while True:
            pipe.send(_answer(pipe, *pipe.recv()))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
