"""Iterators that work ahead of their reader."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


def in_threads(iterators: Iterable[Iterator[T]]) -> Generator[T, None, None]:
    """Their values, which are never None, as they come. Each works one step ahead until this is closed."""
    with ThreadPoolExecutor() as pool:
        running = {pool.submit(next, iterator, None): iterator for iterator in iterators}
        while running:
            for step in wait(running, return_when=FIRST_COMPLETED).done:
                iterator = running.pop(step)
                if (value := step.result()) is not None:
                    running[pool.submit(next, iterator, None)] = iterator
                    yield value
