"""Writes to the placements' tables take turns, outside the change log."""

from datetime import datetime

from sqlalchemy import Connection

from foldin.store.database import Lock, lock, one


def take_turn(conn: Connection, idle_seconds: int = 5) -> datetime:
    """Wait for the lock, and return the `stored_at` of what this transaction writes.

    The lock is held until the commit, so these times rise in the order of commits. A reader that has had
    its turn at one time has therefore seen everything stored before it, and can use it as a cursor.
    """
    lock(conn, Lock.SERVED, idle_seconds=idle_seconds)
    stored_at: datetime = one(conn, "SELECT clock_timestamp()")
    return stored_at
