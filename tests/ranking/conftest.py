import pytest

from tests.ranking.shops import copied, trained
from tests.shop import shop_interactions, shop_items


@pytest.fixture(scope="session")
def trained_shop():
    items = [
        item | {"attributes": {"place": k, "brand": f"brand{k % 3}"}, "text": f"Sort {item['id'][0] * 3}"}
        for k, item in enumerate(shop_items())
    ]
    return trained(items, [(event["user_id"], event["item_id"]) for event in shop_interactions()])


@pytest.fixture
def shop(trained_shop):
    """A copy, for the test to change."""
    return copied(trained_shop)
