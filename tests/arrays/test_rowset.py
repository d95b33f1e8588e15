import numpy as np
import pytest

from foldin.arrays.rowset import RowSet


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 1_000])
def test_row_sets_behave_as_masks_do(size):
    random = np.random.default_rng(size)
    mask, other_mask = random.random((2, size)) < 0.5
    one, other = RowSet.of_mask(mask), RowSet.of_rows(np.flatnonzero(other_mask), size)

    for found, expected in (
        (one & other, mask & other_mask),
        (one | other, mask | other_mask),
        (one - other, mask & ~other_mask),
    ):
        assert found.to_mask().tolist() == [row in found for row in range(size)] == expected.tolist()
        assert found.rows.tolist() == np.flatnonzero(expected).tolist()
        assert found.contains(np.arange(size + 200)).tolist() == [*expected, *[False] * 200]


def test_a_set_that_grows_and_changes_keeps_its_count_and_rows():
    found = RowSet.of_rows(np.array([3, 5]), 10)
    assert (found.count, found.rows.tolist()) == (2, [3, 5])

    found.grow(200)
    found.assign(np.array([5, 5, 7, 199, 199]), np.array([False, False, False, True, True]))

    assert (found.count, found.rows.tolist()) == (2, [3, 199])
