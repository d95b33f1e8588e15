"""Choosing where batch work runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from foldin.batch.forking import CAN_FORK, run_forked
from foldin.batch.mapping import Mapper, run_here
from foldin.errors import InvalidInput


@contextmanager
def mapper(scheduler: str | None = None, processes: int = 1) -> Iterator[Mapper]:
    """Runs tasks on the Dask scheduler at this address, or else in so many processes here."""
    if scheduler is None:
        yield partial(run_forked, processes) if processes > 1 and CAN_FORK else run_here
        return
    if find_spec("distributed") is None:
        raise InvalidInput("--scheduler needs Dask; install it with: pip install 'foldin[dask]'", "scheduler")
    from foldin.batch.cluster import connected

    with connected(scheduler) as run:
        yield run
