"""Corpora with planted tastes, and ways to ask about them."""

import numpy as np

from foldin.arrays import packing
from foldin.arrays.keys import USERS
from foldin.data.changes import NewInteractions, PutItems, factorize
from foldin.data.corpus import Corpus
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.learner import Learner
from tests.shop import shop_interactions, shop_items

DAY = 86_400


def interactions(records, start=1e9):
    """Unless a record has a timestamp, they arrive a microsecond apart."""
    ids, codes = factorize([record["item_id"] for record in records])
    return NewInteractions(
        USERS.keys(record["user_id"] for record in records),
        ids,
        codes,
        [""],
        np.zeros(len(records), np.int32),
        np.array([record.get("weight", 1) for record in records], np.float32),
        np.array([record.get("timestamp", start + at * 1e-6) for at, record in enumerate(records)], float),
    )


def likes(users, items, **more):
    return [{"user_id": user, "item_id": item, **more} for user in users for item in items]


def corpus_of(items, records):
    corpus = Corpus()
    if items:
        corpus.apply(PutItems(items))
    corpus.apply(interactions(records))
    return corpus


def copied(value):
    return packing.loads(type(value), packing.dumps(value))


def clustered(users=300, clusters=8, size=30, each=10, seed=0):
    """Items `3-7`, of cluster 3, which its tag tells and its colour does not; users `3-u19` keep to it."""
    rng = np.random.default_rng(seed)
    items = [
        {"id": f"{cluster}-{k}", "features": {"tag": f"t{cluster}", "colour": f"c{rng.integers(5)}"}}
        for cluster in range(clusters)
        for k in range(size)
    ]
    chances = 1 / np.arange(3, size + 3)
    records = [
        {"user_id": f"{user % clusters}-u{user}", "item_id": f"{user % clusters}-{k}"}
        for user in range(users)
        for k in rng.choice(size, each, replace=False, p=chances / chances.sum())
    ]
    return items, [records[at] for at in rng.permutation(len(records))]


class Trained:
    """A learner and its scorer on one corpus, kept level as the trainer and the service keep them."""

    def __init__(self, items=None, records=None, corpus=None, **settings):
        items = shop_items() if items is None else items
        self.corpus = corpus or corpus_of(items, shop_interactions() if records is None else records)
        self.learner = Learner.fit(self.corpus, ModelSettings(**settings))
        self.stored = [self.learner.take_changes()[:2]]
        self.scorer = self.learner.scorer()

    def apply(self, change):
        self.scorer.refresh(self.corpus, self.corpus.apply(change))

    def put(self, *items):
        self.apply(PutItems(list(items)))

    def learn(self, records, seed=0):
        """Returns the keys of the rows that changed."""
        self.apply(change := interactions(records, start=2e9 + seed))
        self.learner.learn(*self.corpus.rows_of(change), change.weights, seed)
        keys, rows, patches = self.learner.take_changes()
        self.stored.append((keys, rows))
        for patch in patches:
            self.scorer.apply(self.corpus, copied(patch))
        return keys

    def query(self, user):
        return self.scorer.query(self.corpus, self.scorer.user_subject(self.corpus, user))

    def best(self, query, banned, n=10):
        order = np.argsort(-query.scan(), kind="stable")
        return self.corpus.item_ids.take(order[~np.isin(order, banned)][:n])

    def for_user(self, user, n=10):
        row = self.corpus.user_row(user)
        return self.best(self.scorer.for_user(self.corpus, row), self.corpus.histories.of(row).items, n)

    def for_visitor(self, *items, n=10, record=None):
        rows = self.corpus.item_rows(items)
        return self.best(self.scorer.for_user(self.corpus, session=rows, record=record), rows, n)

    def like(self, item, n=10):
        row = self.corpus.item_row(item)
        return self.best(self.scorer.like_item(self.corpus, row), [row], n)


def count(prefix, ids):
    return sum(name.startswith(prefix) for name in ids)
