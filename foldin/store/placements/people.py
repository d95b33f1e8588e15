"""What merges and erasures mean for placements, and how replicas hear of them.

These writes follow the PEOPLE lock and come before the LOG lock.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from foldin.data.changes import MergeUsers
from foldin.store.database import array_text, run
from foldin.store.placements import definitions
from foldin.store.placements.turns import take_turn

# Erasures are read this much before the cursor, so that a clock that is set back hides none.
CLOCK_ALLOWANCE = timedelta(minutes=1)


class UserChange(NamedTuple):
    stored_at: datetime
    user_key: int
    into_key: int | None  # None for an erasure


class KeptVariant(NamedTuple):
    placement: str
    period: int
    user_key: int
    visitor_key: int


def erase_served(conn: Connection, keys: list[int]) -> None:
    """Erase what a person was served. Replicas drop what they still hold before they next write."""
    if definitions.last_saved_at(conn) is None:
        return
    stored_at = take_turn(conn, idle_seconds=60)
    for table in ("served", "kept_variants", "user_changes"):
        run(conn, f"DELETE FROM foldin.{table} WHERE user_key = ANY(%(keys)s::bigint[])", keys=keys)
    run(
        conn,
        "INSERT INTO foldin.user_changes SELECT %(stored_at)s, unnest(%(keys)s::bigint[])",
        stored_at=stored_at,
        keys=keys,
    )


def note_merges(conn: Connection, merges: Sequence[MergeUsers]) -> None:
    """Let each visitor keep their variants, unless the user already has one in that experiment."""
    if not merges or definitions.last_saved_at(conn) is None:
        return
    values = {
        "stored_at": take_turn(conn, idle_seconds=60),
        "visitors": array_text(np.array([merge.user_keys[0] for merge in merges])),
        "owners": array_text(np.array([merge.into for merge in merges])),
    }
    pairs = "unnest(%(visitors)s::bigint[], %(owners)s::bigint[]) merged (visitor, owner)"
    run(conn, f"INSERT INTO foldin.user_changes SELECT %(stored_at)s, visitor, owner FROM {pairs}", **values)
    was_served = """EXISTS (SELECT FROM foldin.served WHERE user_key = {who} AND placement = running.name
                            AND version >= running.period OFFSET 0)"""  # OFFSET keeps it to the user's index
    run(
        conn,
        f"""INSERT INTO foldin.kept_variants
            SELECT owner, name, running.period, coalesce(earlier.visitor_key, visitor), %(stored_at)s
            FROM {pairs}
            JOIN ({definitions.CURRENT}) running ON has_variants
            LEFT JOIN foldin.kept_variants earlier ON (earlier.user_key, earlier.placement) = (visitor, name)
            WHERE (earlier.user_key IS NOT NULL OR {was_served.format(who="visitor")})
                AND NOT {was_served.format(who="owner")}
            ON CONFLICT DO NOTHING""",
        **values,
    )


def read_user_changes(conn: Connection, after: datetime) -> list[UserChange]:
    """Oldest first. The same erasure may come again in later calls."""
    rows = run(
        conn,
        """SELECT stored_at, user_key, into_key FROM foldin.user_changes
           WHERE stored_at > %(earlier)s AND (stored_at > %(after)s OR into_key IS NULL) ORDER BY 1""",
        after=after,
        earlier=after - CLOCK_ALLOWANCE,
    )
    return [UserChange(*row) for row in rows]


def read_kept_variants(conn: Connection, after: datetime) -> list[KeptVariant]:
    query = (
        "SELECT placement, period, user_key, visitor_key FROM foldin.kept_variants WHERE stored_at > %(at)s"
    )
    return [KeptVariant(*row) for row in run(conn, query, at=after)]
