"""Iterators that work ahead of their reader."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from threading import Lock
from typing import TypeVar

T = TypeVar("T")


def in_threads(iterators: Iterable[Iterator[T]]) -> Generator[T, None, None]:
    """Yield the iterators' values as they come, which must not be None. Each runs one step ahead."""
    with ThreadPoolExecutor() as pool:
        running = {pool.submit(next, iterator, None): iterator for iterator in iterators}
        while running:
            for step in wait(running, return_when=FIRST_COMPLETED).done:
                iterator = running.pop(step)
                if (value := step.result()) is not None:
                    running[pool.submit(next, iterator, None)] = iterator
                    yield value


def shared(values: Iterator[T], readers: int) -> list[Iterator[T]]:
    """Return iterators for so many threads. Each value, which must not be None, goes to one of them."""
    lock = Lock()

    def read() -> Iterator[T]:
        while True:
            with lock:
                value = next(values, None)
            if value is None:
                return
            yield value

    return [read() for _ in range(readers)]


def ahead(values: Iterator[T]) -> Generator[T, None, None]:
    """Yield the values, while a thread works on the next one."""
    return in_threads([values])
