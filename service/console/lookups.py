"""What the console reads from a snapshot about given items."""

import re

import numpy as np

from foldin import deadline
from foldin.arrays import Array
from foldin.arrays.keys import ITEM_FEATURES
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.catalogue import ALL_FIELDS
from foldin.data.corpus import Corpus
from foldin.data.features import TEXT_FIELD
from foldin.data.seen import returned_rows
from foldin.schemas.records import Record
from foldin.service.console.messages import Card, Reaction, UnknownFeature
from foldin.service.console.search import search_features
from foldin.snapshot import Snapshot


def item_cards(snapshot: Snapshot, ids: list[str], user_id: str | None = None) -> list[Card]:
    """The items that exist, in the order of `ids`."""
    corpus = snapshot.corpus
    rows = corpus.item_rows(ids)
    rows = rows[rows != MISSING]
    cards: dict[int, Card] = {
        row: {
            "id": corpus.item_ids[row],
            "fields": fields,
            "users": int(corpus.histories.item_counts[row]),
            "eligible": bool(corpus.eligible[row]),
        }
        for row, fields in zip(rows.tolist(), snapshot.catalogue.fields_of(rows, [ALL_FIELDS]), strict=True)
    }
    if user_id is not None and (user := corpus.user_row(user_id)) != MISSING:
        history, returned = corpus.histories.of(user), returned_rows(corpus, user)
        reactions: dict[Reaction, Array] = {
            "disliked": history.items[history.weights < 0],
            "returned": np.intersect1d(returned, history.items[history.weights == 0]),
            "partly returned": np.intersect1d(returned, history.items[history.weights > 0]),
        }
        for reaction, affected in reactions.items():
            for row in np.intersect1d(affected, rows).tolist():
                cards[row]["reaction"] = reaction
    return list(cards.values())


def _similar_feature(corpus: Corpus, name: str) -> str | None:
    """The commonest feature with the same words or, failing that, with the same value in another field."""
    field, _, value = name.partition(":")
    if field == TEXT_FIELD or re.fullmatch(r"[-\d.e+]*\.\.[-\d.e+]*", value):  # A word, or a number's range.
        return None
    for query in (f"{field} {value}", value):
        deadline.check()
        if len(rows := search_features(corpus, query, 1).rows):
            return corpus.feature_names[rows[0]]
    return None


def unknown_features(snapshot: Snapshot, record: Record) -> list[UnknownFeature]:
    """The record's features that no stored item has, and that therefore cannot place it."""
    corpus = snapshot.corpus
    names = list(corpus.item_encoder.encode(record))
    rows = corpus.features.find(ITEM_FEATURES.keys(names)).tolist()
    return [
        {"id": name, "similar": _similar_feature(corpus, name)}
        for name, row in zip(names, rows, strict=True)
        if row == MISSING or not corpus.feature_counts[row]
    ]
