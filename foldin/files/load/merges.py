"""Merging the visitors that an import found to be users."""

from pydantic import ValidationError

from foldin.files.load.checks import IDS
from foldin.files.source import ImportJob
from foldin.store import transaction
from foldin.store.database import Lock, lock
from foldin.store.facts import transfer, users

MERGES_PER_TRANSACTION = 200  # Each takes a few queries, and other writes of users wait meanwhile.


def _are_ids(*ids: str) -> bool:
    """An event that is not about an item gives a merge without having been checked as a row."""
    try:
        IDS.validate_python(list(ids))
    except ValidationError:
        return False
    return True


def write_merges(job: ImportJob) -> None:
    """A visitor who is merged already stays with that user, so a shared device does not join two people."""
    pairs = [
        (visitor, user) for visitor, user in job.merges.items() if visitor != user and _are_ids(visitor, user)
    ]
    for start in range(0, len(pairs), MERGES_PER_TRANSACTION):
        batch = pairs[start : start + MERGES_PER_TRANSACTION]
        with transaction(job.engine) as conn:
            lock(conn, Lock.PEOPLE)
            merged = transfer.owners(conn, [visitor for visitor, _ in batch])
            new = [pair for pair in batch if pair[0] not in merged]
            job.report.merged += (
                len(new) if job.options.dry_run else users.put_merges(conn, new, job.report.number)
            )
        job.progress("merging visitors", start + len(batch), len(pairs))
