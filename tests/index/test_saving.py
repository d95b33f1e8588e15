import numpy as np
import pytest

from foldin.errors import InvalidInput
from foldin.index import Forest

VECTORS = np.random.default_rng(0).normal(size=(1_500, 12)).astype(np.float32)


@pytest.fixture(scope="module")
def forest():
    return Forest.build(VECTORS)


def test_a_matrix_of_queries_is_answered_as_its_rows_are(forest):
    rows, scores = forest.query(VECTORS[:600], n=4, threads=2)

    singles = [forest.query(vector, n=4) for vector in VECTORS[:600]]
    np.testing.assert_array_equal(rows, [found for found, _ in singles])
    np.testing.assert_array_equal(scores, [found for _, found in singles])
    assert Forest.build(VECTORS[:3]).query(VECTORS[:2], n=10)[0].shape == (2, 3)


def test_a_loaded_forest_answers_as_before_even_once_its_file_is_replaced(forest, tmp_path):
    forest.save(tmp_path / "forest")
    loaded = Forest.load(tmp_path / "forest")
    Forest.build(VECTORS[:3]).save(tmp_path / "forest")

    np.testing.assert_array_equal(loaded.query(VECTORS[:50]), forest.query(VECTORS[:50]))
    assert not loaded.vectors.flags.owndata


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda _: b"id,title", lambda _: b""]
)
def test_a_file_that_is_no_whole_forest_is_refused(forest, tmp_path, damage):
    path = tmp_path / "forest"
    forest.save(path)
    path.write_bytes(damage(path.read_bytes()))

    with pytest.raises(InvalidInput, match="not a whole forest"):
        Forest.load(path)
