"""The one row that says who trains, what is published, what is asked for and what is failing."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import cattrs
import orjson
from psycopg.rows import dict_row
from sqlalchemy import Connection

from foldin.data.changes import Position
from foldin.errors import Conflict, FoldinError, Unavailable
from foldin.store import schedule
from foldin.store.database import Lock, driver, lock, lock_holders, one, run
from foldin.store.log import BEING_RESTORED, Totals
from foldin.store.schedule import Failure, Watermark, Work

LEASE_SECONDS = 5
# A heartbeat from the future was stamped before the clock was set back. A live leader soon replaces it.
LEASE_HELD = f"coalesce(abs(extract(epoch FROM clock_timestamp() - heartbeat)) < {LEASE_SECONDS}, false)"
# Writers may wait for the row while they hold the log's lock, so a trainer must not freeze with it locked.
COMMIT_SOON = f"set_config('idle_in_transaction_session_timeout', '{LEASE_SECONDS}s', true)"
STILL_LEADS = "fencing_token = %(token)s AND writes >= %(writes)s"
JSON_COLUMNS = {"settings", "trained", "built", "activity", "failures"}
WORKS = tuple(schedule.LONGEST_BACKOFF)
State = Literal["idle", "training", "stalled"]


class Deposed(FoldinError):
    """This trainer no longer leads."""

    def __init__(self) -> None:
        super().__init__("another trainer has taken over, or the database was restored")


@dataclass(frozen=True)
class Training:
    fencing_token: int  # grows with each new leader
    writes: int  # counts the leaders' transactions, so that one notices when a restore has undone its own
    generation: int | None  # the one being served
    previous: int | None
    previous_arrivals: int  # how many interactions had arrived when `previous` stopped learning
    snapshot: str | None
    snapshot_wanted: int  # a snapshot that holds this entry of the log should be built soon
    learned: int  # the log is learned up to this entry
    requested: int  # counts requests to retrain or roll back
    served: int  # the last request that was answered
    rollback: bool  # what the last request asked for
    settings: dict[str, Any] | None  # of the last attempt to train
    trained: Watermark | None  # the last attempt to train, whether or not it was rejected
    built: Watermark | None  # the published snapshot
    building: Work | None  # it outlives a leader that dies during a build, and so tells the next one
    activity: dict[str, Any] | None  # the running job's `stage`, `done` and `total`
    rejection: str | None  # why the last training's model was not published
    failures: dict[Work, Failure]  # work that will be tried again

    live: bool  # whether a trainer holds the lease
    now: float
    head: int
    head_token: int
    totals: Totals
    vector_length: int  # of the stored items' own vectors, or 0
    learned_arrivals: int  # how many interactions had arrived at the entry `learned`
    lag_seconds: float  # how long the oldest unlearned interaction has waited

    @property
    def position(self) -> Position:
        return Position(self.head, self.head_token)

    @property
    def pending(self) -> int:
        """The interactions that are not learned yet."""
        return min(self.totals.arrived - self.learned_arrivals, self.totals.stored)

    @property
    def asked(self) -> bool:
        return self.requested > self.served

    @property
    def generation_due(self) -> bool:
        if self.asked or "training" in self.failures:
            return True
        return schedule.generation_due(self.trained, self.totals, self.vector_length, self.now)

    @property
    def snapshot_due(self) -> bool:
        if self.built:
            return schedule.snapshot_due(self.built, self.totals)
        # If the first model cannot be trained, the services get a snapshot without one to start from.
        failure = self.failures.get("training")
        return bool(self.rejection or (failure and failure.attempts > 1))

    @property
    def snapshot_stale(self) -> bool:
        built = self.built
        return bool(built and schedule.snapshot_stale(built, self.totals, self.snapshot_wanted, self.now))

    @property
    def state(self) -> State:
        """As the database has it. A service is idle only once it has applied the log up to `head`, too."""
        if not (self.pending or self.generation_due or self.snapshot_due):
            return "idle"
        return "training" if self.live else "stalled"

    @property
    def error(self) -> str | None:
        """All that is wrong with training, in words."""
        failing = [
            f"{work.replace('_', ' ')} failed{f' {failure.attempts} times' * (failure.attempts > 1)}: "
            + failure.error
            for work, failure in self.failures.items()
        ]
        return "; ".join(filter(None, [*failing, self.rejection])) or None

    @property
    def failure_reports(self) -> list[dict[str, Any]]:
        """`failures` as `/model` and `foldin status` give them."""
        return [
            {"work": work, **vars(failure), "since": _iso(failure.since), "retry_at": _iso(failure.retry_at)}
            for work, failure in self.failures.items()
        ]


def _iso(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%FT%TZ}"


def read_training(conn: Connection) -> Training:
    query = f"""
        SELECT training.*, {LEASE_HELD} AS live, extract(epoch FROM clock_timestamp())::float AS now,
               head.seq AS head, head.token AS head_token,
               ARRAY[{", ".join(f"head.{total}" for total in Totals._fields)}] AS totals,
               (SELECT coalesce(max(vector_length), 0) FROM foldin.items) AS vector_length,
               done.arrived AS learned_arrivals,
               greatest(extract(epoch FROM clock_timestamp() - next.logged_at)::float, 0) AS lag_seconds
        FROM foldin.training
        CROSS JOIN (SELECT * FROM foldin.changes ORDER BY seq DESC LIMIT 1) head
        JOIN foldin.changes done ON done.seq = learned
        LEFT JOIN foldin.changes next ON next.seq = learned + 1 AND head.arrived > done.arrived"""
    row = driver(conn).cursor(row_factory=dict_row).execute(query).fetchone()
    if row is None:
        raise Unavailable(BEING_RESTORED)
    if not row["live"]:
        row["activity"] = None
    return cattrs.structure(row, Training)


def _request(conn: Connection, rollback: bool) -> bool:
    """A request does not wait for the backoff of an earlier attempt."""
    query = """UPDATE foldin.training
               SET requested = requested + 1, rollback = %(rollback)s, failures = failures - 'training'
               WHERE previous IS NOT NULL OR NOT %(rollback)s"""
    return bool(run(conn, query, rollback=rollback).rowcount)


def request_retrain(conn: Connection) -> None:
    """If the transaction appends to the log, do that first: the trainer takes the two locks in that order."""
    _request(conn, rollback=False)


def request_rollback(conn: Connection) -> None:
    if not _request(conn, rollback=True):
        raise Conflict("there is no earlier generation to roll back to")


def request_snapshot(conn: Connection) -> None:
    """Have the tables read again soon, with no new generation. Call it after appending to the log."""
    run(conn, "UPDATE foldin.training SET snapshot_wanted = (SELECT max(seq) FROM foldin.changes)")


def take_lease(conn: Connection) -> int | None:
    """The new fencing token, or None while another trainer leads.

    It is a lease and not a lock, because a frozen process keeps its connection, and with it any lock.
    """
    if one(conn, f"SELECT {LEASE_HELD} FROM foldin.training"):
        return None
    # A leader that froze in the middle of a write still holds its row locks.
    run(conn, f"SELECT pg_terminate_backend(pid) FROM ({lock_holders(Lock.TRAINER)}) holders")
    mark_as_leader(conn)
    token: int | None = one(
        conn,
        f"""UPDATE foldin.training
            SET fencing_token = fencing_token + 1, heartbeat = clock_timestamp(), activity = NULL
            WHERE NOT {LEASE_HELD} RETURNING fencing_token, {COMMIT_SOON}""",
    )
    return token


def mark_as_leader(conn: Connection) -> None:
    """Mark this transaction as a leader's, so that a successor can find and end it."""
    lock(conn, Lock.TRAINER, shared=True, idle_seconds=0)


def check_lease(conn: Connection, fencing_token: int, writes: int) -> None:
    """Raise Deposed as `update_training` does, but without locking the row."""
    if not one(
        conn, f"SELECT true FROM foldin.training WHERE {STILL_LEADS}", token=fencing_token, writes=writes
    ):
        raise Deposed


def update_training(conn: Connection, fencing_token: int, writes: int, **values: Any) -> int:
    """Set columns, renew the lease and return the new count of writes.

    Raises Deposed, and so undoes the transaction, if the lease was lost or the count is below `writes`.
    """
    for column in JSON_COLUMNS & values.keys():
        values[column] = orjson.dumps(cattrs.unstructure(values[column]), default=list).decode()
    columns = "".join(f", {name} = %({name})s{'::json' * (name in JSON_COLUMNS)}" for name in values)
    query = f"""UPDATE foldin.training SET heartbeat = clock_timestamp(), writes = writes + 1{columns}
                WHERE {STILL_LEADS} RETURNING writes, {COMMIT_SOON}"""
    if (count := one(conn, query, token=fencing_token, writes=writes, **values)) is None:
        raise Deposed
    return int(count)


def check_still_stored(conn: Connection, generation: int | None, snapshot: str) -> None:
    """Raise Deposed if a restore has undone a build's writes, which the leader's own count does not cover."""
    query = """SELECT 1 FROM foldin.snapshots WHERE id = %(snapshot)s
               AND (%(id)s::bigint IS NULL OR %(id)s::bigint IN (SELECT id FROM foldin.generations))"""
    if not one(conn, query, snapshot=snapshot, id=generation):
        raise Deposed


def release_lease(conn: Connection, fencing_token: int) -> None:
    query = """UPDATE foldin.training SET heartbeat = NULL, activity = NULL, building = NULL
               WHERE fencing_token = %(token)s"""
    run(conn, query, token=fencing_token)
