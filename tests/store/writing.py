"""Writes as the service makes them, and the state that they lead to."""

import numpy as np

from foldin.data.corpus import Corpus
from foldin.schemas.records import INTERACTION, validate_record
from foldin.schemas.weights import Weights
from foldin.store import log, transaction
from foldin.store.database import run
from foldin.store.facts.interactions import record_interactions


def write(engine, function, *arguments, **options):
    with transaction(engine) as conn:
        return function(conn, *arguments, **options)


def record(engine, interactions):
    return write(
        engine, record_interactions, [validate_record(INTERACTION, i) for i in interactions], Weights({}, 4)
    )


def sql(engine, statement, **values):
    with transaction(engine) as conn:
        cursor = run(conn, statement, **values)
        return cursor.fetchall() if cursor.description else None


def logged(engine):
    position, entries = log.Position(), []
    while found := write(engine, log.read, position):
        entries += found
        position = found[-1].position
    return entries


def replayed(engine):
    corpus = Corpus()
    for entry in logged(engine):
        corpus.apply(entry.change)
    return corpus


def history(corpus, user_id):
    row = corpus.user_row(user_id)
    return corpus.item_ids.take(corpus.histories.of(row).items) if row >= 0 else []


def eligible(corpus):
    return set(corpus.item_ids.take(np.flatnonzero(corpus.eligible)))
