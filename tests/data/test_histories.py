import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foldin.data.histories import Histories, Touches

USERS, ITEMS = 3, 6
EVENT = st.tuples(
    st.integers(0, USERS - 1),
    st.integers(0, ITEMS - 1),
    st.sampled_from([-3.0, 0.0, 1.0, 5.0]),
    st.integers(0, 20),
    st.sampled_from([1, 2, 2**63]),
)


def add(histories, events):
    columns = zip(*events, strict=True)
    dtypes = (np.int32, np.int32, np.float32, np.float64, np.uint64)
    users, *touches = (np.array(column, dtype) for column, dtype in zip(columns, dtypes, strict=True))
    histories.add(users, Touches(*touches))


def packed(batches):
    histories = Histories()
    histories.grow(USERS, ITEMS)
    for events in batches:
        add(histories, events)
    return histories


def slow_histories(batches):
    held = {}
    for events in batches:
        for user, item, weight, time, bit in sorted(events, key=lambda event: (event[3], event[2] < 0)):
            before, then, bits = held.get((user, item), (0.0, time, 0))
            if weight * before > 0:
                before, then = before + weight, max(then, time)
            elif weight and (not before or (time, weight < 0) > (then, before < 0)):
                before, then = weight, time
            held[user, item] = (before, then, bits | bit)
    return held


@given(st.lists(st.lists(EVENT, min_size=1, max_size=25), max_size=6), st.booleans())
def test_packed_histories_match_a_dict(batches, compact):
    histories, expected = packed(batches), slow_histories(batches)
    if compact:
        histories.compact()

    rows = [(user, *touch) for user in range(USERS) for touch in zip(*histories.of(user), strict=True)]
    assert {(user, item): (weight, time, bits) for user, item, weight, time, bits in rows} == expected
    assert len(rows) == len(expected)
    assert all((np.diff(histories.of(user).times) >= 0).all() for user in range(USERS))
    liked = [item for (_, item), (weight, _, _) in expected.items() if weight > 0]
    assert histories.item_counts.tolist() == [liked.count(item) for item in range(ITEMS)]


def test_of_a_like_and_a_dislike_the_later_stands_whichever_arrives_first():
    like, dislike = (0, 1, 3.0, 10, 1), (0, 1, -3.0, 11, 2)

    for batches in [[like], [dislike]], [[dislike], [like]], [[dislike, like]]:
        assert packed(batches).of(0).weights.tolist() == [-3]


def test_of_a_like_and_a_dislike_at_one_time_the_dislike_stands_whichever_arrives_first():
    like, dislike = (0, 1, 3.0, 10, 1), (0, 1, -3.0, 10, 2)

    for batches in [[like], [dislike]], [[dislike], [like]], [[dislike, like]], [[like, dislike]]:
        histories = packed(batches)
        assert (histories.of(0).weights.tolist(), histories.item_counts[1]) == ([-3], 0)


def test_a_removed_history_no_longer_counts():
    histories = packed([[(0, 1, 1.0, 0, 1), (1, 1, 1.0, 0, 1), (0, 2, -1.0, 0, 1)]])

    assert histories.remove(0).items.tolist() == [1, 2]
    assert histories.item_counts.tolist() == [0, 1, 0, 0, 0, 0]
