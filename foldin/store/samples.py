"""Glimpses of the interactions, at a cost that does not grow with their number."""

from typing import Any

import numpy as np
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.store.clock import POSTGRES_EPOCH
from foldin.store.database import one, run
from foldin.store.history import count_pages

TIMED_PAGES = 8_192  # some 600,000 interactions
USER_PAGES = 512


def _from_pages(conn: Connection, column: str, aggregate: str, most: int) -> tuple[Any, int]:
    """An aggregate of `value`, which is `column` on every k-th page; and k.

    Live writes lie in time order, so even steps give a smoother timeline than TABLESAMPLE's random pages.
    """
    pages = count_pages(conn)
    step = -(-pages // most) or 1
    # The planner cannot see that each range is one page, and would scan in full or compile the query.
    run(conn, "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)")
    found = one(
        conn,
        f"""SELECT {aggregate} FROM generate_series(0, %(last)s::bigint, %(step)s::bigint) page, LATERAL (
                SELECT {column} AS value FROM foldin.interactions
                WHERE ctid >= format('(%%s,0)', page)::tid AND ctid < format('(%%s,0)', page + 1)::tid
                OFFSET 0) sampled""",
        last=pages - 1,
        step=step,
    )
    return found, step


def sample_times(conn: Connection) -> tuple[Array, int]:
    """When a sample of the interactions happened, and how many interactions each one stands for."""
    packed, step = _from_pages(conn, "happened_at", "string_agg(timestamptz_send(value), '')", TIMED_PAGES)
    seconds = np.frombuffer(packed or b"", ">i8") // 10**6 + POSTGRES_EPOCH
    return seconds.astype("datetime64[s]"), step


def sample_user_ids(conn: Connection) -> list[str]:
    """Some users who have interactions; the busier, the likelier."""
    users = "array_agg(DISTINCT value) FILTER (WHERE value IS NOT NULL)"
    return _from_pages(conn, "user_id", users, USER_PAGES)[0] or []
