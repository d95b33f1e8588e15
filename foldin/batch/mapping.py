"""One function over many tasks, in this process or on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")


class Mapper(Protocol):
    def __call__(
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
    ) -> Iterator[Result]:
        """`function(shared, task)` for each task, in order. Tasks are drawn only a little ahead.

        For a cluster, `function` must be importable there and safe to repeat, and `shared` a dataclass
        that `foldin.arrays.packing` can pack. Threads of one worker share it.
        """


def run_here(
    function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
) -> Iterator[Result]:
    return (function(shared, task) for task in tasks)
