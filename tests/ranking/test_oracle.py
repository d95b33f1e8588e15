"""Every item ranking against brute force. The oracle takes learned scores from the model, and no more."""

import math
import operator
import random
from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldin.arrays.keys import ITEMS
from foldin.data.changes import DeleteItems, PutItems
from foldin.index import Index
from foldin.ranking import search
from foldin.ranking.rules import boosts
from foldin.ranking.subjects import SUBJECTS
from foldin.ranking.subjects.subject import Notes
from foldin.schemas.weights import USUAL_WEIGHTS
from tests.data.catalogue.oracle import filters, kind, matches, random_record, values_of
from tests.ranking.oracle import penalties, window_scores
from tests.ranking.shops import apply, ask, copied, ids, interactions, planted_shop, query_of, trained

SMALL, LARGE = 100, 3_000


@cache
def prepared(count):
    records, events = planted_shop(count, users=count // 4)
    for k in range(0, count // 5):
        records[f"i{k}"]["group"] = f"product{k // 4}"
    return records, events, trained(list(records.values()), events, index_from=1_000, dim=16, epochs=4)


def lifted(score, lift):
    return boosts.KNEE * math.sinh(math.asinh(score / boosts.KNEE) + lift) if lift else score


class World:
    """A snapshot, and beside it the same facts as plain records and events."""

    def __init__(self, count):
        records, events, snapshot = prepared(count)
        self.count, self.records, self.events, self.snapshot = (
            count,
            dict(records),
            list(events),
            copied(snapshot),
        )

    def edit(self, rng):
        named = [f"i{k}" for k in rng.sample(range(self.count + 20), 14)]
        self.records |= {key: random_record(rng, key) for key in named[:8]}
        self.records = {key: item for key, item in self.records.items() if key not in named[8:10]}
        self.records[named[0]]["group"] = f"product{rng.randrange(3)}"
        events = [
            (f"u{rng.randrange(3)}", key, rng.choice(["view", "dislike", "impression"])) for key in named[10:]
        ]
        apply(
            self.snapshot,
            PutItems([self.records[key] for key in named[:8]]),
            DeleteItems(named[8:10]),
            interactions(events, start=1_700_000_000 + len(self.events)),
        )
        self.events += events

    def withheld(self, query):
        signs, types, seen = {}, set(), query.get("exclude_seen", "ranking" not in query)
        for user, item, word in self.events:
            if user == query.get("user_id"):
                signs[item] = USUAL_WEIGHTS[word] or signs.get(item, 0)
                types.add((item, word))
        past = {
            item
            for item, sign in signs.items()
            if sign < 0 or (sign if seen is True else any((item, word) in types for word in seen or ()))
        }
        about = {*query.get("item_ids", ()), query.get("item_id")}
        groups = {self.records.get(key, {}).get("group") for key in about | (past if seen else set())} - {
            None
        }
        variants = {key for key, record in self.records.items() if record.get("group") in groups}
        if query.get("ranking") == "again":
            past |= {key for key in self.records if signs.get(key, 0) <= 0}
        return past | about | variants | {*query.get("exclude", ())}

    def timed_events(self):
        return [(*event, 1_700_000_000 + at) for at, event in enumerate(self.events)]

    def plain_scores(self, query):
        """By item, and whether they are log odds."""
        corpus, scorer = self.snapshot.corpus, self.snapshot.scorer
        if query.get("ranking") in ("popular", "trending"):
            found = window_scores(self.timed_events(), query)
            return {key: float(np.float32(found.get(key, 0))) for key in self.records}, False
        if "ranking" in query or query.get("exclude_seen", True) is not True:
            # These scores come from networks. Every item is scored, in other batches than a ranking uses.
            asked = {name: query[name] for name in ("ranking", "user_id", "item_ids") if name in query}
            asked = query_of(**asked, exclude_seen=False)
            own = SUBJECTS[type(asked)](self.snapshot, asked, Notes(corpus)).scores
            rows = np.arange(len(corpus.items), dtype=np.int32)
            scores = np.concatenate([own.score(part) for part in np.array_split(rows[::-1], 7)])[::-1]
            return dict(zip(corpus.item_ids.take(rows), scores.tolist(), strict=True)), own.are_log_odds
        if "item_id" in query:
            subject = scorer.like_item(corpus, corpus.item_row(query["item_id"]))
        else:
            session = corpus.item_rows(query.get("item_ids", ()))
            subject = scorer.for_user(
                corpus, corpus.user_row(query.get("user_id", "")), session[session >= 0]
            )
        scores = scorer.popularity if subject is None else subject.scan()
        return dict(zip(corpus.item_ids.take(np.arange(len(scores))), scores.tolist(), strict=True)), bool(
            subject
        )

    def scores(self, query):
        """Of every item that may be ranked, best first."""
        (plain, log_odds), withheld, found = self.plain_scores(query), self.withheld(query), {}
        for key, penalty in penalties(self.timed_events(), query.get("user_id"), self.records).items():
            if key in plain:
                plain[key] = plain[key] - penalty if log_odds else lifted(plain[key], -penalty)
        for key in query.get("candidates", self.records):
            item = self.records.get(key)
            if item and item["available"] and key not in withheld and matches(item, query.get("filter", {})):
                lift = sum(math.log(r["by"]) for r in query.get("boost", ()) if matches(item, r["filter"]))
                found[key] = lifted(plain[key], lift)
        return dict(sorted(found.items(), key=lambda pair: (-pair[1], ITEMS.key(pair[0]))))

    def capped(self, keys, query):
        counts, kept = Counter(), []
        for key in keys:
            held = {
                (name, kind(value), value)
                for name in query.get("max_per", ())
                for value in values_of(self.records[key], name)
            }
            caps = {value: query["max_per"][value[0]] for value in held}
            if group := self.records[key].get("group"):
                caps[group] = 1
            if all(counts[value] < most for value, most in caps.items()):
                counts.update(caps.keys())
                kept.append(key)
        return kept

    def diversified(self, scores, diversity):
        """Maximal marginal relevance over the pool, and then the other items in their order."""
        corpus, size = self.snapshot.corpus, round(50 + 200 * diversity)
        pool, found = dict(list(scores.items())[:size]), {}
        spread = max(pool.values(), default=0) - min(pool.values(), default=0)
        weight, nearest = (spread or 1) * diversity / (1.1 - diversity), dict.fromkeys(pool, 0)
        rows = corpus.item_rows(pool)
        while left := {key: pool[key] - weight * nearest[key] for key in pool if key not in found}:
            best = max(left, key=left.get)
            found[best] = left[best]
            if like := self.snapshot.scorer.like_item(corpus, corpus.item_row(best)):
                for key, likeness in zip(pool, like.score(rows).tolist(), strict=True):
                    nearest[key] = max(nearest[key], min(likeness, 1))
        return found | {key: score - weight for key, score in scores.items() if key not in pool}


item_ids = st.integers(0, SMALL + 20).map("i{}".format)
personal = st.fixed_dictionaries(
    {"user_id": st.sampled_from(["u0", "u1", "u2", "u7", "stranger"])},
    optional={
        "item_ids": st.lists(item_ids, max_size=3),
        "exclude_seen": st.booleans() | st.lists(st.sampled_from(["purchase", "impression"]), max_size=2),
    },
)
windows = st.fixed_dictionaries(
    {"ranking": st.sampled_from(["popular", "trending"])},
    optional={"days": st.sampled_from([2**-10, 2**-6]), "types": st.just(["purchase"])},
)
carts = st.fixed_dictionaries(
    {"ranking": st.just("together"), "item_ids": st.lists(item_ids, min_size=1, max_size=3)}
)
subjects = st.one_of(
    st.fixed_dictionaries({"item_id": st.integers(0, SMALL - 1).map("i{}".format)}),
    personal,
    st.builds(operator.or_, personal, windows),
    st.builds(operator.or_, personal, st.just({"ranking": "again"})),
    st.builds(operator.or_, personal, carts),
)
broad = st.sampled_from(
    [{}, {"stock": {"$ne": 1}}, {"brand": {"$exists": True}}, {"tags": {"$nin": ["a", 7]}}]
)
boost = st.fixed_dictionaries({"filter": filters | broad, "by": st.sampled_from([0.01, 0.5, 1, 2, 300])})
rules = st.fixed_dictionaries(
    {"n": st.sampled_from([10, 1, 7, 40, 300, 1_000]), "offset": st.sampled_from([0, 0, 3, 10, 45, 1_500])},
    optional={
        "filter": broad | filters,
        "exclude": st.lists(item_ids, max_size=20),
        "max_per": st.dictionaries(
            st.sampled_from(["group", "brand", "tags"]), st.integers(1, 30), max_size=2
        ),
        "boost": st.lists(boost, max_size=3),
        "diversity": st.sampled_from([0, 0.05, 0.3, 1]),
    },
)
candidates = st.sampled_from([False, False, False, True]).flatmap(
    lambda given: st.fixed_dictionaries({"candidates": st.lists(item_ids)} if given else {})
)
queries = st.builds(lambda a, b, c: a | b | c, subjects, rules, candidates)


def edited_world(count, query, seed):
    """The query is asked between edits too, so that its masks have to follow them."""
    world, rng = World(count), random.Random(seed)
    for _ in range(rng.randrange(3)):
        ask(world.snapshot, **{name: query[name] for name in ("filter", "boost", "max_per") if name in query})
        world.edit(rng)
    if "item_id" in query and query["item_id"] not in world.records:
        query["item_id"] = next(iter(world.records))
    return world


def assert_exact(world, query, ranking):
    scores = world.scores(query)
    scores = {key: scores[key] for key in world.capped(scores, query)}
    if query.get("diversity"):
        scores = world.diversified(scores, query["diversity"])
    expected = list(scores)[query["offset"] :][: query["n"]]
    assert ids(ranking) == expected
    found = [item["score"] for item in ranking["items"]]
    assert found == pytest.approx([scores[key] for key in expected], rel=1e-4, abs=1e-4)


def assert_sound(world, query):
    """Everything but the choice of items, which an index may get a little wrong."""
    scores, ranking = world.scores(query), ask(world.snapshot, **query)
    start, end = query["offset"], query["offset"] + query["n"]
    earlier = [{"offset": at, "n": min(900, start - at)} for at in range(0, start, 900)]
    whole = [key for page in earlier for key in ids(ask(world.snapshot, **query | page))] + ids(ranking)
    found = [item["score"] for item in ranking["items"]]

    assert len(set(whole)) == len(whole)
    assert found == sorted(found, reverse=True)
    assert "diversity" in query or found == pytest.approx([scores[key] for key in ids(ranking)], abs=1e-5)
    assert set(whole) <= scores.keys()
    assert world.capped(whole, query) == whole
    if len(whole) < end:  # then no other item can be added
        assert world.capped([*whole, *(scores.keys() - whole)], query) == whole


@settings(max_examples=200)
@given(queries, st.integers(0, 2**32))
def test_a_small_catalogue_is_ranked_exactly(query, seed):
    world = edited_world(SMALL, query, seed)

    assert world.snapshot.indexes.dot is None
    assert_exact(world, query, ask(world.snapshot, **query))


@settings(max_examples=40)
@given(queries, st.integers(0, 2**32))
def test_an_indexed_catalogue_is_ranked_soundly_and_exactly_on_request(query, seed):
    world = edited_world(LARGE, query, seed)

    assert world.snapshot.indexes.dot is not None
    assert_exact(world, query, ask(world.snapshot, **query, exact=True))
    assert_sound(world, query)


@pytest.fixture
def blind_index(monkeypatch):
    """An index that returns any eligible rows at all, the same ones for the same request."""

    def candidates(self, query, count, effort, allowed, banned_rows, budget, cutoff):
        rows = np.setdiff1d(allowed.rows, banned_rows)
        return np.random.default_rng(count).permutation(rows)[:count].astype(np.int32)

    monkeypatch.setattr(Index, "candidates", candidates)


@pytest.mark.parametrize(
    "rule", [{}, {"max_per": {"group": 9}}, {"boost": [{"filter": {"stock": {"$gt": 0}}, "by": 2}]}]
)
@pytest.mark.parametrize("tiers", [search.TIERS, search.TIERS[:2]])
def test_pages_share_out_every_item_however_much_the_index_misses(blind_index, monkeypatch, rule, tiers):
    monkeypatch.setattr(search, "TIERS", tiers)
    world, query = World(LARGE), {"user_id": "u1", **rule}
    cuts = [0, 4, 10, 11, 60, 300, 1_300, 2_000, LARGE]

    pages = [ids(ask(world.snapshot, **query, offset=a, n=b - a)) for a, b in pairwise(cuts)]

    found = [key for page in pages for key in page]
    assert len(found) == len(set(found)) == len(world.capped(world.scores(query), query))
    assert found[:60] == ids(ask(world.snapshot, **query, n=60))


@pytest.mark.parametrize(
    "rule",
    [
        {},
        {"n": 100},
        {"filter": {"stock": {"$ne": 1}}},
        {"filter": {"group": {"$gt": "g5"}}},
        {"max_per": {"group": 2}},
        {"boost": [{"filter": {"group": {"$in": ["g30", "g31"]}}, "by": 1_000}]},
        {"boost": [{"filter": {"stock": {"$ne": 1}}, "by": 0.001}, {"filter": {"brand": "a"}, "by": 3}]},
    ],
)
@pytest.mark.parametrize(
    "subject",
    [
        lambda k: {"user_id": f"u{k}"},
        lambda k: {"item_id": f"i{k}"},
        lambda k: {"user_id": f"u{k}", "exclude_seen": False},
        lambda k: {"ranking": "together", "item_ids": [f"i{k}"]},
    ],
    ids=["user", "item", "repeats", "together"],
)
def test_the_index_finds_95_percent_of_the_exact_answer(rule, subject):
    snapshot, asked = prepared(LARGE)[2], [subject(k) | rule for k in range(60)]

    pairs = [(ids(ask(snapshot, **query)), ids(ask(snapshot, **query, exact=True))) for query in asked]

    assert np.mean([len(set(found) & set(best)) / len(best) for found, best in pairs]) >= 0.95


def test_an_edited_and_a_new_item_are_found_through_the_index_at_once():
    world = World(LARGE)
    twin = {"features": {"group": "g7", "tags": ["x", "y"]}}
    assert not {"new", "i0"} & set(ids(ask(world.snapshot, item=twin, n=60)))

    apply(world.snapshot, PutItems([{"id": "new", **twin}]))

    assert ids(ask(world.snapshot, item=twin))[0] == "new"

    apply(world.snapshot, PutItems([{"id": "new", "features": {"group": "g30"}}]))

    assert "new" not in ids(ask(world.snapshot, item=twin))
    assert ids(ask(world.snapshot, item={"features": {"group": "g30"}}))[0] == "new"


def test_items_that_share_only_a_brand_new_feature_find_each_other_through_the_index():
    snapshot = apply(
        World(LARGE).snapshot, PutItems([{"id": key, "features": {"maker": "new"}} for key in "xy"])
    )

    assert ids(ask(snapshot, item_id="x"))[0] == "y"
    assert ask(snapshot, item_ids=["x"], n=200) == ask(snapshot, item_ids=["x"], n=200, exact=True)


def test_more_overlapping_boosts_than_can_be_searched_apart_are_still_exact():
    world = World(LARGE)
    halves = [[f"g{k}" for k in range(60) if k >> bit & 1] for bit in range(6)]
    boost = [{"filter": {"group": {"$in": half}}, "by": 1.1 + bit**0.5} for bit, half in enumerate(halves)]
    query = {"user_id": "u1", "boost": boost, "n": 20, "offset": 5}

    assert_exact(world, query, ask(world.snapshot, **query))
