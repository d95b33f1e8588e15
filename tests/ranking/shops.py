"""Snapshots for tests, made with no database."""

import random

import numpy as np

from foldin.arrays import packing
from foldin.arrays.keys import USERS
from foldin.data.changes import Entry, NewInteractions, Position, PutItems, factorize, order_keys
from foldin.model.shopping import Shopping
from foldin.ranking import answers
from foldin.retrieval.indexes import ItemIndexes
from foldin.schemas.queries import ITEM_QUERIES
from foldin.schemas.weights import USUAL_WEIGHTS
from foldin.settings import Settings
from foldin.snapshot import Snapshot
from foldin.trainer.fit.learner import Learner
from foldin.trainer.fit.shopping import fit_shopping
from tests.data.catalogue.oracle import random_record

TYPES = ["view"] * 6 + ["purchase", "purchase", "impression", "dislike"]


def interactions(events, start=1_700_000_000, step=1):
    """Each event is (user, item) or (user, item, type), `step` seconds after the one before."""
    types = [event[2] if len(event) > 2 else "view" for event in events]
    return NewInteractions(
        USERS.keys(event[0] for event in events),
        *factorize([event[1] for event in events]),
        *factorize(types),
        np.array([USUAL_WEIGHTS[name] for name in types], np.float32),
        start + step * np.arange(len(events), dtype=np.float64),
    )


def orders(baskets, type="purchase"):
    """Each basket is (user, time, items). A user of None is a guest."""
    lines = [(k, user, time, item) for k, (user, time, items) in enumerate(baskets) for item in items]
    change = interactions([(user or "", item, type) for _, user, _, item in lines])
    change.times = np.array([time for _, _, time, _ in lines], np.float64)
    if type == "purchase":
        change.order_keys = order_keys(*factorize([f"{time}/{k}" for k, _, time, _ in lines]))
        guests = np.array([user is None for _, user, _, _ in lines])
        change.user_keys[guests] = change.order_keys[guests]
    return change


def apply(snapshot, *changes):
    for change in changes:
        snapshot.apply(Entry(Position(snapshot.position.seq + 1), change))
    return snapshot


def untrained(items, events=()):
    """`events` is a list, or interactions that are made already."""
    change = events if isinstance(events, NewInteractions) else interactions(events)
    return apply(Snapshot.empty(), PutItems(items), *([change] if len(change) else []))


def trained(items, events, index_from=10**9, **model):
    start = untrained(items, events)
    start.corpus.sequences.compact()
    start.corpus.histories.compact()
    settings = Settings(threads=1, index_from=index_from, **model)
    scorer = Learner.fit(start.corpus, settings.model, 1).scorer(1)
    indexes = ItemIndexes.build(start.corpus, scorer, settings)
    shopping = Shopping.build(start.corpus, fit_shopping(start.corpus))
    return Snapshot(start.corpus, start.catalogue, scorer, indexes, 1, shopping=shopping)


def copied(snapshot):
    return packing.loads(Snapshot, packing.dumps(snapshot))


def query_of(ranking=None, **query):
    """Unless a ranking is named, the similar items if the query has one, and otherwise recommendations."""
    return ITEM_QUERIES[ranking or ("similar" if {"item_id", "item"} & query.keys() else "recommend")](
        **query
    )


def ask(snapshot, **query):
    return answers.rank(snapshot, query_of(**query))


def ids(ranking):
    return [item["id"] for item in ranking["items"]]


def planted_shop(count, users, seed=0):
    """Random records in groups of 50, and the events of users who mostly keep to two groups."""
    rng, groups = random.Random(seed), count // 50
    records = {f"i{k}": random_record(rng, f"i{k}") for k in range(count)}
    for k, record in enumerate(records.values()):
        record["features"]["group"] = f"g{k % groups}"
    events = [
        (f"u{user}", f"i{group + groups * int(50 * rng.random() ** 2)}", rng.choice(TYPES))
        for user in range(users)
        for group in [*rng.choices([user % groups, (user + 1) % groups], k=14), rng.randrange(groups)]
    ]
    return records, events
