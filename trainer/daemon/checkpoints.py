"""Saving a learner to Postgres, and restoring it."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from foldin.arrays import Array, packing
from foldin.data.changes import Learned
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder
from foldin.errors import RejectedModel
from foldin.model import ModelConfig, Patch
from foldin.model.shopping import ShoppingNetworks
from foldin.store import generations, log
from foldin.trainer.fit.learner import Learner


@dataclass
class Frozen:
    """The parts of a generation that never change, and without which its weights mean nothing."""

    item_encoder: Encoder
    user_encoder: Encoder
    config: ModelConfig
    shopping: ShoppingNetworks


def _check_finite(rows: Array) -> None:
    if rows.size and not np.isfinite([rows.min(), rows.max()]).all():
        raise RejectedModel("training diverged: some weights are not finite")


def save_generation(conn: Connection, corpus: Corpus, learner: Learner, shopping: ShoppingNetworks) -> int:
    """Store a learner that was just fitted, and return its generation."""
    keys, rows, _ = learner.take_changes()
    _check_finite(rows)
    frozen = Frozen(corpus.item_encoder, corpus.user_encoder, learner.config, shopping)
    generation = generations.create_generation(conn, packing.dumps(frozen), learner.report)
    generations.add_rows(conn, generation, keys, rows)
    return generation


def save_rows(conn: Connection, generation: int, learner: Learner) -> list[Patch]:
    """Store the rows that changed, and return the patches that make the same change in a service."""
    keys, rows, patches = learner.take_changes()
    _check_finite(rows)
    if len(keys):
        generations.replace_rows(conn, generation, keys, rows)
    return patches


def save_changes(
    conn: Connection, generation: int, learner: Learner, learned: int, erased: list[int]
) -> None:
    """Store the rows that changed, and log what the services need of them.

    The learner has read the log up to the entry `learned`, in which the users `erased` were erased.
    """
    patches = save_rows(conn, generation, learner)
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


def empty_corpus(conn: Connection, generation: int) -> Corpus:
    """A corpus that turns records into the features that the generation was trained on."""
    frozen = read_frozen(conn, generation)
    return Corpus(frozen.item_encoder, frozen.user_encoder)


def restore(conn: Connection, generation: int, corpus: Corpus) -> Learner:
    config = read_frozen(conn, generation).config
    return Learner.restore(corpus, config, generations.read_rows(conn, generation))
