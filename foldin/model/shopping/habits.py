"""What a user's own events say about each item that they have had: how often, and how lately."""

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_helper
from foldin.data.sequences import RETURN
from foldin.model.shopping.baskets import SESSION_GAP
from foldin.model.shopping.companions import ZERO
from foldin.model.shopping.votes import Scratch, Tables, is_line

DAY = 86_400
RECENT_EVENTS = 3_000  # the most that are read of one user

# What is tallied for each item, with the scale at which it enters the network as log2(1 + scale * value).
# A visit is an order, or a session in a shop without orders. A look is any other positive event.
TALLIES = {
    "visits": 1,
    "visits_by_week": 10,  # these three are decayed by age, with half-lives of 7.5, 30 and 120 days
    "visits_by_month": 10,
    "visits_by_season": 10,
    "visits_of_last_2": 10,  # these three are decayed by the number of later visits
    "visits_of_last_8": 10,
    "visits_of_last_32": 10,
    "small_visits": 10,  # each counts less the more items it had
    "days_since_last": 1,
    "days_since_first": 1,
    "visits_since_last": 1,
    "visits_since_first": 1,
    "last_quantity": 1,
    "had": 1,
    "returns": 1,
    "looks_today": 3,
    "looks_now": 3,
}
(
    VISITS,
    BY_WEEK,
    BY_MONTH,
    BY_SEASON,
    OF_2,
    OF_8,
    OF_32,
    SMALL,
    DAYS_LAST,
    DAYS_FIRST,
    VISITS_LAST,
    VISITS_FIRST,
    QUANTITY,
    HAD,
    RETURNS,
    LOOKS_TODAY,
    LOOKS_NOW,
) = range(len(TALLIES))
# What describes the user, whatever the item.
TOTALS = {
    "all_visits": 1,
    "all_visits_by_month": 1,
    "all_visits_by_season": 1,
    "visit_size": 1,
    "visits_per_item": 1,
    "days_away": 1,
}
ALL_VISITS, MONTHLY_VISITS, SEASONAL_VISITS, VISIT_SIZE, VISITS_PER_ITEM, DAYS_AWAY = range(len(TOTALS))
TALLY_COUNT, TOTAL_COUNT = len(TALLIES), len(TOTALS)


@bare_helper
def enlist(scratch: Scratch, rows: Array, count: int, item: int) -> int:
    """Give an item a position among the first `count` of `rows` if it has none. Returns the new count."""
    if not scratch.slots[item]:
        scratch.slots[item], rows[count] = count + 1, item
        count += 1
    return count


@bare_helper
def _visit_start(tables: Tables, start: int, last: int) -> tuple[int, int]:
    """The first line of the visit whose last line is at `last`, and how many lines it has."""
    events, first, size = tables.events, last, 1
    for at in range(last - 1, start - 1, -1):
        if is_line(tables, at):
            gap = events.times[first] - events.times[at]
            if (
                gap > 0 and events.orders[at] != events.orders[first]
                if tables.by_orders
                else gap > SESSION_GAP
            ):
                break
            first, size = at, size + 1
    return first, size


@bare_helper
def tally(
    tables: Tables, scratch: Scratch, span: tuple[int, int], now: float, rows: Array, tallies: Array
) -> int:
    """List the items of the events in `span` in `rows`, and add up their `tallies`, which start at zero.

    Writes the TOTALS in the scratch, and returns how many items there are.
    """
    events, (start, stop) = tables.events, span
    totals, steps = scratch.totals, scratch.steps
    steps[VISITS], totals[MONTHLY_VISITS], totals[SEASONAL_VISITS], totals[DAYS_AWAY] = 1, 0, 0, 0
    count = visits = lines = had = ZERO
    visit_start, days = stop, 0.0
    for at in range(stop - 1, start - 1, -1):
        if events.weights[at] <= 0 and events.actions[at] != RETURN:
            continue
        count = enlist(scratch, rows, count, events.items[at])
        slot, age = scratch.slots[events.items[at]] - 1, max(now - events.times[at], 0.0)
        if events.actions[at] == RETURN:
            tallies[slot, RETURNS] += 1
        elif not is_line(tables, at):
            if age < 10 * DAY:
                tallies[slot, LOOKS_TODAY] += np.exp2(-age / DAY)
                tallies[slot, LOOKS_NOW] += np.exp2(-age / SESSION_GAP)
        else:
            if at < visit_start:
                visit_start, size = _visit_start(tables, start, at)
                days, season = age / DAY, np.exp2(-age / (120 * DAY))
                steps[BY_WEEK], steps[BY_MONTH], steps[BY_SEASON] = season**16, season**4, season
                later = np.exp2(-visits / 32)
                steps[OF_2], steps[OF_8], steps[OF_32] = later**16, later**4, later
                steps[SMALL] = season / np.sqrt(size)
                totals[MONTHLY_VISITS] += season**4
                totals[SEASONAL_VISITS] += season
                totals[DAYS_AWAY] = totals[DAYS_AWAY] if visits else days
                visits += 1
            if not tallies[slot, HAD]:
                tallies[slot, HAD], tallies[slot, QUANTITY] = 1, events.quantities[at]
                tallies[slot, DAYS_LAST], tallies[slot, VISITS_LAST] = days, visits - 1
                had += 1
            elif tallies[slot, VISITS_FIRST] == visits - 1:  # it was in this visit already
                continue
            tallies[slot, DAYS_FIRST], tallies[slot, VISITS_FIRST] = days, visits - 1
            for column in range(SMALL + 1):
                tallies[slot, column] += steps[column]
            lines += 1
    totals[ALL_VISITS] = visits
    totals[VISIT_SIZE], totals[VISITS_PER_ITEM] = lines / max(visits, 1), lines / max(had, 1)
    return count
