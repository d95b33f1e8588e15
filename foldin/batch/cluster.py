"""The mapper that runs on Dask. Its workers need the same version of foldin."""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any
from uuid import uuid4

import numpy as np
from distributed import Client, KilledWorker

from foldin import packing
from foldin.arrays import Array
from foldin.batch.mapping import Mapper, Result, Shared, Task
from foldin.errors import InvalidInput, Unavailable

PIECE_BYTES = 8 * 2**20  # under the size at which Dask warns of a large task
TASKS_PER_THREAD = 3
CONNECT_SECONDS = 10
WORKER_SECONDS = 60

_unpacked: dict[str, Any] = {}  # on a worker, by job
_unpacking = Lock()


def _run_task(
    function: Callable[[Shared, Task], Result], job: str, kind: type[Shared], pieces: list[Array], task: Task
) -> Result:
    with _unpacking:
        if (shared := _unpacked.get(job)) is None:
            shared = _unpacked[job] = packing.loads(kind, np.concatenate(pieces).data)
            weakref.finalize(pieces[0], _unpacked.pop, job, None)  # Dask frees the pieces with the job
    return function(shared, task)


def _sent(client: Client, shared: object) -> list[Any]:
    """Each worker fetches these once. They are tasks: scattered data could not be made again if lost."""
    packed = np.frombuffer(packing.dumps(shared), np.uint8)
    starts = range(0, len(packed), PIECE_BYTES)
    return [client.submit(np.copy, packed[start : start + PIECE_BYTES], pure=False) for start in starts]


def _run(
    client: Client, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
) -> Iterator[Result]:
    job, pieces = uuid4().hex, _sent(client, shared)
    running: deque[Any] = deque()
    try:
        for task in tasks:
            # In a partial, so that Dask does not read a task that is a tuple or a list as part of its graph.
            call = partial(_run_task, function, job, type(shared), task=task)
            running.append(client.submit(call, pieces, key=f"foldin-{uuid4().hex}"))
            while len(running) > TASKS_PER_THREAD * sum(client.nthreads().values()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except KilledWorker as error:
        raise Unavailable("one task's Dask workers died again and again; give them more memory") from error
    except CancelledError as error:
        raise Unavailable("lost the Dask scheduler; run the command again once it is back") from error


@contextmanager
def connected(address: str) -> Iterator[Mapper]:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise Unavailable(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler`"
        ) from error
    except ValueError as error:
        raise InvalidInput(f"{address!r} is not an address like tcp://host:8786", "scheduler") from error
    with client:
        try:
            client.wait_for_workers(1, WORKER_SECONDS)
        except TimeoutError as error:
            raise Unavailable(f"no Dask worker has joined; start one with `dask worker {address}`") from error
        yield partial(_run, client)
