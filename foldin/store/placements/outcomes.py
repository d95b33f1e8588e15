"""What a placement's answers led to. People are resolved on reading, so merges and late events count."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection

from foldin.schemas.weights import USUAL_WEIGHTS, Action, action_of
from foldin.store.database import run, stream
from foldin.store.placements.people import CLOCK_ALLOWANCE
from foldin.store.placements.served import LONGEST_DELAY

EVENTS_PER_READ = 2_000
SLOWEST_CLOCK = timedelta(days=30)  # a device may date a click this long before the report's answers


class Scope(NamedTuple):
    """The answers that a report is about."""

    placement: str
    first_version: int
    last_version: int
    start: datetime
    end: datetime
    bought_until: datetime  # ends the purchases that count for each user, clicked or not


class DayCounts(NamedTuple):
    day: str
    variant: str
    rankings: int
    without_user: int
    clicks: int


class UserSums(NamedTuple):
    """Sums over the people whose first answer came from one variant."""

    variant: str
    users: int
    rankings: int
    clicks: int
    rankings_squared: int
    rankings_by_clicks: int
    clicks_squared: int


class Event(NamedTuple):
    """A click on an item that the person also bought, or what may be a purchase or a return."""

    person: int
    item_id: str
    time: float
    clicked_day: str | None  # of the answer that was clicked; None unless this is a click
    variant: str | None  # of a click's answer; otherwise the person's, if this came during their exposure
    type: str | None
    quantity: float | None
    price: float | None
    order_id: str | None


class Outcomes(NamedTuple):
    days: list[DayCounts]
    users: list[UserSums]
    events: Iterator[Event]  # by person, item and time


def _letters_of(*actions: Action) -> list[str]:
    return [word.replace("_", "") for word in USUAL_WEIGHTS if action_of(word) in actions]


# These tests may pass too much, since `action_of` decides. They only keep most rows in the database.
LETTERS = "translate(lower(type), E' _-\\t\\n', '')"
# Most events have one of the first three types, and comparing with those is far cheaper than LETTERS.
MAY_BE_TRADE = f"""(quantity IS NOT NULL OR order_id IS NOT NULL
    OR type NOT IN ('view', 'impression', 'click') AND {LETTERS} = ANY(%(trades)s))"""
MAY_BE_RETURN = f"(quantity < 0 OR {LETTERS} = ANY(%(returns)s))"
TRADE_COLUMNS = "item_id, happened_at, type, quantity, price, order_id"

# One statement, so that every figure is of the same moment. `served` is read twice, because holding a copy
# of its rows costs more. The first pass counts by user and by day, and all later steps work on those counts.
# Each LATERAL is an index probe, and OFFSET 0 keeps the planner from making it a join over a whole table.
OUTCOMES = f"""
WITH answers AS NOT MATERIALIZED (
    SELECT id, variant, served_at, date_bin('1 day', served_at, '2000-01-01 00:00Z') AS day, item_ids,
        user_key AS served_key
    FROM foldin.served
    WHERE placement = %(placement)s AND version BETWEEN %(first_version)s AND %(last_version)s
        AND served_at >= %(start)s AND served_at < %(end)s AND stored_at > %(stored_after)s
), counts AS MATERIALIZED (
    SELECT served_key, day, variant, count(*) AS rankings, count(served_key) AS with_user,
        min(served_at) AS first_at
    FROM answers GROUP BY GROUPING SETS ((served_key, variant), (day, variant))
), people AS MATERIALIZED (
    SELECT DISTINCT ON (person) person, variant, sum(rankings::int) OVER (PARTITION BY person) AS rankings,
        date_bin('1 second', first_at, '2000-01-01 00:00Z') AS since
    FROM (
        SELECT coalesce(into_key, served_key) AS person, variant, rankings, first_at
        FROM counts LEFT JOIN foldin.aliases ON key = served_key WHERE served_key IS NOT NULL
    ) resolved ORDER BY person, first_at
), tagged AS MATERIALIZED (
    SELECT ranking_id, coalesce(into_key, user_key) AS person, item_id, happened_at
    FROM foldin.interactions LEFT JOIN foldin.aliases ON key = user_key
    WHERE ranking_id IS NOT NULL AND happened_at > %(clicked_after)s AND counts_as > 0
), named_answers AS MATERIALIZED (
    -- As a step of its own, this hashes the few ids that interactions carry, and not all the answers.
    SELECT id, variant, day::date, served_key, item_ids FROM answers
    WHERE id IN (SELECT ranking_id FROM tagged)
), responses AS MATERIALIZED (
    SELECT named_answers.id, variant, day, coalesce(into_key, served_key) AS served_to,
        person, item_id, happened_at
    FROM tagged JOIN named_answers ON named_answers.id = ranking_id
    LEFT JOIN foldin.aliases ON key = served_key
    WHERE item_ids::jsonb ? item_id
), clicks AS MATERIALIZED (
    SELECT DISTINCT id, item_id, variant, day, served_to FROM responses
), followed AS MATERIALIZED (
    SELECT person, least(since, clicked_at) AS since FROM people
    FULL JOIN (SELECT person, min(happened_at) AS clicked_at FROM responses GROUP BY 1) clicked USING (person)
), own_trades AS MATERIALIZED (
    SELECT person, {TRADE_COLUMNS} FROM (
        SELECT person, since, person AS key FROM followed
        UNION ALL SELECT person, since, key FROM followed JOIN foldin.aliases ON into_key = person
    ) ids, LATERAL (
        SELECT {TRADE_COLUMNS} FROM foldin.interactions
        WHERE user_key = key AND happened_at >= since AND {MAY_BE_TRADE} OFFSET 0
    ) trade
    -- The return of an order from before this report takes nothing from it.
    WHERE CASE WHEN order_id IS NOT NULL AND {MAY_BE_RETURN} THEN NOT EXISTS (
        SELECT FROM foldin.interactions earlier
        WHERE earlier.user_key = ANY(person || ARRAY(SELECT key FROM foldin.aliases WHERE into_key = person))
            AND earlier.happened_at < since
            AND (earlier.order_id, earlier.item_id) = (trade.order_id, trade.item_id)
        OFFSET 0
    ) ELSE true END
), orders AS MATERIALIZED (
    SELECT order_id AS ordered, min(person) AS person FROM own_trades WHERE order_id IS NOT NULL GROUP BY 1
), returns_by_order AS (
    -- A return that names only its order is stored as a guest's. The index of orders has no imported rows,
    -- so those take a scan, which is skipped unless something has been imported since the report's start.
    SELECT person, user_key, {TRADE_COLUMNS} FROM orders, LATERAL (
        SELECT * FROM foldin.interactions
        WHERE order_id = ordered AND import_number IS NULL AND user_id IS NULL AND {MAY_BE_RETURN} OFFSET 0
    ) sent
    UNION ALL
    SELECT person, user_key, {TRADE_COLUMNS} FROM orders JOIN foldin.interactions ON order_id = ordered
    WHERE import_number IS NOT NULL AND user_id IS NULL AND {MAY_BE_RETURN} AND EXISTS (
        SELECT FROM foldin.imports
        WHERE kind = 'interactions' AND started_at > (SELECT min(since) FROM followed) - %(allowance)s)
), trades AS MATERIALIZED (
    SELECT * FROM own_trades
    UNION ALL
    SELECT person, {TRADE_COLUMNS} FROM returns_by_order
    WHERE NOT EXISTS (SELECT FROM followed WHERE followed.person = user_key)
), days AS (
    SELECT day, variant, rankings, without_user, coalesce(clicks, 0) AS clicks
    FROM (
        SELECT day::date, variant, rankings, rankings - with_user AS without_user
        FROM counts WHERE day IS NOT NULL
    ) answered
    LEFT JOIN (SELECT day, variant, count(*) AS clicks FROM clicks GROUP BY 1, 2) clicked USING (day, variant)
), user_sums AS (
    SELECT variant, count(*) AS users, sum(rankings) AS rankings, coalesce(sum(clicks), 0) AS clicks,
        sum(rankings * rankings) AS rankings_squared,
        coalesce(sum(rankings * clicks), 0) AS rankings_by_clicks,
        coalesce(sum(clicks * clicks), 0) AS clicks_squared
    FROM people
    LEFT JOIN (SELECT served_to AS person, count(*) AS clicks FROM clicks GROUP BY 1) clicked USING (person)
    GROUP BY variant
)
SELECT person, item_id, date_part('epoch', happened_at) AS time, day::text, variant,
    NULL::text AS type, NULL::float8 AS quantity, NULL::float8 AS price, NULL::text AS order_id,
    NULL::json AS totals
FROM responses WHERE (person, item_id) IN (SELECT person, item_id FROM trades)
UNION ALL
SELECT person, item_id, date_part('epoch', happened_at), NULL,
    CASE WHEN happened_at >= since AND happened_at < %(bought_until)s THEN variant END,
    type, quantity, price, order_id, NULL
FROM trades LEFT JOIN people USING (person)
UNION ALL
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, json_build_array(
    (SELECT coalesce(json_agg(days), '[]') FROM days),
    (SELECT coalesce(json_agg(user_sums), '[]') FROM user_sums))
ORDER BY person NULLS FIRST, item_id, time, day, variant
"""


def read_outcomes(conn: Connection, scope: Scope) -> Outcomes:
    # Today's partition has no statistics yet, and a nested loop chosen on a guess would take hours.
    run(
        conn,
        """SELECT set_config('enable_nestloop', 'off', true), set_config('jit', 'off', true),
                  set_config('work_mem', '64MB', true)""",
    )
    values = scope._asdict() | {
        # This lets the index narrow the scan, whatever the clocks say.
        "stored_after": scope.start - LONGEST_DELAY,
        "allowance": CLOCK_ALLOWANCE,  # A replica's clock dates the answers, and the database's an import.
        "clicked_after": scope.start - SLOWEST_CLOCK,
        "trades": _letters_of(Action.PURCHASE, Action.RETURN),
        "returns": _letters_of(Action.RETURN),
    }
    rows = chain.from_iterable(stream(conn, OUTCOMES, EVENTS_PER_READ, values))
    days, users = next(rows)[-1]
    return Outcomes(
        [DayCounts(**day) for day in days],
        [UserSums(**sums) for sums in users],
        (Event(*row[:-1]) for row in rows),
    )
