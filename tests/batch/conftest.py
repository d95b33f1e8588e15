import pytest

from tests.ranking.shops import planted_shop, trained


@pytest.fixture(scope="session")
def snapshot():
    records, events = planted_shop(300, users=100)
    events = [event for event in events if event[2] != "impression"]
    return trained(list(records.values()), [*events, ("idle", "i0", "return")], dim=16, epochs=4)


@pytest.fixture
def user_ids():
    return [[f"u{k}" for k in range(60)], ["too new", "idle"], [f"u{k}" for k in range(60, 100)]]
