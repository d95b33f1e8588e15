"""Corpora made from interactions that are written out as dicts."""

import numpy as np

from foldin.arrays.keys import USERS
from foldin.data.changes import NewInteractions, factorize, order_keys
from foldin.data.corpus import Corpus
from foldin.schemas.weights import Weights

WEIGHTS = Weights({}, 4)


def event(type=None, item="hat", user="ann", **fields):
    return {"type": type, "item": item, "user": user} | fields


def weight_of(event):
    return WEIGHTS.of(event["type"], event.get("weight"), event.get("rating"), event.get("quantity", 1) < 0)


def change(events):
    """Events with no `time` happen in the order given."""
    return NewInteractions(
        USERS.keys(event["user"] for event in events),
        *factorize([event["item"] for event in events]),
        *factorize([event["type"] or "" for event in events]),
        np.array([weight_of(event) for event in events], np.float32),
        np.array([event.get("time", at) for at, event in enumerate(events)], np.float64),
        np.array([event.get("quantity", np.nan) for event in events], np.float32),
        order_keys(*factorize([event.get("order", "") for event in events])),
    )


def corpus_of(*batches):
    corpus = Corpus()
    for events in batches:
        corpus.apply(change(events))
    return corpus
