"""Removing what nobody needs any more."""

import ctypes

from foldin.progress import Progress
from foldin.store import generations, history, log, snapshots, training, transaction
from foldin.trainer.daemon.lease import Lease

LOG_GRACE_SECONDS = 30.0  # for services that are still fetching the newest snapshot


def prune(lease: Lease) -> None:
    """Never beside a build, whose generation and snapshot nothing points to yet."""
    with lease.write() as conn:
        generations.prune_generations(conn)
        snapshots.prune_snapshots(conn)
    with lease.write() as conn:
        status = training.read_training(conn)
        if status.built:
            log.prune(conn, min(status.built.seq, status.learned), LOG_GRACE_SECONDS)


def expire(lease: Lease, days: float, progress: Progress) -> None:
    """Delete old interactions a slice at a time, so that each transaction is short."""
    with transaction(lease.engine) as conn:
        slices = history.page_ranges(conn)
    for done, pages in enumerate(slices, 1):
        with lease.write() as conn:
            history.expire(conn, days, pages)
        progress("expiring interactions", done, len(slices))


def return_memory() -> None:
    """glibc keeps what each build's threads have freed, so the process would only ever grow."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
