"""Recording the trainer's failures, so that they show in its status and are retried with a backoff."""

from typing import Any

import structlog

from foldin.errors import FoldinError, Unavailable
from foldin.store import schedule
from foldin.store.log import LostPosition
from foldin.store.schedule import Failure, Work
from foldin.store.training import Training
from foldin.system.worker import ChildDied, ChildFailed
from foldin.trainer.daemon.lease import Lease

logger = structlog.get_logger()

# These say nothing about the data or the model, so the same work is tried again.
TRANSIENT = (Unavailable, LostPosition, MemoryError)
ATTEMPTS_BEFORE_GIVING_UP = 3  # for `train --once`; a trainer that keeps running never gives up


def describe(error: Exception) -> str:
    """Text for the status. An unforeseen error's own message is left out, since it may quote users' data."""
    if isinstance(error, ChildDied):
        return f"{error}; it may have run out of memory"
    if isinstance(error, MemoryError):
        return "it ran out of memory"
    if isinstance(error, FoldinError):
        return str(error)
    return f"{error if isinstance(error, ChildFailed) else type(error).__name__}; see the trainer's log"


def keeps_failing(status: Training) -> set[Work]:
    return {
        work for work, failure in status.failures.items() if failure.attempts >= ATTEMPTS_BEFORE_GIVING_UP
    }


class Retries:
    """A new leader does not wait out its predecessor's backoff: the restart may have been the remedy."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._failed_here: set[Work] = set()

    def allow(self, status: Training, work: Work) -> bool:
        return not (
            work in self._failed_here and schedule.backing_off(work, status.failures.get(work), status.now)
        )

    def record(self, status: Training, work: Work, error: Exception | str, **training_columns: Any) -> None:
        reason = error if isinstance(error, str) else describe(error)
        failure = schedule.next_failure(work, status.failures.get(work), reason, status.now)
        unforeseen = error if not isinstance(error, (str, FoldinError)) else None
        logger.error(f"{work} failed", because=reason, attempts=failure.attempts, exc_info=unforeseen)
        self._failed_here.add(work)
        self._lease.update(failures=status.failures | {work: failure}, **training_columns)

    def without(self, status: Training, work: Work) -> dict[Work, Failure]:
        """The failures that are left once `work` has succeeded."""
        return {other: failure for other, failure in status.failures.items() if other != work}

    def are_exhausted(self, status: Training) -> bool:
        """Whether work keeps failing, with no other build due that might get around it."""
        failing = keeps_failing(status) & self._failed_here
        due: dict[Work, bool] = {"training": status.generation_due, "snapshot": status.snapshot_due}
        return bool(failing) and not any(is_due for work, is_due in due.items() if work not in failing)
