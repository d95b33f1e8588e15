import pytest

from foldin.files import Options, import_files
from foldin.store.facts import users
from tests.files.test_layouts import events, ga4, segment
from tests.store.writing import record, sql, write

TIME = "2026-03-01T10:00:00Z"
SALE = {"user_id": "ann", "item_id": "hat", "type": "purchase", "order_id": "#1"}
FILE = """order_id,user_id,item_id,quantity,timestamp
#1,ann,hat,2,2026-03-01T10:00:00Z
#1,ann,sock,1,2026-03-01T10:00:00Z
#1,ann,hat,-1,2026-03-05T10:00:00Z
#1,ann,hat,-1,2026-03-06T10:00:00Z
#1,bob,hat,1,2026-03-02T10:00:00Z
#2,cy,hat,1,2026-03-02T11:00:00Z
#3,dee,hat,1,2026-03-02T12:00:00Z
"""


def test_an_order_that_was_posted_is_not_stored_again_by_an_import(engine, settings, tmp_path):
    sale = {"item_id": "hat", "type": "purchase"}
    posted = [
        sale | {"order_id": "#1", "user_id": "ann's phone", "quantity": 2},
        sale | {"order_id": "#1", "user_id": "ann", "type": "refund"},
        sale | {"order_id": "#2", "user_id": "anon:7f3a"},
        sale | {"order_id": "#3"},
    ]
    record(engine, posted)
    write(engine, users.merge_users, "ann's phone", "ann")
    (path := tmp_path / "orders.csv").write_text(FILE)

    reports = [import_files(engine, settings, "interactions", [path], Options()) for _ in range(2)]

    assert [(report.new, report.unchanged) for report in reports] == [(3, 4), (0, 7)]
    imported = sql(
        engine, "SELECT user_id, item_id, quantity FROM foldin.interactions WHERE import_number = 1"
    )
    assert sorted(imported) == [("ann", "hat", -1), ("ann", "sock", 1), ("bob", "hat", 1)]


@pytest.mark.parametrize("sent", [{}, {"timestamp": TIME}], ids=["no time", "the same time"])
def test_a_file_of_orders_that_were_nearly_all_posted_is_not_refused(shop, sent):
    record(shop.engine, [SALE | sent | {"user_id": f"u{k}", "order_id": f"#{k}"} for k in range(19)])
    rows = "".join(f"#{k},u{k},hat,1,9.5,{TIME}\n" for k in range(20))

    report = shop.load("interactions", f"order_id,user_id,item_id,quantity,price,timestamp\n{rows}")

    assert (report.new, report.unchanged) == (1, 19)


@pytest.mark.parametrize(
    ("posted", "read", "new"),
    [
        ({}, {"type": None, "rating": 2}, 1),
        ({}, {"rating": 2}, 1),
        ({"type": None, "rating": 2}, {}, 1),
        ({}, {"type": "gift wrap", "weight": 1}, 1),
        ({"type": "gift wrap", "weight": 1}, {}, 1),
        ({"type": "Gift-Wrap", "weight": 1}, {"type": "gift wrap", "weight": 1}, 0),
        ({"type": None}, {"type": "order"}, 0),
    ],
)
def test_a_row_that_names_a_posted_order_is_skipped_only_if_it_means_the_same(shop, posted, read, new):
    record(shop.engine, [SALE | posted])

    assert shop.load("interactions", [SALE | read | {"timestamp": TIME}]).new == new


@pytest.mark.parametrize("ids", [("r1", "r2"), (None, None)])
def test_a_posted_return_stands_for_only_one_of_a_files_returns(shop, ids):
    refund = SALE | {"type": "refund", "quantity": 1, "id": ids[0], "timestamp": TIME}
    record(shop.engine, [SALE | {"quantity": 2}, refund])
    second = refund | {"id": ids[1], "timestamp": "2026-03-08T10:00:00Z"}

    assert [shop.load("interactions", [refund, second]).new for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("returned", [0, 1])
@pytest.mark.parametrize(
    "archive",
    [
        [ga4(1, "purchase", ["hat"], user="ann", order="#1"), ga4(3, "refund", user="ann", order="#1")],
        [
            segment(
                1, "Order Completed", "ann", order_id="#1", products=[{"product_id": "hat", "quantity": 2}]
            ),
            segment(3, "Order Refunded", "ann", order_id="#1"),
            segment(4, "Order Cancelled", "ann", order_id="#1"),
        ],
    ],
    ids=["GA4", "Segment"],
)
def test_a_whole_refund_takes_back_what_is_left_of_an_order_that_was_also_posted(shop, archive, returned):
    record(shop.engine, [SALE | {"quantity": 2}, *[SALE | {"type": "refund", "quantity": 1}] * returned])

    assert [shop.load("interactions", archive).new for _ in range(2)] == [1, 0]

    refunds = [("refund", 1), ("refund", 1)] if returned else [("refund", 2)]
    assert events(shop, "type", "quantity") == [("purchase", 2), *refunds]
