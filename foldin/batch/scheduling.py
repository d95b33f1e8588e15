"""Choosing where batch work runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from foldin.batch.mapping import Mapper, run_here
from foldin.errors import InvalidInput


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
