"""A learner, on its way into Postgres and back."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from foldin.arrays import Array, packing
from foldin.data.changes import Learned
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder
from foldin.errors import RejectedModel
from foldin.model import Recipe
from foldin.store import generations, log
from foldin.trainer.fit.learner import Learner


@dataclass
class Frozen:
    """What gives a generation's rows their meaning."""

    item_encoder: Encoder
    user_encoder: Encoder
    recipe: Recipe


def _check_finite(rows: Array) -> None:
    if rows.size and not np.isfinite([rows.min(), rows.max()]).all():
        raise RejectedModel("training diverged: some weights are not finite")


def save_generation(conn: Connection, corpus: Corpus, learner: Learner) -> int:
    """Store a learner that was just fitted, and return its generation."""
    keys, rows, _ = learner.take_changes()
    _check_finite(rows)
    frozen = Frozen(corpus.item_encoder, corpus.user_encoder, learner.recipe)
    generation = generations.create_generation(conn, packing.dumps(frozen), learner.report)
    generations.add_rows(conn, generation, keys, rows)
    return generation


def save_changes(
    conn: Connection, generation: int, learner: Learner, learned: int, erased: list[int]
) -> None:
    """Store the rows that changed, and log what the services need of them.

    The learner has read the log up to the entry `learned`, and this step of it `erased` these users.
    """
    keys, rows, patches = learner.take_changes()
    _check_finite(rows)
    if len(keys):
        generations.replace_rows(conn, generation, keys, rows)
    if erased:  # an earlier checkpoint, or a retrain, may have stored their rows after the erasure
        generations.erase_rows(conn, erased)
    if patches:
        log.append(conn, *(Learned(generation, np.frombuffer(packing.dumps(p), np.uint8)) for p in patches))
    # The log's lock is now held, so this sees every erasure that the learner has yet to read.
    if any(len(patch.users.keys) for patch in patches) and (unread := log.erased_after(conn, learned)):
        generations.erase_rows(conn, unread)
        log.erase(conn, np.array(unread, np.int64), after=learned)


def read_frozen(conn: Connection, generation: int) -> Frozen:
    return packing.loads(Frozen, generations.read_frozen(conn, generation))


def restore(conn: Connection, generation: int, corpus: Corpus) -> Learner:
    recipe = read_frozen(conn, generation).recipe
    return Learner.restore(corpus, recipe, generations.read_rows(conn, generation))
