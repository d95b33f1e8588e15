import numpy as np
import pytest

from foldin.errors import InvalidInput
from foldin.trainer import Dataset, Model, random_split
from tests.trainer.matrix.planted import DIM, tastes


def test_ids_and_features_get_rows_and_columns_that_later_ones_do_not_move():
    data = Dataset()
    data.items.describe([("dress", ["linen"]), ("hat", {"straw": 0.5, "linen": 2})])
    interactions = data.interactions([("ann", "hat"), ("bob", "sock", -1), ("ann", "hat", 2)])
    before = data.items.features().toarray()

    data.items.describe({"scarf": ["wool", "linen"]})

    assert interactions.toarray().tolist() == [[0, 3, 0], [0, 0, -1]]
    assert np.array_equal(data.items.features()[:3, : before.shape[1]].toarray(), before)
    assert before[:, data.items.columns["linen"]].tolist() == [1, 2, 0]
    assert (before.sum(axis=1) - data.items.features(ids=False).sum(axis=1)[:3]).tolist() == [1, 1, 1]
    assert data.items.ids([data.items.rows(["scarf", "hat"]), [0, -1]]) == [["scarf", "hat"], ["dress"]]


def test_a_new_item_is_recommended_by_its_features_and_training_resumes_with_it():
    data = Dataset()
    data.items.describe((f"{kind}{k}", [kind]) for kind in ("tea", "saw") for k in range(9))
    likes = [
        (f"{kind} fan {u}", f"{kind}{k}") for kind in ("tea", "saw") for u in range(20) for k in range(9)
    ]
    model = Model(DIM).fit(data.interactions(likes), data.items.features(), epochs=10)
    data.items.describe([("new saw", ["saw"]), ("new tea", ["tea"])])
    seen, features = data.interactions(likes), data.items.features()

    rows, _ = model.fit_partial(seen, features).recommend(
        data.users.rows(["tea fan 0", "saw fan 0"]), n=1, exclude=seen, item_features=features
    )

    assert data.items.ids(rows) == [["new tea"], ["new saw"]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.interactions([("ann",)]), "must be .user, item."),
        (lambda data: data.interactions([(float("nan"), "hat")]), "name no user"),
        (lambda data: data.interactions([("ann", "hat", "much")]), "not a number"),
        (lambda data: data.items.describe([("hat", "straw")]), "put it in a list"),
        (lambda data: data.users.rows(["nobody"]), "user 'nobody' is unknown"),
        (lambda data: data.items.ids([0]), "out of range"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InvalidInput, match=message):
        call(Dataset())


def test_a_split_loses_nothing_and_leaves_everyone_something_to_train_on():
    likes = tastes()[1]

    train, test = random_split(likes.tocoo(), 0.25, seed=1)

    assert ((train + test) != likes).nnz == train.multiply(test).nnz == 0
    assert test.nnz == round(0.25 * likes.nnz)
    for axis in (0, 1):
        assert np.array_equal(abs(train).sum(axis) > 0, abs(likes).sum(axis) > 0)
