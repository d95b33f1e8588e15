"""Building a snapshot from the stored facts, with weights that are trained afresh or stored already."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

from foldin import replica
from foldin.arrays import packing
from foldin.data.catalogue import Catalogue
from foldin.data.changes import Position, Published
from foldin.data.corpus import Corpus
from foldin.progress import Progress
from foldin.retrieval.indexes import ItemIndexes
from foldin.settings import Settings
from foldin.snapshot import Snapshot
from foldin.store import consistent_view, log, snapshots
from foldin.store.schedule import Mark
from foldin.store.training import Training
from foldin.trainer.daemon import checkpoints, sources
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.fit.learner import Learner


class Built(NamedTuple):
    """Stored, but not served until it is published."""

    generation: int
    snapshot: str
    position: Position
    mark: Mark


def build(lease: Lease, settings: Settings, generation: int | None, progress: Progress) -> Built:
    """A snapshot of `generation`, or of a new one if that is None."""
    started = time.monotonic()
    with consistent_view(lease.engine) as conn:
        position, totals = log.head(conn)
        if generation is None:
            corpus = sources.fresh_corpus(conn)
        else:
            frozen = checkpoints.read_frozen(conn, generation)
            corpus = Corpus(frozen.item_encoder, frozen.user_encoder)
        catalogue = Catalogue()
        for change in sources.stored_changes(conn, progress):
            corpus.apply(change)
            catalogue.apply(corpus, change)
        corpus.histories.compact()
        if generation is not None:
            learner = checkpoints.restore(conn, generation, corpus)
    if generation is None:
        learner = Learner.fit(corpus, settings.model, settings.threads, progress)
        progress("saving the model", 0, 1)
        with lease.write() as conn:
            generation = checkpoints.save_generation(conn, corpus, learner)
        progress("saving the model", 1, 1)
    scorer = learner.scorer(settings.threads)
    del learner  # its accumulators are as large as the vectors, and the indexes need the room
    indexes = ItemIndexes.build(corpus, scorer, settings, progress)

    progress("publishing", 0, 1)
    snapshot = Snapshot(corpus, catalogue, scorer, indexes, generation, position, position.seq)
    extents, file_size = packing.file_layout(snapshot)
    with lease.write() as conn:
        snapshot_id = snapshots.create_snapshot(conn, extents, file_size)
    replica.keep(settings.snapshot_dir, snapshot_id, extents)
    progress("publishing", 1, 1)
    records = len(corpus.items) + int(corpus.user_recorded.sum())
    size = sum(len(extent.data) for extent in extents)
    mark = Mark(position.seq, totals, records, 0, time.monotonic() - started, size)
    return Built(generation, snapshot_id, position, mark)


def publish(lease: Lease, built: Built, status: Training, **training_columns: Any) -> None:
    """Move the pointer. A change of generation also moves the cursor to what the build read."""
    mark = replace(built.mark, at=status.now)
    training_columns |= {"snapshot": built.snapshot, "built": mark}
    if built.generation != status.generation:
        training_columns |= {
            "generation": built.generation,
            "previous": status.generation,
            "learned": mark.seq,
            "trained": mark,
            "error": None,
        }
    with lease.write(built.position, **training_columns) as conn:
        log.append(conn, Published(built.snapshot))


def reject(lease: Lease, began: Training, reason: str, **training_columns: Any) -> None:
    """Count a failed attempt to train as made, so that it is not repeated until the data has grown."""
    mark = Mark(
        began.head, began.totals, began.built.records if began.built else began.totals.edits, began.now
    )
    lease.record(began.position, trained=mark, error=reason, **training_columns)
