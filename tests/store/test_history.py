import pytest

from foldin.store import consistent_view
from foldin.store.facts import history
from tests.store.writing import record


@pytest.mark.parametrize("count", [0, 150, 450, 700])
def test_the_latest_interactions_are_read_in_slices(engine, monkeypatch, count):
    monkeypatch.setattr(history, "PAGES_PER_READ", 1)
    ids = [str(number) for number in range(600)]
    for first in 0, 300:
        record(engine, [{"user_id": "ann", "item_id": id} for id in ids[first : first + 300]])

    with consistent_view(engine) as conn:
        slices = [found.item_ids for found in history.read_latest(conn, count)]

    assert sorted((id for found in slices for id in found), key=int) == ids[max(600 - count, 0) :]
    assert all(len(found) < 150 for found in slices)
