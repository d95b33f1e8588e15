"""Learning from the change log between generations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sqlalchemy import Engine

from foldin import replica
from foldin.data.changes import DeleteUser, NewInteractions, Position
from foldin.data.corpus import Corpus
from foldin.store import consistent_view, log, training, transaction
from foldin.trainer.daemon import checkpoints
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.fit.learner import Learner

INTERACTIONS_PER_STEP = 200_000


def learn(learner: Learner, corpus: Corpus, batches: list[NewInteractions], seed: int) -> None:
    """Take one online step on interactions that the corpus already holds."""
    columns = ((*corpus.rows_of(batch), batch.weights) for batch in batches)
    users, items, weights = (np.concatenate(column) for column in zip(*columns, strict=True))
    learner.learn(users, items, weights, seed)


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
        new: list[NewInteractions] = []
        erased: list[int] = []
        count = 0
        with transaction(lease.engine) as conn:
            head = log.head(conn)[0]
            for position, change in replica.entries_after(conn, self.learned):
                if position.seq > self.applied:
                    self.corpus.apply(change)
                if isinstance(change, NewInteractions):
                    new.append(change)
                    count += len(change)
                elif isinstance(change, DeleteUser):
                    erased += change.user_keys.tolist()
                self.learned = position
                if count >= INTERACTIONS_PER_STEP or position.seq >= head.seq:
                    break
        if count:
            learn(self.learner, self.corpus, new, seed=self.learned.seq)
        if erased:
            self.learner.forget(np.array(erased, np.int64))
        with lease.write(self.learned, learned=self.learned.seq) as conn:
            checkpoints.save_changes(conn, self.generation, self.learner, self.learned.seq, erased)
