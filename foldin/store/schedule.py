"""When the model is due to be trained again, or its snapshot rebuilt.

Each threshold is a share of the data's size, so the cost of rebuilding is constant for each change.
"""

from dataclasses import dataclass

from foldin.store.log import Totals

HOUR, DAY = 3_600, 86_400
FEWEST_EDITS = 1_000
FEWEST_LOG_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Mark:
    """The state of the data that a build read."""

    seq: int
    totals: Totals
    records: int  # items, and users with a record
    at: float  # epoch seconds when the build ended, by the database's clock
    seconds: float = 0  # how long it took
    size: int = 0  # bytes in its snapshot

    def since(self, now: Totals) -> Totals:
        return Totals(*(later - earlier for later, earlier in zip(now, self.totals, strict=True)))


def generation_due(trained: Mark | None, totals: Totals, now: float) -> bool:
    """After the interactions double, after half of the records change, or daily on fresh data."""
    if trained is None:
        return bool(totals.arrived or totals.edits)
    new, stored = trained.since(totals), trained.totals.stored
    daily = now - trained.at > DAY and (new.arrived + new.removed > stored / 100 or new.erasures > 0)
    return new.arrived >= max(stored, 1) or new.edits > trained.records / 2 or daily


def snapshot_due(built: Mark, totals: Totals) -> bool:
    """After a tenth more data, or once replaying the log would slow a restart."""
    new = built.since(totals)
    return (
        new.arrived > built.totals.stored / 10
        or new.edits >= max(built.records / 10, FEWEST_EDITS)
        or new.bytes >= max(built.size / 4, FEWEST_LOG_BYTES)
    )


def snapshot_stale(built: Mark, totals: Totals, now: float) -> bool:
    """Housekeeping, which nobody waits for: soon after data was removed, and hourly after any change."""
    new, age = built.since(totals), now - built.at
    if new.erasures or new.removed:
        return age > max(10 * built.seconds, 10)
    return age > max(20 * built.seconds, HOUR) and bool(new.arrived or new.edits)
