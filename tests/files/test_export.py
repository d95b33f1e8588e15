import csv

import numpy as np
import polars as pl
import pytest

from foldin.files.export.exporting import export_columns
from foldin.schemas import records
from foldin.store import connect
from foldin.store.facts import items, users
from tests.files.conftest import Shop
from tests.store.writing import eligible, record, replayed, write

ITEMS = [
    {
        "id": "A/B 1:é",
        "features": {"brand": "=1+1", "tags": ["a|b", 2], "price": 59.0, "style": {"boho": 0.8}, "no": None},
        "text": '-Blue, "linen"\ndress',
        "vector": [0.12, -0.4],
        "attributes": {"url": "/p/1", "stock": 2**60, "deep": {"a": [None, "007"]}},
        "available": False,
    },
    {"id": "007", "features": {"price": "5"}, "text": "'=kept"},
    {"id": "7.0", "features": {}, "vector": [], "group": "8.0"},
]
USERS = [{"id": "@ann", "features": {"age": 34}, "text": "n/a"}, {"id": "bo"}]
INTERACTIONS = [
    {"user_id": "@ann", "item_id": "007"},
    {"user_id": "@ann", "item_id": "007", "id": "no time"},
    {"user_id": "@ann", "item_id": "7.0", "timestamp": "2999-01-01", "type": "Add to cart"},
    {"user_id": "bo", "item_id": "7.0", "timestamp": "2999-01-01", "id": "future"},
    *[{"user_id": "bo", "item_id": "+1", "weight": -0.1, "rating": 1.234, "timestamp": 1_700_000_000.000001}]
    * 2,
    {"user_id": "bo", "item_id": "007", "timestamp": "1931-05-01T10:00:00.5", "weight": 1e-9},
    {"item_id": "007", "order_id": "5.0", "quantity": -2, "price": 1.5, "ranking_id": "r"},
]


@pytest.fixture
def filled(shop):
    write(shop.engine, items.write_items, [records.validate_record(records.ITEM, item) for item in ITEMS])
    write(shop.engine, users.write_users, USERS)
    record(shop.engine, INTERACTIONS)
    return shop


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv", "tsv.gz"])
def test_an_export_imports_back_unchanged_here_and_into_an_empty_database(
    filled, suffix, new_database, settings, tmp_path
):
    empty = Shop(connect(new_database()), settings, tmp_path)
    assert filled.stored("items") == sorted(ITEMS, key=lambda item: item["id"])

    for kind, count in [("items", 3), ("users", 2), ("interactions", 8)]:
        path = filled.save(kind, f"{kind}.{suffix}")
        assert (filled.load(kind, path).unchanged, empty.load(kind, path).stored) == (count, count)
        assert empty.stored(kind) == filled.stored(kind)
    empty.engine.dispose()


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_deletions_and_merges_come_back_too(shop, suffix, new_database, settings, tmp_path):
    empty = Shop(connect(new_database()), settings, tmp_path)
    shop.load("interactions", "user_id,item_id\nvisitor,lamp\nann,rug\nann,peg\n")
    write(shop.engine, items.delete_items, ["lamp"])
    write(shop.engine, users.merge_users, "visitor", "ann")

    for kind in "interactions", "users", "items":
        empty.load(kind, shop.save(kind, f"{kind}.{suffix}"))

    assert eligible(replayed(empty.engine)) == {"rug", "peg"}
    write(empty.engine, users.delete_user, "ann")
    assert empty.stored("interactions") == []
    empty.engine.dispose()


def test_no_exported_cell_starts_a_formula(tmp_path):
    cells = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1"]

    export_columns([{"id": [*cells, "a=b"], "score": np.full(8, -0.5)}], tmp_path / "out.csv")

    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [
            [cell, "-0.5"] for cell in [*(f"'{cell}" for cell in cells), "a=b"]
        ]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.gz", "out.parquet"])
def test_a_failed_export_leaves_the_earlier_file_and_nothing_else(tmp_path, name):
    def batches():
        yield {"id": ["a"]}
        raise KeyboardInterrupt

    (tmp_path / name).write_text("earlier")

    with pytest.raises(KeyboardInterrupt):
        export_columns(batches(), tmp_path / name)

    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "earlier")]


def test_vectors_are_lists_in_every_format(tmp_path):
    vectors = np.array([[0.5, -1]], np.float32)
    batches = [{"id": [], "embedding": vectors[:0]}, {"id": ["a"], "embedding": vectors}]

    assert [export_columns(batches, tmp_path / name) for name in ("e.parquet", "e.jsonl", "e.csv")] == [
        1,
        1,
        1,
    ]

    assert pl.read_parquet(tmp_path / "e.parquet").rows() == [("a", [0.5, -1])]
    assert pl.read_ndjson(tmp_path / "e.jsonl").rows() == [("a", [0.5, -1])]
    assert pl.read_csv(tmp_path / "e.csv").rows() == [("a", "[0.5,-1.0]")]


def test_an_empty_database_exports_its_columns(shop):
    assert shop.save("users", "users.csv").read_text() == "id,features,text,merged_into\n"
    assert pl.read_parquet(shop.save("interactions", "none.parquet")).shape == (0, 11)
