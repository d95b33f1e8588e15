"""Building a snapshot from the stored facts, with weights that are trained afresh or stored already."""

import time
from contextlib import closing
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

from sqlalchemy import Connection

from foldin import replica
from foldin.arrays import packing
from foldin.data.catalogue import Catalogue
from foldin.data.changes import Position, Published
from foldin.data.corpus import Corpus
from foldin.model import Scorer
from foldin.model.shopping import Shopping, ShoppingNetworks
from foldin.progress import Progress
from foldin.retrieval.indexes import ItemIndexes
from foldin.settings import Settings
from foldin.snapshot import Snapshot
from foldin.store import connect, consistent_view, log, snapshots, training
from foldin.store.facts import history
from foldin.store.schedule import Watermark
from foldin.store.training import Training
from foldin.trainer.daemon import checkpoints, online, sources
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.fit.learner import Learner, warm_up
from foldin.trainer.fit.shopping import fit_shopping
from foldin.trainer.fit.shopping import warm_up as warm_up_shopping


class BuildKind(Enum):
    TRAIN = "train"  # a new generation
    ROLL_BACK = "roll back"  # the previous generation, once it has learned what it missed
    REFRESH = "refresh"  # a new snapshot of the serving generation


class Built(NamedTuple):
    """A snapshot that is stored, but not served until it is published."""

    generation: int | None
    snapshot: str
    position: Position
    watermark: Watermark
    provisional: bool  # a quick first model, which a full training should follow


class Assembled(NamedTuple):
    snapshot: Snapshot
    status: Training  # at the moment that was read
    provisional: bool = False


def compile_kernels(progress: Progress) -> None:
    progress("compiling", 0, 1)
    warm_up()
    warm_up_shopping()
    progress("compiling", 1, 1)


def build(settings: Settings, kind: BuildKind, began: Training, progress: Progress) -> Built:
    """This may run in another process than the leader's, so it makes its own connection."""
    started = time.monotonic()
    lease = Lease(connect(settings.database_url or "", 1), began.fencing_token, began.writes)
    try:
        if kind is BuildKind.REFRESH and began.generation is None:
            snapshot, status, provisional = _untrained_snapshot(lease, settings, progress)
        else:
            snapshot, status, provisional = _trained_snapshot(lease, settings, kind, progress)
        progress("publishing", 0, 1)
        extents, file_size = packing.file_layout(snapshot)
        with lease.write_draft() as conn:
            snapshot_id = snapshots.create_snapshot(conn, extents, file_size)
    finally:
        lease.engine.dispose()
    replica.keep(settings.snapshot_dir, snapshot_id, extents)
    progress("publishing", 1, 1)
    watermark = replace(
        _watermark(status, snapshot.corpus.count_items() + int(snapshot.corpus.user_recorded.sum())),
        seconds=time.monotonic() - started,
        size=sum(len(extent.data) for extent in extents),
        rolled_back=kind is BuildKind.ROLL_BACK,
    )
    return Built(snapshot.generation or None, snapshot_id, status.position, watermark, provisional)


def _watermark(status: Training, records: int) -> Watermark:
    return Watermark(status.head, status.totals, records, status.now, vector_length=status.vector_length)


def _untrained_snapshot(lease: Lease, settings: Settings, progress: Progress) -> Assembled:
    corpus, catalogue = Corpus(), Catalogue()
    with consistent_view(lease.engine) as conn:
        status = training.read_training(conn)
        sources.fill(conn, corpus, progress, catalogue, settings.snapshot_dir)
    snapshot = Snapshot(corpus, catalogue, Scorer.untrained(corpus), ItemIndexes(), position=status.position)
    return Assembled(snapshot, status)


def _trained_snapshot(lease: Lease, settings: Settings, kind: BuildKind, progress: Progress) -> Assembled:
    with consistent_view(lease.engine) as conn:
        status = training.read_training(conn)
        generation = {BuildKind.ROLL_BACK: status.previous, BuildKind.REFRESH: status.generation}.get(kind)
        corpus = checkpoints.empty_corpus(conn, generation) if generation else sources.fresh_corpus(conn)
        catalogue = Catalogue()
        sources.fill(conn, corpus, progress, catalogue, settings.snapshot_dir)
        if generation:
            learner = checkpoints.restore(conn, generation, corpus)
            networks, provisional = checkpoints.read_frozen(conn, generation).shopping, False
        if kind is BuildKind.ROLL_BACK:
            _learn_missed(conn, corpus, learner, status, progress)
    if not generation:
        quick = status.generation is None
        learner = Learner.fit(
            corpus, settings.model, settings.threads, progress, quick, settings.snapshot_dir
        )
        provisional = learner.provisional
        progress("learning baskets", 0, 1)
        networks = ShoppingNetworks() if provisional else fit_shopping(corpus, settings.model.seed)
        progress("saving the model", 0, 1)
        with lease.write_draft() as conn:
            generation = checkpoints.save_generation(conn, corpus, learner, networks)
        progress("saving the model", 1, 1)
    elif kind is BuildKind.ROLL_BACK:
        with lease.write(status.position, previous_arrivals=status.totals.arrived) as conn:
            checkpoints.save_rows(conn, generation, learner)
    progress("counting neighbours", 0, 1)
    scorer = learner.scorer(settings.threads)
    del learner  # its accumulators are as large as the vectors, and the indexes need the room
    indexes = ItemIndexes.build(corpus, scorer, settings, progress)
    progress("counting baskets", 0, 1)
    shopping = Shopping.build(corpus, networks)
    snapshot = Snapshot(
        corpus, catalogue, scorer, indexes, generation, status.position, status.head, shopping=shopping
    )
    return Assembled(snapshot, status, provisional)


def _learn_missed(
    conn: Connection, corpus: Corpus, learner: Learner, status: Training, progress: Progress
) -> None:
    """Teach the previous generation what arrived after it was replaced. The log no longer has that."""
    done, missed = 0, status.totals.arrived - status.previous_arrivals
    with closing(history.read_latest(conn, missed)) as slices:
        for interactions in slices:
            online.learn(learner, corpus, [interactions], seed=status.head + done)
            progress("learning what came since", done := done + len(interactions), missed)


def publish(lease: Lease, built: Built, status: Training, **training_columns: Any) -> None:
    """Point the services at the snapshot. A change of generation also moves the cursor to what was read."""
    watermark = replace(built.watermark, at=status.now)
    training_columns |= {"snapshot": built.snapshot, "built": watermark}
    if built.generation != status.generation:
        training_columns |= {
            "generation": built.generation,
            "previous": status.generation,
            "previous_arrivals": status.learned_arrivals,
            "learned": watermark.seq,
            "trained": watermark,
            "rejection": None,
            "failures": {work: f for work, f in status.failures.items() if work == "housekeeping"},
        }
    with lease.write(built.position, **training_columns) as conn:
        training.check_still_stored(conn, built.generation, built.snapshot)
        log.append(conn, Published(built.snapshot))
        if built.provisional:
            training.request_retrain(conn)


def reject(lease: Lease, began: Training, reason: str, **training_columns: Any) -> None:
    """Count a failed attempt to train as made, so that it is not repeated until the data has grown."""
    watermark = _watermark(began, began.built.records if began.built else began.totals.edits)
    lease.update(began.position, trained=watermark, rejection=reason, **training_columns)
