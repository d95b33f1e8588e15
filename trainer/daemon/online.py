"""Learning from the change log between generations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sqlalchemy import Engine

from foldin import replica
from foldin.arrays import Array
from foldin.data.changes import DeleteUser, NewInteractions, Position
from foldin.data.corpus import Corpus
from foldin.store import consistent_view, log, training, transaction
from foldin.trainer.daemon import checkpoints
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.fit.learner import Learner

INTERACTIONS_PER_STEP = 200_000


@dataclass
class OnlineModel:
    """The serving generation in memory. Between steps it equals what is stored."""

    snapshot: str | None
    generation: int
    corpus: Corpus
    learner: Learner
    learned: Position
    applied: int  # the corpus holds the log up to here; ahead of `learned` if the snapshot was

    @classmethod
    def load(cls, engine: Engine, folder: Path) -> "OnlineModel":
        with consistent_view(engine) as conn:
            learned = log.position_of(conn, training.read_training(conn).learned)
            snapshot = replica.open_published(conn, folder)
            for entry in replica.entries_after(conn, snapshot.position):
                if entry.position.seq > learned.seq:
                    break
                snapshot.corpus.apply(entry.change)
            learner = checkpoints.restore(conn, snapshot.generation, snapshot.corpus)
        applied = max(learned.seq, snapshot.position.seq)
        return cls(snapshot.id, snapshot.generation, snapshot.corpus, learner, learned, applied)

    def step(self, lease: Lease) -> None:
        """Learn what is new, then save the changed rows and the cursor in one transaction."""
        new: list[tuple[Array, Array, Array]] = []
        erased: list[int] = []
        count, vector_length = 0, self.corpus.item_dense.shape[1]
        with transaction(lease.engine) as conn:
            head = log.head(conn)[0]
            for position, change in replica.entries_after(conn, self.learned):
                if position.seq > self.applied:
                    self.corpus.apply(change)
                if isinstance(change, NewInteractions):
                    new.append((*self.corpus.rows_of(change), change.weights))
                    count += len(change)
                elif isinstance(change, DeleteUser):
                    erased += change.user_keys.tolist()
                self.learned = position
                if count >= INTERACTIONS_PER_STEP or position.seq >= head.seq:
                    break
        if count:
            users, items, weights = (np.concatenate(column) for column in zip(*new, strict=True))
            self.learner.learn(users, items, weights, self.learned.seq)
        if erased:
            self.learner.forget(np.array(erased, np.int64))
        with lease.write(self.learned, learned=self.learned.seq) as conn:
            checkpoints.save_changes(conn, self.generation, self.learner, self.learned.seq, erased)
            if self.corpus.item_dense.shape[1] != vector_length:  # this generation cannot project them
                training.request_retrain(conn)
