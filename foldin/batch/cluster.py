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
from distributed.client import ClosedClientError

from foldin.arrays import Array, packing
from foldin.batch.mapping import Mapper, Result, Shared, Task
from foldin.errors import InvalidInput, Unavailable

PIECE_BYTES = 8 * 2**20  # under the size at which Dask warns of a large task
TASKS_PER_THREAD = 3
LATE_WORKERS = 32  # that may join during a job
CONNECT_SECONDS = 10
WORKER_SECONDS = 60
CHECK_SECONDS = 5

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


def _send(client: Client, shared: object) -> list[Any]:
    """Each worker fetches these once. They are tasks: scattered data could not be made again if lost."""
    packed = np.frombuffer(packing.dumps(shared), np.uint8)
    starts = range(0, len(packed), PIECE_BYTES)
    return [client.submit(np.copy, packed[start : start + PIECE_BYTES], pure=False) for start in starts]


def _hold(client: Client, pieces: list[Any]) -> list[Any]:
    """Dask keeps as many copies of a result as tasks wait for it. These wait until they are dropped."""
    copies = len(client.nthreads()) + LATE_WORKERS
    return [client.submit(len, pieces, pure=False, resources={"foldin-never": 1}) for _ in range(copies)]


def _await_worker(client: Client) -> None:
    try:
        client.wait_for_workers(1, WORKER_SECONDS)
    except TimeoutError as error:
        raise Unavailable("the Dask scheduler has no worker; start one with `dask worker ADDRESS`") from error


def _result(client: Client, future: Any) -> Any:
    """Dask by itself would wait for ever on a cluster that has lost all its workers."""
    while True:
        try:
            return future.result(CHECK_SECONDS)
        except TimeoutError:
            if future.status == "error":
                raise
        _await_worker(client)


def _run(
    client: Client, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
) -> Iterator[Result]:
    job, pieces = uuid4().hex, _send(client, shared)
    holders, running = _hold(client, pieces), deque[Any]()
    try:
        for task in tasks:
            # In a partial, so that Dask does not read a task that is a tuple or a list as part of its graph.
            call = partial(_run_task, function, job, type(shared), task=task)
            running.append(client.submit(call, pieces, key=f"foldin-{uuid4().hex}"))
            while len(running) > TASKS_PER_THREAD * sum(client.nthreads().values()):
                yield _result(client, running.popleft())
        while running:
            yield _result(client, running.popleft())
    except KilledWorker as error:
        raise Unavailable("one task's Dask workers died again and again; give them more memory") from error
    except (CancelledError, ClosedClientError, OSError) as error:
        raise Unavailable("lost the Dask scheduler; run the command again once it is back") from error
    finally:
        holders.clear()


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
        _await_worker(client)
        yield partial(_run, client)
