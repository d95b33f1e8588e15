"""Compiles, or loads from the cache, every kernel that a request or an applied change can reach."""

import numpy as np

from foldin import index, model
from foldin.arrays import NO_ROWS
from foldin.arrays.keys import USERS
from foldin.arrays.rowset import RowSet
from foldin.data.changes import Change, DeleteItems, Entry, MergeUsers, NewInteractions, Position, PutItems
from foldin.model.shopping.lookalikes import lookalikes
from foldin.ranking import features
from foldin.ranking.ranker import Ranker
from foldin.retrieval import sketches
from foldin.retrieval.picking import best_allowed
from foldin.schemas.queries import ITEM_QUERIES
from foldin.snapshot import Snapshot


def _changes() -> list[Change]:
    users, zeros = USERS.keys(["u", "v"]), np.zeros(2, np.int32)
    return [
        PutItems([{"id": name, "features": {"kind": name}, "group": name} for name in "abc"]),
        NewInteractions(users, ["a"], zeros, [""], zeros, np.ones(2, np.float32), np.ones(2)),
        NewInteractions(users, ["b"], zeros, ["impression"], zeros, np.zeros(2, np.float32), np.ones(2)),
        MergeUsers(users[:1], int(users[1])),
        DeleteItems(["c"]),
    ]


def warm_up() -> None:
    model.warm_up()
    index.warm_up()
    snapshot = Snapshot.empty()
    for change in _changes():
        snapshot.apply(Entry(Position(), change))
    for rules in ({}, {"boost": [{"filter": {"kind": {"$gt": "a", "$ne": "c"}}, "by": 2}]}):
        for name, kind in ITEM_QUERIES.items():
            subject = {"item_id": "a"} if name == "similar" else {"user_id": "v", "item_ids": ["b"]}
            Ranker(snapshot, kind.model_validate(subject | rules)).page(0, 10)
    if item := snapshot.scorer.like_item(snapshot.corpus, 0):
        sketches.query_point(item)
    row = np.zeros(1, np.int32)
    lookalikes(snapshot.shopping.counts, snapshot.corpus, row, row, 1)
    best_allowed(RowSet.of_rows(row, 1), NO_ROWS, np.zeros(1, np.float32), snapshot.corpus.items.keys, 1)
    RowSet.of_rows(row, 1).assign(row, RowSet.of_rows(row, 1).contains(row))
    sketches.item_points(snapshot.corpus, snapshot.scorer, NO_ROWS)
    features.cosines(np.ones((1, 1), np.float32), np.zeros(1, np.int32), np.ones(1, np.float32))
