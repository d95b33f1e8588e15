import operator
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldin import limits
from foldin.arrays import packing
from foldin.arrays.keys import USERS
from foldin.data.catalogue import Catalogue, cache, selections
from foldin.data.catalogue.columns import cached_column
from foldin.data.catalogue.language import COMPARISONS, Parser
from foldin.data.changes import DeleteItems, DeleteUser, PutItems
from foldin.data.corpus import Corpus
from foldin.errors import InvalidInput
from tests.data.catalogue.oracle import filters, matches, random_record
from tests.ranking.shops import interactions


class Store:
    def __init__(self, records=()):
        self.corpus, self.catalogue = Corpus(), Catalogue()
        if records:
            self.apply(PutItems(list(records)))

    def apply(self, change):
        self.corpus.apply(change)
        self.catalogue.apply(self.corpus, change)

    def select(self, filter):
        return selections.select(self.corpus, self.catalogue, Parser().parse(filter))

    def ids(self, filter):
        selection = self.select(filter)
        assert selection.count == len(selection.rows) == selection.to_mask().sum()
        return set(self.corpus.item_ids.take(selection.rows))


def holding(**values):
    return Store({"id": name, "attributes": {"x": value}} for name, value in values.items())


def numbered(count):
    return Store({"id": f"i{k}", "attributes": {"group": k % 10, "stock": 5}} for k in range(count))


@settings(max_examples=120)
@given(st.lists(filters, min_size=1, max_size=4), st.integers(0, 2**32))
def test_filters_agree_with_a_slow_reading_of_them_through_any_edits(some_filters, seed):
    rng = random.Random(seed)
    records = {f"i{k}": random_record(rng, f"i{k}") for k in range(30)}
    store = Store(records.values())
    for _ in range(6):
        for filter in rng.sample(some_filters, rng.randint(1, len(some_filters))):
            expected = {key for key, item in records.items() if item["available"] and matches(item, filter)}
            assert store.ids(filter) == expected
        ids = [f"i{k}" for k in rng.sample(range(90), rng.choice([1, 5, 80]))]
        if rng.random() < 0.2:
            store.apply(DeleteItems(ids))
            records = {key: item for key, item in records.items() if key not in ids}
        else:
            records |= {key: random_record(rng, key) for key in ids}
            store.apply(PutItems([records[key] for key in ids]))


def test_values_of_different_kinds_are_never_equal():
    store = holding(flag=True, whole=1, real=1.0, text="1")

    assert store.ids({"x": 1}) == store.ids({"x": {"$gte": 0}}) == {"whole", "real"}
    assert store.ids({"x": True}) == {"flag"}
    assert store.ids({"x": "1"}) == {"text"}


def test_integers_too_long_for_a_float_compare_exactly():
    store = holding(low=2**63 - 3, high=2**63 - 2)

    assert store.ids({"x": 2**63 - 2}) == store.ids({"x": {"$gt": 2**63 - 3}}) == {"high"}


def test_iso_dates_compare_as_ranges():
    store = holding(old="2025-12-31T23:59:59Z", new="2026-03-01T10:00:00Z", number=20260301)

    assert store.ids({"x": {"$gte": "2026-01-01", "$lt": "2026-03-02"}}) == {"new"}


def test_dates_compare_as_times_however_they_are_written():
    store = holding(
        millis="2026-05-04T08:00:00.000Z", paris="2026-05-04 10:00:00+02:00", later="2026-05-04T08:00:00.001"
    )

    for same in ("2026-05-04T08:00:00Z", "2026-05-04T03:00-05:00", "2026-05-04T08:00:00.000Z"):
        assert store.ids({"x": {"$lte": same}}) == store.ids({"x": same}) == {"millis", "paris"}
        assert store.ids({"x": {"$gt": same}}) == store.ids({"x": {"$nin": [same]}}) == {"later"}
    assert len(store.ids({"x": {"$gte": "2026-05"}})) == 3
    assert store.ids({"x": {"$gt": 0}}) == set()


def test_ago_counts_back_from_the_clock_for_dates_and_epoch_numbers(monkeypatch):
    now = datetime(2030, 1, 10, 12, tzinfo=UTC).timestamp()
    monkeypatch.setattr("time.time", lambda: now)
    store = holding(
        hour="2030-01-10T11:00:00Z",
        days="2030-01-05",
        old="2029-01-01",
        vague="soon",
        millis=1000 * (now - 90),
    )

    assert store.ids({"x": {"$gte": {"$ago": "7d"}}}) == {"hour", "days", "millis"}
    assert store.ids({"x": {"$gte": {"$ago": "1.5h"}}}) == {"hour", "millis"}
    assert store.ids({"x": {"$lt": {"$ago": "1m"}}}) == {"hour", "days", "old", "millis"}
    now += 3 * 86_400
    assert store.ids({"x": {"$gte": {"$ago": "7d"}}}) == {"hour", "millis"}


@pytest.mark.parametrize(
    ("held", "test", "holds"),
    [
        ("1", 1, "text"),
        (4.5, {"$lt": "5"}, "numbers"),
        (7, {"$nin": ["7", "8"]}, "numbers"),
        (True, "true", "booleans"),
        ("yes", {"$ne": True}, "text"),
        ("04/05/2026", {"$gte": "2026-01-01"}, "text"),
        ("04/05/2026", {"$gte": {"$ago": "1d"}}, "text"),
        ("2026-05-04", {"$gt": 1_700_000_000}, "dates"),
        ("1", {"$in": [1, "2"]}, None),
        (7, None, None),
        ("2026-05-04", {"$gt": "2026"}, None),
        (7, {"$exists": False}, None),
    ],
)
def test_a_value_of_another_kind_than_the_field_holds_gives_a_warning(held, test, holds):
    warnings = holding(a=held).select({"x": test}).warnings

    assert [warning.split(",")[0] for warning in warnings] == (
        [f'the field "x" holds {holds}'] if holds else []
    )


def test_an_item_without_a_record_stops_passing_when_its_last_event_is_erased():
    store = Store()
    store.apply(interactions([("u", "a"), ("v", "b")]))
    assert store.ids({}) == {"a", "b"}

    store.apply(DeleteUser(USERS.keys(["u"])))

    assert store.ids({}) == {"b"}


def test_a_map_matches_by_its_keys_and_its_contents_by_a_dotted_path():
    store = Store([{"id": "a", "features": {"style": {"boho": 0.8}}}, {"id": "b", "features": {"style": {}}}])

    assert store.ids({"style": "boho"}) == store.ids({"style.boho": {"$gt": 0.5}}) == {"a"}
    assert store.ids({"style": {"$exists": False}}) == {"b"}


def test_an_integer_in_a_filter_on_id_means_its_digits():
    assert Store([{"id": "7"}, {"id": "007"}]).ids({"id": {"$in": [7]}}) == {"7"}


def test_items_that_interactions_name_pass_until_the_first_record_arrives():
    store, unbranded = Store(), {"brand": {"$ne": "Acme"}}
    assert store.ids(unbranded) == set()

    store.apply(interactions([("u", "a"), ("u", "b")]))
    assert store.ids(unbranded) == {"a", "b"}

    store.apply(PutItems([{"id": "b"}]))
    store.apply(interactions([("u", "c")]))
    assert store.ids(unbranded) == {"b"}
    assert store.select(unbranded).size == 3


@pytest.mark.parametrize(
    "spell", [float, lambda day: f"2026-{1 + day // 28:02}-{1 + day % 28:02}", "v{:03}".format]
)
def test_filters_that_reuse_the_sets_between_a_columns_cuts_stay_exact_through_edits(spell):
    rng = random.Random(0)

    def drawn(k):
        values = [spell(rng.choice([50, rng.randrange(100)])) for _ in range(rng.randrange(3))]
        return {"id": f"i{k}", "attributes": {"x": values}}

    records = [drawn(k) for k in range(40_000)]
    store = Store(records)
    for name in ["$lt", "$gte", "$lte", "$gt", "$eq"] * 2:
        limit, compare = spell(rng.choice([50, rng.randrange(100)])), COMPARISONS.get(name, operator.eq)
        expected = {item["id"] for item in records if any(compare(x, limit) for x in item["attributes"]["x"])}
        assert store.ids({"x": {name: limit}}) == expected
        records[0] = drawn(0)
        records.append(drawn(len(records)))
        store.apply(PutItems([records[0], records[-1]]))


def test_fields_can_name_a_part_of_a_map():
    store = Store([{"id": "a", "attributes": {"price": {"NO": 90, "SE": {"net": 7}}, "price.DK": 3}}])

    fields = store.catalogue.fields_of(
        store.select({}).rows, ["price.NO", "price.SE.net", "price.DK", "price.FI"]
    )

    assert fields == [{"price.NO": 90, "price.SE.net": 7, "price.DK": 3}]


def test_a_field_is_absent_until_an_item_has_it_and_after_the_last_loses_it():
    store = Store([{"id": "a"}])
    assert store.select({"colour": "red"}).warnings == ['no item has the field "colour"']

    store.apply(PutItems([{"id": "a", "features": {"colour": "blue"}}]))
    assert store.select({"colour": "red"}).warnings == []

    store.apply(DeleteItems(["a"]))
    assert store.select({"colour": "red"}).warnings == ['no item has the field "colour"']


def test_an_edit_retests_its_own_row_and_only_for_filters_on_the_edited_field(monkeypatch):
    store, tested, passing = numbered(5_000), [], selections.passing
    store.ids({"group": 3}), store.ids({"stock": {"$gt": 0}})
    monkeypatch.setattr(selections, "passing", lambda *given: tested.append(given[3:]) or passing(*given))

    store.apply(PutItems([{"id": "i3", "attributes": {"group": 3, "stock": 0}}]))

    assert len(store.ids({"group": 3})) == 500
    assert len(store.ids({"stock": {"$gt": 0}})) == 4_999
    assert [rows.tolist() for (rows,) in tested] == [[3]]


def test_threads_that_catch_up_at_once_agree():
    store = numbered(5_000)
    with ThreadPoolExecutor(4) as pool:
        for k in range(50):
            store.apply(PutItems([{"id": f"i{k}", "attributes": {"stock": 0}}]))
            assert set(pool.map(lambda _: store.select({"stock": 0}).count, range(4))) == {k + 1}


def test_a_stream_of_stock_changes_takes_no_more_memory():
    store, sizes = numbered(10), []
    for k in range(200):
        store.apply(PutItems([{"id": "i0", "attributes": {"group": 0, "stock": k % 20}}]))
        sizes.append(len(packing.dumps(store.catalogue)))

    assert sizes[-1] == sizes[20]


def test_sparse_fields_cost_memory_for_their_values_alone():
    store = Store({"id": f"i{k}", "attributes": {f"field{k}": k}} for k in range(3_000))

    assert len(packing.dumps(store.catalogue)) < 200 * 3_000
    assert store.ids({"field77": {"$exists": True}}) == {"i77"}


def test_cached_masks_stay_within_their_bytes(monkeypatch):
    monkeypatch.setattr(cache, "LEAST_BYTES", 200_000)
    store = numbered(1_000)
    for k in range(100):
        assert len(store.ids({"group": {"$lt": k / 10}})) == 100 * -(-k // 10)

    assert 100_000 < store.catalogue.cache.bytes <= 200_000


def test_in_a_large_catalogue_a_filter_is_kept_from_its_second_use_on(monkeypatch):
    monkeypatch.setattr(selections, "LARGE", 100)
    store, condition = numbered(1_000), Parser().parse({"group": 3})

    first, second, third = (selections.select(store.corpus, store.catalogue, condition) for _ in range(3))

    assert first is not second
    assert second is third
    assert first.count == 100
    assert first.rows.tolist() == second.rows.tolist()


def test_a_column_is_cached_however_large_it_is(monkeypatch):
    monkeypatch.setattr(cache, "LEAST_BYTES", 0)
    store = Store({"id": f"i{k}", "attributes": {"added": k}} for k in range(5_000))

    assert store.ids({"added": {"$lt": 1}}) == {"i0"}
    assert cached_column(store.catalogue, "added")


def test_a_saved_catalogue_filters_and_returns_fields_as_they_were_sent():
    item = {
        "id": "a",
        "features": {"price": 59.0, "tags": ["x"]},
        "attributes": {"box": {"w": 1}},
        "text": "Hi",
    }
    store = Store([item, {"id": "b"}])
    store.catalogue = packing.loads(Catalogue, packing.dumps(store.catalogue))

    assert store.ids({"box.w": 1}) == {"a"}
    assert store.catalogue.fields_of(np.arange(2), ["text", "box", "url"]) == [
        {"text": "Hi", "box": {"w": 1}},
        {},
    ]
    assert store.catalogue.fields_of(np.arange(1), ["*"])[0].keys() == {"price", "tags", "box", "text"}


def nested(depth):
    return {"$and": [nested(depth - 1)]} if depth else {"a": 1}


@pytest.mark.parametrize(
    ("filter", "place", "cause"),
    [
        ({"a": {"$like": "x"}}, "filter.a.$like", "not a known operator"),
        ({"$not": {"a": 1}}, "filter.$not", "use $and, $or"),
        ({"a": ["x", "y"]}, "filter.a", "use $in"),
        ({"a": {"b": 1}}, "filter.a.b", "dotted path"),
        ({"a": {}}, "filter.a", "needs a value"),
        ({"a": {"$in": "x"}}, "filter.a.$in", "must be a list"),
        ({"a": {"$lt": None}}, "filter.a.$lt", "must be a number"),
        ({"a": {"$lt": float("nan")}}, "filter.a.$lt", "finite"),
        ({"a": 10**400}, "filter.a", "finite"),
        ({"a": "\ud800"}, "filter.a", "surrogate"),
        ({"\0": 1}, "filter.?", "must be text"),
        ({"a": {"$exists": "yes"}}, "filter.a.$exists", "true or false"),
        ({"a": {"$gt": {"$ago": "7 weeks"}}}, "filter.a.$gt.$ago", "hours or days"),
        ({"a": {"$ago": "7d"}}, "filter.a", "goes with $lt"),
        ({"a": {"$ne": {"$item": 3}}}, "filter.a.$ne.$item", "a field's name"),
        ({"a": {"$ne": {"$item": "a"}}}, "filter.a.$ne.$item", "needs an item"),
        ({"$or": []}, "filter.$or", "one or more"),
        ({"$or": [{"a": 1}, 2]}, "filter.$or[1]", "must be an object"),
        ({"$or": [{}] * 300}, "filter.$or", "256 clauses"),
        ({f"f{k}": 1 for k in range(300)}, "filter.f256", "256 clauses"),
        ({"a": {"$in": [1] * 10_001}}, "filter.a.$in", "10,000 values"),
        (nested(limits.FILTER_DEPTH), "filter" + ".$and[0]" * limits.FILTER_DEPTH, "nested more than 16"),
    ],
)
def test_a_bad_filter_is_refused_with_its_place_and_cause(filter, place, cause):
    with pytest.raises(InvalidInput) as refusal:
        Parser().parse(filter)

    assert refusal.value.field == place
    assert cause in str(refusal.value)


def test_the_widest_item_is_filtered_by_its_last_value_and_edited_in_place():
    def wide(stock):
        places = {
            f"shops{k}": [f"{k}-{at}" for at in range(4_095)] for k in range(limits.ATTRIBUTE_VALUES // 4_096)
        }
        return PutItems([{"id": "wide", "attributes": places | {"stock": stock}}])

    store = numbered(10)
    store.apply(wide(1))
    held = len(store.catalogue.item_values.indices), len(store.catalogue.documents.indices)
    assert store.ids({"shops3": "3-4094", "stock": 1}) == {"wide"}

    store.apply(wide(0))

    assert store.ids({"shops3": "3-4094", "stock": 1}) == set()
    assert (len(store.catalogue.item_values.indices), len(store.catalogue.documents.indices)) == held
