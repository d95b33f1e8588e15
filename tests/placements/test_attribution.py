from decimal import Decimal

import pytest

from foldin.placements.reports.attribution import attribute
from foldin.store.placements.outcomes import Event

DAY = 86_400


def click(day, variant="a"):
    return Event(1, "hat", day * DAY, "2027-01-01", variant, None, None, None, None)


def trade(day, quantity=None, price=None, order_id=None, type="purchase"):
    return Event(1, "hat", day * DAY, None, "a", type, quantity, price, order_id)


@pytest.mark.parametrize(
    ("events", "orders", "revenue"),
    [
        ([click(0), trade(7, 3, 0.1)], 1, "0.3"),
        ([click(0), trade(7.01, 1, 5)], 0, "0"),
        ([click(0), click(5), trade(9, 1, 5)], 1, "5"),
        ([trade(0, 1, 5), click(1)], 0, "0"),
        ([click(0), trade(1)], 1, "0"),
        ([click(0), trade(1, 2, 5, type="add_to_cart"), trade(1, -2, 5, type="add_to_cart")], 0, "0"),
        ([click(0), trade(1, None, 5, type="Order Completed")], 1, "5"),
        ([click(0), trade(1, 3, 5), trade(40, -1)], 1, "10"),
        ([click(0), trade(1, 1, 5), trade(2, type="refund")], 0, "0"),
        ([click(0), trade(1, 1, 5), trade(2, -4, 9)], 0, "0"),
        ([click(0), trade(1, 1, 5), trade(2, -1, 4)], 0, "1"),
        ([click(0), trade(1, -1, 5), trade(2, 1, 5)], 1, "5"),
        ([click(0), trade(1, 1, 5), trade(2, 1, 6), trade(3, -1), trade(4, -1)], 0, "0"),
        ([trade(0, 1, 4, "old"), click(1), trade(2, 1, 5, "new"), trade(3, -1, None, "old")], 1, "5"),
        ([trade(0, 1, 4, "old"), click(1), trade(2, 1, 5, "new"), trade(3, -1, None, "credit-note")], 0, "0"),
    ],
)
def test_a_click_earns_what_is_bought_within_seven_days_and_not_returned(events, orders, revenue):
    sales = attribute(events).clicked["2027-01-01", "a"]

    assert (sales.orders, sales.revenue) == (orders, Decimal(revenue))


def test_the_latest_click_gets_the_order_and_the_users_variant_gets_all_they_bought():
    found = attribute([trade(0, 1, 2), click(1, "a"), click(2, "b"), trade(3, 1, 5)])

    assert {variant: sales.revenue for (_, variant), sales in found.clicked.items()} == {"b": 5}
    assert (found.users["a"].orders, found.users["a"].revenue, found.users["a"].revenue_squared) == (2, 7, 49)
