"""The one row that says who trains, what is published and what is asked for."""

from dataclasses import dataclass
from typing import Any, Literal

import cattrs
import orjson
from psycopg.rows import dict_row
from sqlalchemy import Connection

from foldin.data.changes import Position
from foldin.errors import Conflict, FoldinError, Unavailable
from foldin.store import schedule
from foldin.store.database import LOCK_CLASS, Lock, driver, lock, one, run
from foldin.store.log import BEING_RESTORED, Totals
from foldin.store.schedule import Mark

LEASE_SECONDS = 5
LEASE_HELD = f"coalesce(heartbeat > clock_timestamp() - interval '{LEASE_SECONDS} s', false)"
JSON_COLUMNS = {"settings", "trained", "built", "activity"}
State = Literal["idle", "training", "stalled"]


class Deposed(FoldinError):
    """This trainer no longer leads."""

    def __init__(self) -> None:
        super().__init__("another trainer has taken over, or the database was restored")


@dataclass(frozen=True)
class Training:
    epoch: int  # counts leaders
    writes: int  # counts their transactions, so that a leader notices when a restore has undone one
    generation: int | None  # the one being served
    previous: int | None
    snapshot: str | None
    learned: int  # the log is learned up to this entry
    requested: int  # counts requests to retrain or roll back
    served: int  # the last request that was answered
    rollback: bool  # what the last request asked for
    settings: dict[str, Any] | None  # of the last attempt to train
    trained: Mark | None  # the last attempt to train, whether or not it was rejected
    built: Mark | None  # the published snapshot
    activity: dict[str, Any] | None  # the running build's `stage`, `done` and `total`
    error: str | None  # why the last build published nothing

    live: bool  # whether a trainer holds the lease
    now: float
    head: int
    head_token: int
    totals: Totals
    pending: int  # interactions not learned yet
    lag_seconds: float  # how long the oldest of them has waited

    @property
    def position(self) -> Position:
        return Position(self.head, self.head_token)

    @property
    def asked(self) -> bool:
        return self.requested > self.served

    @property
    def generation_due(self) -> bool:
        return self.asked or schedule.generation_due(self.trained, self.totals, self.now)

    @property
    def snapshot_due(self) -> bool:
        return self.built is not None and schedule.snapshot_due(self.built, self.totals)

    @property
    def state(self) -> State:
        """As the database has it. A service is idle only once it has applied the log up to `head`, too."""
        if not (self.pending or self.generation_due or self.snapshot_due):
            return "idle"
        return "training" if self.live else "stalled"


def read_training(conn: Connection) -> Training:
    row = (
        driver(conn)
        .cursor(row_factory=dict_row)
        .execute(
            f"""SELECT training.*, {LEASE_HELD} AS live, extract(epoch FROM clock_timestamp())::float AS now,
                   head.seq AS head, head.token AS head_token,
                   ARRAY[{", ".join(f"head.{total}" for total in Totals._fields)}] AS totals,
                   least(head.arrived - done.arrived, head.arrived - head.removed) AS pending,
                   coalesce(extract(epoch FROM clock_timestamp() - next.logged_at)::float, 0) AS lag_seconds
            FROM foldin.training
            CROSS JOIN (SELECT * FROM foldin.changes ORDER BY seq DESC LIMIT 1) head
            JOIN foldin.changes done ON done.seq = learned
            LEFT JOIN foldin.changes next ON next.seq = learned + 1 AND head.arrived > done.arrived"""
        )
        .fetchone()
    )
    if row is None:
        raise Unavailable(BEING_RESTORED)
    return cattrs.structure(row, Training)


def request_retrain(conn: Connection) -> None:
    run(conn, "UPDATE foldin.training SET requested = requested + 1, rollback = false")


def request_rollback(conn: Connection) -> None:
    query = "UPDATE foldin.training SET requested = requested + 1, rollback = true WHERE previous IS NOT NULL"
    if not run(conn, query).rowcount:
        raise Conflict("there is no earlier generation to roll back to")


def take_lease(conn: Connection) -> int | None:
    """The new epoch, or None while another trainer leads.

    A lease and not a lock, because a frozen process keeps its connection, and with it any lock.
    """
    if one(conn, f"SELECT {LEASE_HELD} FROM foldin.training"):
        return None
    # A leader that froze in the middle of a write still holds its row locks.
    run(
        conn,
        f"""SELECT pg_terminate_backend(pid) FROM pg_locks
            WHERE locktype = 'advisory' AND classid = {LOCK_CLASS} AND objid = {Lock.TRAINER.value}
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database())""",
    )
    begin_leading(conn)
    epoch: int | None = one(
        conn,
        f"""UPDATE foldin.training SET epoch = epoch + 1, heartbeat = clock_timestamp(), activity = NULL
            WHERE NOT {LEASE_HELD} RETURNING epoch""",
    )
    return epoch


def begin_leading(conn: Connection) -> None:
    """Mark this transaction as a leader's, so that a successor can find and end it."""
    lock(conn, Lock.TRAINER, shared=True, idle_seconds=0)


def update_training(conn: Connection, epoch: int, writes: int, **values: Any) -> int:
    """Set columns, renew the lease and return the new count of writes.

    Raises Deposed, and so undoes the transaction, if the lease was lost or the count is below `writes`.
    """
    for column in JSON_COLUMNS & values.keys():
        values[column] = orjson.dumps(cattrs.unstructure(values[column]), default=list).decode()
    columns = "".join(f", {name} = %({name})s{'::json' * (name in JSON_COLUMNS)}" for name in values)
    query = f"""UPDATE foldin.training SET heartbeat = clock_timestamp(), writes = writes + 1{columns}
                WHERE epoch = %(epoch)s AND writes >= %(writes)s RETURNING writes"""
    if (count := one(conn, query, epoch=epoch, writes=writes, **values)) is None:
        raise Deposed
    return int(count)


def release_lease(conn: Connection, epoch: int) -> None:
    run(
        conn,
        "UPDATE foldin.training SET heartbeat = NULL, activity = NULL WHERE epoch = %(epoch)s",
        epoch=epoch,
    )
