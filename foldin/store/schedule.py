"""When the trainer's work is due: a new generation, a new snapshot, or another try after a failure.

Each threshold is a share of the data's size, so the cost of rebuilding is constant for each change.
Times are epoch seconds by the database's clock, which may have been set back since they were stored.
"""

from dataclasses import dataclass
from typing import Literal

from foldin.store.log import Totals

HOUR, DAY = 3_600, 86_400
FEWEST_EDITS = 1_000
FEWEST_LOG_BYTES = 32 * 2**20

Work = Literal["training", "snapshot", "online_learning", "housekeeping"]
LONGEST_BACKOFF: dict[Work, float] = {
    "training": HOUR,
    "snapshot": HOUR,
    "online_learning": 60,
    "housekeeping": 600,
}


@dataclass(frozen=True)
class Watermark:
    """How far the data had got when a build read it."""

    seq: int
    totals: Totals
    records: int  # items, and users with a record
    at: float  # when the build ended
    seconds: float = 0  # how long it took
    size: int = 0  # bytes in its snapshot
    vector_length: int = 0  # of the items' own vectors
    rolled_back: bool = False

    def since(self, now: Totals) -> Totals:
        return Totals(*(later - earlier for later, earlier in zip(now, self.totals, strict=True)))

    def age(self, now: float) -> float:
        """A mark from the future counts as old, so that a build soon replaces it."""
        return abs(now - self.at)


@dataclass(frozen=True)
class Failure:
    """Work that has failed at each attempt since `since`."""

    error: str
    attempts: int
    since: float
    retry_at: float


def next_failure(work: Work, last: Failure | None, error: str, now: float) -> Failure:
    """The first retry is immediate. Later ones wait as long as the work has been failing, so waits double."""
    if last is None:
        return Failure(error, 1, now, now)
    attempts, since = last.attempts + 1, min(last.since, now)
    # The bound by attempts is for two failures that had a long outage between them.
    return Failure(error, attempts, since, now + min(max(now - since, 1), 4**attempts, LONGEST_BACKOFF[work]))


def backing_off(work: Work, failure: Failure | None, now: float) -> bool:
    return failure is not None and 0 < failure.retry_at - now <= LONGEST_BACKOFF[work]


def generation_due(trained: Watermark | None, totals: Totals, vector_length: int, now: float) -> bool:
    """Whether enough has changed that a model can learn from. Only doubling overrules a rollback."""
    if trained is None:
        return bool(totals.arrived or totals.edits)
    new, stored = trained.since(totals), trained.totals.stored
    doubled = new.arrived >= max(stored, 1)
    if doubled or trained.rolled_back:
        return doubled
    daily = trained.age(now) > DAY and (new.arrived + new.removed > stored / 100 or new.erasures > 0)
    return daily or new.described > trained.records / 2 or vector_length not in (0, trained.vector_length)


def snapshot_due(built: Watermark, totals: Totals) -> bool:
    """After a tenth more data, or once replaying the log would slow a restart."""
    new = built.since(totals)
    return (
        new.arrived > built.totals.stored / 10
        or new.edits >= max(built.records / 10, FEWEST_EDITS)
        or new.bytes >= max(built.size / 4, FEWEST_LOG_BYTES)
    )


def snapshot_stale(built: Watermark, totals: Totals, wanted_seq: int, now: float) -> bool:
    """Soon after a removal or a request, and hourly after any change. `state` does not wait for this."""
    new, age = built.since(totals), built.age(now)
    if new.erasures or new.removed or wanted_seq > built.seq:
        return age > max(10 * built.seconds, 10)
    return age > max(20 * built.seconds, HOUR) and bool(new.arrived or new.edits)
