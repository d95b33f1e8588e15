from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from foldin.batch import exports
from foldin.batch.tasks import subject_of
from foldin.data.changes import PutItems
from foldin.errors import InvalidInput
from foldin.retrieval.indexes import ItemIndexes
from foldin.settings import Settings
from foldin.snapshot import Snapshot
from tests.batch.tables import table
from tests.ranking.shops import apply, ask, copied, ids, interactions


def assert_served(rows, column, ranking):
    """Matrix products round differently, so items that all but tie may change places."""
    served = {item["id"]: item["score"] for item in ranking["items"]}
    assert rows["rank"].to_list() == list(range(1, min(len(served), 10) + 1))
    assert rows["score"].to_list() == pytest.approx(list(served.values())[:10], abs=1e-4)
    assert rows["score"].to_list() == pytest.approx([served[key] for key in rows[column]], abs=1e-4)
    assert set(rows["source"]) == {ranking["source"]}


@pytest.mark.parametrize("rules", [{}, {"filter": {"stock": {"$gt": 0}}}, {"exclude_seen": False}])
def test_exported_recommendations_are_those_that_the_service_gives(snapshot, user_ids, rules, monkeypatch):
    monkeypatch.setattr(exports, "QUERIES_PER_TASK", 32)

    found = table(exports.ranked(snapshot, "recommend", rules, user_ids)).partition_by(
        "user_id", as_dict=True
    )

    assert len(found) == 101
    assert set(found["idle",]["source"]) == {"popular"}
    for (user_id,), rows in found.items():
        assert_served(rows, "item_id", ask(snapshot, user_id=user_id, n=300, **rules))


@pytest.mark.parametrize("rules", [{}, {"filter": {"id": {"$in": ["i1", "i2", "i3", "i4"]}}}])
def test_exported_neighbours_are_those_that_the_service_gives(snapshot, rules):
    found = table(exports.ranked(snapshot, "similar", rules)).partition_by("item_id", as_dict=True)

    assert len(found) == 300
    for (item_id,), rows in found.items():
        assert_served(rows, "similar_id", ask(snapshot, item_id=item_id, n=300, **rules))


@pytest.mark.parametrize(
    ("ranking", "params"),
    [
        ("recommend", {}),
        ("similar", {}),
        ("together", {"n": 4}),
        ("again", {"types": ["view"]}),
        ("similar", {"diversity": 0.5, "filter": {"group": {"$ne": {"$item": "group"}}}}),
        ("popular", {"days": 0.001, "types": ["purchase"]}),
        ("trending", {"days": 0.001, "n": 3}),
    ],
)
def test_exports_follow_groups_impressions_and_every_parameter(snapshot, ranking, params):
    variants = PutItems([{"id": f"i{k}", "group": f"product{k % 6}"} for k in range(24)])
    shown = interactions(
        [("u1", key, "impression") for key in ids(ask(snapshot, user_id="u1")) * 9], 1.7001e9
    )
    snapshot = apply(copied(snapshot), shown if ranking == "recommend" else variants)
    subject, result = exports.ID_COLUMNS[ranking]
    subject_id = "u1" if subject == "user_id" else "i30"

    found = table(exports.ranked(snapshot, ranking, params, [["u1", "u2"]]))

    served = ask(snapshot, ranking=ranking, **params, **subject_of(ranking, subject_id))
    assert (found.filter(pl.col(subject) == subject_id) if subject else found)[result].to_list() == ids(
        served
    )


def test_exported_embeddings_give_the_nearest_item(snapshot):
    found = table(exports.embeddings(snapshot))
    items = found.filter(kind="item")
    vectors = items["embedding"].to_numpy()

    cosines = vectors[7] @ vectors.T / np.linalg.norm(vectors, axis=1)

    assert items["id"][int(np.argsort(-cosines)[1])] in ids(ask(snapshot, item_id=items["id"][7], n=20))
    assert "group:g0" in found.filter(kind="feature")["id"]


def test_progress_reaches_its_total(snapshot, user_ids):
    reports = []

    list(
        exports.ranked(
            snapshot, "recommend", {}, user_ids, progress=lambda *report: reports.append(report[1:])
        )
    )

    assert reports[-1] == (101, 101)


def test_an_empty_database_exports_just_the_columns():
    (batch,) = exports.ranked(Snapshot.empty(), "similar", {})

    assert pl.DataFrame(batch).shape == (0, 5)


def test_a_filter_on_a_field_that_no_item_has_is_refused(snapshot):
    with pytest.raises(InvalidInput, match='no item has the field "colour"'):
        list(exports.ranked(snapshot, "similar", {"filter": {"colour": "red"}}))


@pytest.mark.parametrize("ranking", ["recommend", "similar"])
def test_a_large_catalogue_goes_through_the_index_in_several_processes(
    snapshot, user_ids, ranking, monkeypatch
):
    indexes = ItemIndexes.build(snapshot.corpus, snapshot.scorer, Settings(index_from=1, threads=1))
    indexed = replace(snapshot, indexes=indexes)
    monkeypatch.setattr(exports, "QUERIES_PER_TASK", 16)
    monkeypatch.setattr(exports, "INDEX_FROM", 300)

    with monkeypatch.context() as without_one_route:
        without_one_route.setattr(exports, "rank_each", None)
        exact = table(exports.ranked(indexed, ranking, {"exact": True}, user_ids))
    monkeypatch.setattr(exports, "rank_in_blocks", None)
    found = table(exports.ranked(indexed, ranking, {}, user_ids, threads=2))

    assert found.equals(table(exports.ranked(indexed, ranking, {}, user_ids)))
    assert len(found.join(exact, exports.ID_COLUMNS[ranking])) >= 0.95 * len(exact)
