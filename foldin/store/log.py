"""The change log. Its numbers have no gaps and follow the order of commits, so a reader misses nothing."""

import secrets
from collections.abc import Iterator
from operator import add
from typing import NamedTuple

import orjson
from sqlalchemy import Connection

from foldin.arrays import Array, packing
from foldin.data import changes
from foldin.data.changes import Change, Entry, Position
from foldin.errors import FoldinError, Unavailable, UnreadableFormat
from foldin.store.database import Lock, lock, one, run
from foldin.store.formats import FORMAT, check_format

KINDS: dict[str, type[Change]] = {
    "interactions": changes.NewInteractions,
    "items": changes.PutItems,
    "delete items": changes.DeleteItems,
    "delete interactions": changes.DeleteInteractions,
    "users": changes.PutUsers,
    "delete user": changes.DeleteUser,
    "merge": changes.MergeUsers,
    "learned": changes.Learned,
    "published": changes.Published,
    "expired": changes.Expired,
}
KIND_OF = {kind: name for name, kind in KINDS.items()}
ENTRIES_PER_READ = 1_000
BYTES_PER_READ = 4 * 2**20
# A transaction that began before a restore in place sees the new tables as empty.
BEING_RESTORED = "the database is being restored"


class LostPosition(FoldinError):
    """The log no longer holds the reader's position: it was pruned, or rewound by a restore."""

    def __init__(self, position: Position) -> None:
        super().__init__(f"the change log no longer holds entry {position.seq}")


class Totals(NamedTuple):
    """What the log has seen since it began."""

    arrived: int = 0  # interactions
    removed: int = 0  # interactions, erased or expired
    edits: int = 0  # records written or deleted, and merges
    erasures: int = 0  # users
    bytes: int = 0
    described: int = 0  # the edits that gave a record something new to learn from

    @property
    def stored(self) -> int:
        return self.arrived - self.removed


class Packed(NamedTuple):
    """One entry with its payload made. `change` gives only its kind, and `size` counts its records."""

    change: Change
    payload: bytes
    size: int


COLUMNS = f"seq, token, logged_at, format, kind, payload, {', '.join(Totals._fields)}"


def _unpacked(seq: int, format: int, kind: str, payload: bytes) -> Change:
    check_format(f"log entry {seq}", format)
    if kind not in KINDS:
        raise UnreadableFormat(f'log entry {seq} is of the unknown kind "{kind}"; upgrade foldin')
    return packing.loads(KINDS[kind], payload)


def _packed(change: Change | Packed) -> list[Packed]:
    if isinstance(change, Packed):
        return [change]
    return [Packed(piece, packing.dumps(piece), changes.size(piece)) for piece in changes.pieces(change)]


def _totals(change: Change, payload: bytes, size: int) -> Totals:
    match change:
        case changes.NewInteractions():
            return Totals(arrived=size, bytes=len(payload))
        case changes.Expired() | changes.DeleteInteractions():
            return Totals(removed=size, bytes=len(payload))
    return Totals(edits=size, erasures=int(isinstance(change, changes.DeleteUser)), bytes=len(payload))


def hold(conn: Connection) -> None:
    """Take the log's lock: all earlier writes are now visible, and later ones wait for this commit."""
    lock(conn, Lock.LOG)


def append(conn: Connection, *written: Change | Packed, described: int = 0) -> None:
    """Log what this transaction wrote. Call it last: every other writer waits from here to the commit.

    `described` is how many of the written records are new, or differ in a field that is learned from.
    """
    pieces = [piece for change in written for piece in _packed(change)]
    entries, totals = [], Totals(described=described)
    for piece in pieces:
        totals = Totals(*map(add, totals, _totals(*piece)))
        entries.append(
            {"token": secrets.randbits(63), "kind": KIND_OF[type(piece.change)], **totals._asdict()}
        )
    sums = ", ".join(f"last.{total} + new.{total}" for total in Totals._fields)
    # The lock is a statement of its own, because a statement sees only what was committed when it began.
    hold(conn)
    # One statement for them all, since other writers wait through every round trip.
    inserted = run(
        conn,
        f"""INSERT INTO foldin.changes ({COLUMNS})
            SELECT last.seq + new.ordinality, new.token, clock_timestamp(), {FORMAT}, new.kind, new.unnest,
                   {sums}
            FROM (SELECT * FROM foldin.changes ORDER BY seq DESC LIMIT 1) last,
                 ROWS FROM (json_populate_recordset(NULL::foldin.changes, %(entries)s::json),
                            unnest(%(payloads)b::bytea[])) WITH ORDINALITY new
            WHERE last.format = {FORMAT}""",
        entries=orjson.dumps(entries).decode(),
        payloads=[piece.payload for piece in pieces],
    )
    if inserted.rowcount != len(entries):
        raise Unavailable("the database now belongs to another version of foldin; restart this process")


def restart(conn: Connection) -> int:
    """Replace the whole log with one empty entry of this format, and return its number. The totals carry on.

    Every reader loses its position, unless nothing had been logged.
    """
    last, totals = head(conn)
    start = Position(last.seq + 1, secrets.randbits(63)) if last.seq else last
    run(conn, "DELETE FROM foldin.changes")
    run(
        conn,
        f"""INSERT INTO foldin.changes ({COLUMNS})
            VALUES ({start.seq}, {start.token}, now(), {FORMAT}, 'start', '',
                    {", ".join(map(str, totals))})""",
    )
    return start.seq


def stored_format(conn: Connection) -> int:
    return int(one(conn, "SELECT format FROM foldin.changes ORDER BY seq DESC LIMIT 1"))


def head(conn: Connection) -> tuple[Position, Totals]:
    """The latest entry's position. Pruning always leaves that entry."""
    query = f"SELECT seq, token, {', '.join(Totals._fields)} FROM foldin.changes ORDER BY seq DESC LIMIT 1"
    if (row := run(conn, query).fetchone()) is None:
        raise Unavailable(BEING_RESTORED)
    return Position(*row[:2]), Totals(*row[2:])


def position_of(conn: Connection, seq: int) -> Position:
    return Position(seq, one(conn, "SELECT token FROM foldin.changes WHERE seq = %(seq)s", seq=seq))


def check_position(conn: Connection, position: Position) -> None:
    """No restore can end between this check and the commit: it would need the table's lock."""
    if position_of(conn, position.seq) != position:
        raise LostPosition(position)


def read(conn: Connection, after: Position) -> list[Entry]:
    """The next few megabytes of entries; none means that the reader has caught up."""
    return list(fetch(conn, after))


def fetch(conn: Connection, after: Position) -> Iterator[Entry]:
    """As `read`, but each entry is unpacked only when it is reached, which needs no connection."""
    rows = run(
        conn,
        """SELECT seq, token, format, kind, CASE WHEN seq > %(seq)s THEN payload END
           FROM foldin.changes
           WHERE seq BETWEEN %(seq)s AND %(last)s
             AND (seq <= %(seq)s + 1
                  OR bytes <= (SELECT bytes + %(bytes)s FROM foldin.changes WHERE seq = %(seq)s))
           ORDER BY seq""",
        seq=after.seq,
        last=after.seq + ENTRIES_PER_READ,
        bytes=BYTES_PER_READ,
    ).fetchall()
    if not rows or rows[0][:2] != after:
        raise LostPosition(after)
    return (Entry(Position(seq, token), _unpacked(seq, *stored)) for seq, token, *stored in rows[1:])


def erase(conn: Connection, user_keys: Array, after: int) -> int:
    """Rewrite the entries past `after` that hold anything of these users. Returns how many did."""
    rows = run(
        conn,
        """SELECT seq, format, kind, payload FROM foldin.changes
           WHERE seq > %(after)s AND kind IN ('interactions', 'delete interactions', 'users', 'learned')
             AND EXISTS (SELECT FROM unnest(%(keys)s::bytea[]) key WHERE position(key IN payload) > 0)
           ORDER BY seq FOR UPDATE""",
        after=after,
        keys=[key.tobytes() for key in user_keys],
    )
    for seq, *stored in rows:
        rest = packing.dumps(changes.without_users(_unpacked(seq, *stored), user_keys))
        run(conn, "UPDATE foldin.changes SET payload = %(rest)s WHERE seq = %(seq)s", rest=rest, seq=seq)
    return rows.rowcount


def erased_after(conn: Connection, seq: int) -> list[int]:
    """The keys of the users who were erased after this entry."""
    query = "SELECT payload FROM foldin.changes WHERE seq > %(seq)s AND kind = 'delete user'"
    erasures = (packing.loads(changes.DeleteUser, payload) for (payload,) in run(conn, query, seq=seq))
    return [key for erasure in erasures for key in erasure.user_keys.tolist()]


def prune(conn: Connection, needed: int, grace_seconds: float) -> None:
    """Drop entries before `needed`. Recent ones stay, for readers that are a moment behind."""
    run(
        conn,
        """DELETE FROM foldin.changes WHERE seq < (
               SELECT max(seq) FROM foldin.changes
               WHERE seq <= %(needed)s
                 AND logged_at <= clock_timestamp() - make_interval(secs => %(grace)s))""",
        needed=needed,
        grace=grace_seconds,
    )
