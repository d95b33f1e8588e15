import numpy as np
import pytest

from foldin.arrays import heap
from foldin.arrays.jit import compiled, helper


@compiled(cache=False)
def best_rows(scores, kept, rows, best):
    for row in range(len(scores)):
        if scores[row] > heap.least_score(kept):
            heap.replace_least(kept, len(kept), heap.pack_row(scores[row], row))
    return heap.unpack_best(kept, len(kept), rows, best)


@helper
def has_lower_value(entry, other, values):
    return values[entry] < values[other]


_, sort_by_value = heap.ordered_by(has_lower_value)


@compiled(cache=False)
def sort_positions(positions, values):
    sort_by_value(positions, len(positions), values)


@pytest.mark.parametrize("count", [1, 7, 60])
def test_a_heap_keeps_the_best_scores_and_the_lower_row_of_a_tie(count):
    values = np.array([-0.0, 0.0, -1.5, 2.25, 1e-40, -1e-40, np.inf, -3e38], np.float32)
    scores = np.random.default_rng(0).choice(values, 50)
    rows, best = np.empty(count, np.int32), np.empty(count, np.float32)

    found = best_rows(scores, np.full(count, heap.EMPTY), rows, best)

    expected = np.argsort(-scores, kind="stable")[:count]
    assert rows[:found].tolist() == expected.tolist()
    assert best[:found].tolist() == scores[expected].tolist()


def test_entries_can_be_ordered_by_something_outside_them():
    values = np.random.default_rng(0).normal(size=20)
    positions = np.argsort(values)  # an ascending array is a heap

    sort_positions(positions, values)

    assert values[positions].tolist() == sorted(values, reverse=True)
