"""Orders, ratings and events mean what their columns say, and are stored once."""

import polars as pl
import pytest

from foldin.files import Refused
from foldin.files.read import delimited
from tests.store.writing import record, replayed, sql

ORDERS = """InvoiceNo,StockCode,Quantity,InvoiceDate,UnitPrice,CustomerID
900,lamp,5,2025-03-01 09:30:00,2.50,41.0
C901,lamp,-2,2025-03-02 10:00:00,2.50,41.0
902,rug,1,2025-03-03 11:00:00,90,
"""
CLICKS = "user_id,item_id,timestamp\nann,lamp,{0}\nbo,rug,{0}\n"


def fields(shop, *names):
    return sorted((tuple(map(row.get, names)) for row in shop.stored("interactions")), key=str)


def weights(shop):
    return dict(sql(shop.engine, "SELECT item_id, counts_as FROM foldin.interactions"))


@pytest.mark.parametrize("flags", [{}, {"map": {"weight": "Quantity"}}])
def test_order_lines_need_no_flags_and_keep_returns_and_guests(shop, flags):
    assert shop.load("interactions", ORDERS, **flags).new == 3

    assert fields(shop, "order_id", "user_id", "type", "quantity", "price", "weight", "timestamp") == [
        ("900", "41", "purchase", 5, 2.5, None, "2025-03-01T09:30:00Z"),
        ("902", None, "purchase", 1, 90, None, "2025-03-03T11:00:00Z"),
        ("C901", "41", "purchase", -2, 2.5, None, "2025-03-02T10:00:00Z"),
    ]
    assert sql(shop.engine, "SELECT counts_as FROM foldin.interactions WHERE quantity < 0") == [(0,)]
    assert shop.load("interactions", ORDERS, **flags).unchanged == 3


def test_a_file_of_guests_orders_needs_no_user_but_an_unknown_column_might_be_one(shop):
    with pytest.raises(Refused, match=r"--map user_id=COLUMN.*--map order_id=order_id"):
        shop.load("interactions", "order_id,sku,who\n1,lamp,ann\n")

    assert shop.load("interactions", "order_id,sku\n1,lamp\n1,rug\n").new == 2


@pytest.mark.parametrize("earlier", [{"type": "purchase"}, {"weight": 5}])
def test_rows_that_were_stored_without_their_order_are_not_stored_again(shop, earlier):
    record(shop.engine, [{"user_id": "41", "item_id": "lamp", "timestamp": "2025-03-01T09:30", **earlier}])

    report = shop.load("interactions", ORDERS)

    assert (report.new, report.unchanged) == (2, 1)


def test_a_second_order_of_one_item_on_one_day_is_new(shop):
    rows = "user_id,item_id,date,order_id\nann,milk,2025-03-01,{}\n"

    assert [shop.load("interactions", rows.format(order)).new for order in (1, 2, 2)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("time", "first"),
    [("", {}), ("2025-03-01", {}), ("2025-03-01 09:30", {}), ("2025-03-01 09:30", {"type": "view"})],
)
def test_the_same_rows_with_another_type_are_refused_until_forced(shop, time, first):
    number = shop.load("interactions", CLICKS.format(time), **first).number

    with pytest.raises(Refused, match=f"stored already.*delete interactions --import {number}.*--force"):
        shop.load("interactions", CLICKS.format(time), type="purchase")
    assert sql(shop.engine, "SELECT import_number FROM foldin.interactions") == [(number,)] * 2
    assert shop.load("interactions", CLICKS.format(time), type="purchase", force=True).new == 2


def test_the_same_rows_with_their_times_read_at_last_are_refused(shop):
    rows = "user_id,item_id,when\n" + "".join(f"u{k},lamp,2025-03-01\n" for k in range(12))
    shop.load("interactions", rows)

    with pytest.raises(Refused, match="stored already"):
        shop.load("interactions", rows, map={"timestamp": "when"})


def test_views_and_purchases_of_one_day_are_both_stored(shop):
    for type in "view", "purchase":
        assert shop.load("interactions", CLICKS.format("2025-03-01"), type=type).new == 2


def test_ids_that_all_end_in_point_zero_lose_it_in_every_format(shop):
    pl.DataFrame({"user_id": [30.0], "item_id": ["c"]}).write_parquet(shop.folder / "floats.parquet")

    shop.load(
        "interactions",
        "user_id,item_id\n10.0,1.0\n200.00,b\n",
        "user_id;item_id\n40,0;d\n",
        [{"user_id": 7.0, "item_id": 8}],
        shop.folder / "floats.parquet",
    )

    assert fields(shop, "user_id", "item_id") == [
        ("10", "1.0"),
        ("200", "b"),
        ("30", "c"),
        ("40", "d"),
        ("7", "8"),
    ]


@pytest.mark.parametrize(
    "later", ["user_id,item_id\n10.0,b\n", "user_id,item_id\n11.0,b\n", [{"user_id": 10.0, "item_id": "b"}]]
)
def test_ids_that_are_stored_with_point_zero_stop_the_import_until_a_flag_decides(shop, later):
    shop.load("interactions", "user_id,item_id\n10.0,a\n", keep_ids=True)

    with pytest.raises(Refused, match=r"'10\.0'.*--keep-ids.*--trim-ids"):
        shop.load("interactions", later)
    shop.load("interactions", later, keep_ids=True)
    assert [user[-2:] for (user,) in fields(shop, "user_id")] == [".0", ".0"]


def test_a_late_id_without_point_zero_stops_the_import(shop, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1)

    with pytest.raises(Refused, match=r"line 3: user_id '10\.5' follows.*--trim-ids"):
        shop.load("interactions", "user_id,item_id\n10.0,a\n10.5,a\n")


@pytest.mark.parametrize("null", ["\\N", "NULL", "nan", "None"])
def test_a_dumps_null_is_no_user(shop, null):
    with pytest.raises(Refused, match="line 2: user_id is blank"):
        shop.load("interactions", f"user_id\titem_id\n{null}\tlamp\nann\trug\n")

    shop.load("interactions", f"user_id\titem_id\torder_id\n{null}\tlamp\t1\n")
    assert fields(shop, "user_id", "order_id") == [(None, "1")]


@pytest.mark.parametrize("name", ["stars", "Star rating", "review_score"])
def test_one_star_is_a_dislike(shop, name):
    shop.load("interactions", f"user_id,item_id,{name}\nann,lamp,1\nann,rug,5\n")

    assert weights(shop) == {"lamp": -1, "rug": 1}


@pytest.mark.parametrize(("low", "high"), [(4, 10), (0, 1)])
def test_ratings_on_another_scale_need_their_threshold(shop, low, high):
    rows = f"user_id,item_id,rating\nann,lamp,{low}\nann,rug,{high}\n"

    with pytest.raises(Refused, match=f"from {low} to {high}.*--rating-threshold"):
        shop.load("interactions", rows)
    shop.load("interactions", rows, rating_threshold=0.7 * high)
    assert weights(shop) == {"lamp": -1, "rug": 1}


def test_a_column_of_known_types_is_the_type_whatever_its_name(shop):
    shop.load("interactions", "user_id,item_id,what\nann,lamp,like\nann,rug,dislike\n")

    assert weights(shop) == {"lamp": 3, "rug": -3}


def test_an_ignored_column_that_looks_like_a_field_is_named(shop):
    report = shop.load("interactions", "user_id,item_id,verdict,play_count,shop\nann,a,1,70,x\nann,b,5,9,y\n")

    assert [note.rpartition("--map ")[2] for note in report.notes[1:]] == [
        "rating=verdict",
        "quantity=play_count",
    ]


@pytest.mark.parametrize("epoch", ["1740821400123456", "1740821400123456000"])
def test_the_precise_time_wins_over_the_date_in_any_unit(shop, epoch):
    shop.load("interactions", f"user_id,item_id,event_date,event_timestamp\nann,lamp,20250301,{epoch}\n")

    assert fields(shop, "timestamp") == [("2025-03-01T09:30:00.123456Z",)]


def test_ratings_that_are_all_one_are_not_taken_for_dislikes(shop):
    with pytest.raises(Refused, match=r"from 1 to 1.*--rating-threshold"):
        shop.load("interactions", "user_id,item_id,rating\nann,lamp,1\nbo,rug,1\n")


def test_a_cancelled_or_failed_order_is_taken_back_once(shop):
    rows = (
        "Order #,customer_id,sku,Qty,date,status\n1,ann,peg,2,2025-03-01,{}\n2,ann,rail,1,2025-03-02,Failed\n"
    )

    reports = [
        shop.load("interactions", rows.format(status)) for status in ("completed", "cancelled", "refunded")
    ]

    assert [report.new for report in reports] == [3, 1, 0]
    assert fields(shop, "order_id", "quantity") == [("1", -2), ("1", 2), ("2", -1), ("2", 1)]
    corpus = replayed(shop.engine)
    assert corpus.histories.of(corpus.user_row("ann")).weights.tolist() == [0, 0]
