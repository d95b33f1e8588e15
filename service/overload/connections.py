"""The limits on a worker's open connections, and on the answers that their peers have not read."""

import asyncio
import resource
from collections import OrderedDict
from contextvars import ContextVar
from typing import Protocol

from foldin import limits

SNAPSHOT_FILES = 192  # Each large array of a snapshot is mapped by itself, and holds a descriptor.
# Two snapshots are open during a swap. The rest is for Postgres, child processes and metrics.
RESERVED_FILES = 2 * SNAPSHOT_FILES + 128


class Connection(Protocol):
    gone: asyncio.Future[None]  # It is done once the peer has hung up.
    answered: bool  # whether an earlier request has had its answer

    def awaits_answer(self) -> bool:
        """Whether the worker has the next move, and not the peer."""

    def abort(self) -> None: ...


current_connection: ContextVar[Connection | None] = ContextVar("current_connection", default=None)


def _most_connections() -> int:
    """Raises the process's limit on open files as far as it is needed and allowed."""
    wanted = limits.CONNECTIONS + RESERVED_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return min(limits.CONNECTIONS, max(files - RESERVED_FILES, files // 2))


class Connections:
    """At a limit it closes the connection that has waited longest on its peer, and serves the newcomer."""

    def __init__(self) -> None:
        self._most = _most_connections()
        self._open: OrderedDict[Connection, None] = OrderedDict()  # The one silent for longest is first.
        self._unsent: dict[Connection, tuple[int, asyncio.TimerHandle]] = {}
        self.unsent_bytes = 0

    def __len__(self) -> int:
        return len(self._open)

    def add(self, connection: Connection) -> None:
        if len(self._open) >= self._most:
            idle = (other for other in self._open if not other.awaits_answer())
            self._abort(next(idle, next(iter(self._open))))
        self._open[connection] = None

    def heard_from(self, connection: Connection) -> None:
        if connection in self._open:
            self._open.move_to_end(connection)

    def remove(self, connection: Connection) -> None:
        self._open.pop(connection, None)
        self.drained(connection)

    def blocked(self, connection: Connection, size: int) -> None:
        """The peer is not taking an answer of `size` bytes as fast as it is sent."""
        while self._unsent and self.unsent_bytes + size > limits.UNSENT_BYTES:
            self._abort(next(iter(self._unsent)))
        timer = asyncio.get_running_loop().call_later(limits.SEND_SECONDS, self._abort, connection)
        self._unsent[connection] = size, timer
        self.unsent_bytes += size

    def drained(self, connection: Connection) -> None:
        if unsent := self._unsent.pop(connection, None):
            self.unsent_bytes -= unsent[0]
            unsent[1].cancel()

    def _abort(self, connection: Connection) -> None:
        self.remove(connection)
        connection.abort()
