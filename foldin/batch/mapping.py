"""One function over many tasks, in this process or on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Protocol, TypeVar

from foldin.errors import InvalidInput

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")


class Mapper(Protocol):
    def __call__(
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
    ) -> Iterator[Result]:
        """`function(shared, task)` for each task, in order. Tasks are drawn only a little ahead.

        For a cluster, `function` must be importable there and safe to repeat, and `shared` a dataclass
        that `foldin.packing` can pack. Threads of one worker share it.
        """


def run_here(
    function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
) -> Iterator[Result]:
    return (function(shared, task) for task in tasks)


@contextmanager
def mapper(scheduler: str | None = None) -> Iterator[Mapper]:
    """Runs tasks on the Dask scheduler at this address, or else in this process."""
    if scheduler is None:
        yield run_here
        return
    if find_spec("distributed") is None:
        raise InvalidInput("--scheduler needs Dask; install it with: pip install 'foldin[dask]'", "scheduler")
    from foldin.batch.cluster import connected

    with connected(scheduler) as run:
        yield run
