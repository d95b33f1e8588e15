"""Lets the service stop a query that runs in a thread. Long loops call `check`."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class Interrupted(Exception):
    """The query's time is up, or nobody waits for its answer any more."""


class Deadline:
    """Another thread calls `end`, and the work then stops at its next `check`."""

    passed = False

    def end(self) -> None:
        self.passed = True

    def run(self, work: Callable[[], T]) -> T:
        token = _current.set(self)
        try:
            check()
            return work()
        finally:
            _current.reset(token)


_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def check() -> None:
    """Raises Interrupted once the running work's deadline has passed."""
    if (deadline := _current.get()) and deadline.passed:
        raise Interrupted
