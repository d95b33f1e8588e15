import pytest

from foldin.model.shopping import baskets
from tests.ranking.shops import apply, orders, untrained

DAY, START = 86_400, 1_700_000_000


@pytest.mark.parametrize(("most_lines", "days"), [(1_000, 100), (200, 100), (60, 30)])
def test_views_take_no_room_from_the_latest_orders(monkeypatch, most_lines, days):
    bought = orders([(f"u{day}", START + DAY * day, "ab") for day in range(100)])
    viewed = orders(
        [(f"v{day}-{k}", START + DAY * day + k, "c") for day in range(100) for k in range(99)], "view"
    )
    snapshot = apply(untrained([{"id": key} for key in "abc"]), bought, viewed)
    monkeypatch.setattr(baskets, "MOST_LINES", most_lines)
    monkeypatch.setattr(baskets, "SAMPLED_ROWS", len(bought) + len(viewed))  # So few are all sampled.

    found = baskets.read_baskets(snapshot.corpus)

    assert found.by_orders
    assert found.times.tolist() == [START + DAY * day for day in range(100 - days, 100)]
