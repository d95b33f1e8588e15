"""Samples of the interactions, whose cost does not grow with the size of the table."""

from typing import Any

import numpy as np
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.store.database import one, run
from foldin.store.facts.clock import POSTGRES_EPOCH
from foldin.store.facts.history import count_pages

TIMED_PAGES = 8_192  # some 600,000 interactions
USER_PAGES = 512


def _aggregate_sample(conn: Connection, column: str, aggregate: str, most_pages: int) -> tuple[Any, int]:
    """Aggregate one column, under the name `value`, over every k-th page. Returns the result and k.

    Live writes lie in time order, so even steps give a smoother timeline than TABLESAMPLE's random pages.
    """
    pages = count_pages(conn)
    step = -(-pages // most_pages) or 1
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
    packed, step = _aggregate_sample(
        conn, "happened_at", "string_agg(timestamptz_send(value), '')", TIMED_PAGES
    )
    seconds = np.frombuffer(packed or b"", ">i8") // 10**6 + POSTGRES_EPOCH
    return seconds.astype("datetime64[s]"), step


def sample_user_ids(conn: Connection) -> list[str]:
    """Some users who have interactions. A user with more of them is likelier to be drawn."""
    users = "array_agg(DISTINCT value) FILTER (WHERE value IS NOT NULL)"
    return _aggregate_sample(conn, "user_id", users, USER_PAGES)[0] or []
