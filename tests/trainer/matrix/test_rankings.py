import pickle

import numpy as np
import pytest
from scipy import sparse

from foldin.errors import InvalidInput
from foldin.trainer import Model
from tests.trainer.matrix.planted import DIM, all_scores, kinds, tastes


@pytest.fixture(scope="module")
def split():
    likes = tastes()[1].toarray()
    held = np.random.default_rng(1).random(likes.shape) < 0.2
    train, test = sparse.csr_array(likes * ~held), sparse.csr_array(likes * held)
    return Model(DIM, "logistic").fit(train, epochs=5), train, test


def test_recommend_gives_the_best_predictions_that_are_not_excluded(split):
    model, train, _ = split
    expected = np.where(train.toarray() != 0, -np.inf, all_scores(model, train.shape))[[7, 2, 7]]

    rows, scores = model.recommend([7, 2, 7], n=5, exclude=train)

    assert rows.tolist() == np.argsort(-expected)[:, :5].tolist()
    np.testing.assert_allclose(scores, np.take_along_axis(expected, rows, 1), rtol=1e-4, atol=1e-6)
    assert model.recommend(2, n=5, exclude=train)[0].tolist() == rows[1].tolist()


def test_recommend_ranks_items_that_are_newer_than_the_training_matrix():
    likes = tastes()[1][:, :40]
    model = Model(DIM).fit(likes, item_features=kinds(60), epochs=5)

    rows, _ = model.recommend(0, n=60, exclude=likes, item_features=kinds(60))

    assert set(rows.tolist()) == {-1} | set(range(60)) - set(likes[[0]].indices.tolist())


def test_evaluate_equals_the_metrics_by_their_definitions(split):
    model, train, test = split
    found = []
    for scores, seen, relevant in zip(
        all_scores(model, train.shape), train.toarray(), test.toarray(), strict=True
    ):
        hits = (relevant > 0)[[row for row in np.argsort(-scores) if not seen[row]]]
        if hits.any():
            gains, ranks = 1 / np.log2(np.arange(5) + 2), np.flatnonzero(hits)
            ndcg = gains @ hits[:5] / gains[: hits.sum()].sum()
            auc = (ranks[:, None] < np.flatnonzero(~hits)).mean()
            found.append([hits[:5].mean(), hits[:5].sum() / hits.sum(), ndcg, 1 / (ranks[0] + 1), auc])
    expected = dict(zip(["precision", "recall", "ndcg", "mrr", "auc"], np.mean(found, axis=0), strict=True))

    assert model.evaluate(test, train=train, n=5) == pytest.approx(expected, abs=1e-3)
    assert model.evaluate(test + train, train=train, n=5) == model.evaluate(test, train=train, n=5)


def test_matrices_that_cannot_be_ranked_against_are_refused(split):
    model, train, _ = split

    with pytest.raises(InvalidInput, match="no positive interaction"):
        model.evaluate(train, train=train)
    with pytest.raises(InvalidInput, match="exclude has shape"):
        model.recommend(0, exclude=train.T)


@pytest.mark.parametrize("loss", ["warp", "softmax"])
@pytest.mark.parametrize("described", [False, True])
def test_one_user_gets_what_a_batch_and_the_representations_give(split, loss, described):
    _, train, _ = split
    users, items = train.shape
    features = {"item_features": kinds(items), "user_features": kinds(users)} if described else {}
    model = Model(DIM, loss).fit(train, epochs=2, **features)
    of_users = model.user_representations(features.get("user_features"))
    of_items = model.item_representations(features.get("item_features"))
    expected = of_items.embeddings @ of_users.embeddings[3] + of_items.biases + of_users.biases[3]

    rows, scores = model.recommend([3], n=items, exclude=train, **features)

    batch = model.recommend([3, 4], n=items, exclude=train, **features)
    assert rows.tolist() == batch[0][:1].tolist()
    np.testing.assert_allclose(scores, batch[1][:1], atol=1e-5)
    for wanted in (np.arange(items), [5, 2]):
        np.testing.assert_allclose(model.predict(3, wanted, **features), expected[wanted], atol=1e-5)


def test_a_stored_zero_excludes_nothing_and_a_user_newer_than_the_matrix_has_no_exclusions(split):
    model, train, _ = split
    best = model.recommend([0, 5], n=1)[0]
    zero = sparse.csr_array(([0.0], best[0], [0, 1]), shape=(1, train.shape[1]))

    assert model.recommend([0, 5], n=1, exclude=zero)[0].tolist() == best.tolist()


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("indices", -1, "malformed"),
        ("indices", 10**6, "malformed"),
        ("indptr", -5, "malformed"),
        ("data", np.nan, "is nan"),
        ("data", 1e9, "holds a weight"),
    ],
)
def test_a_fault_in_the_rows_that_are_read_is_named(split, part, value, message):
    _, train, _ = split
    features = sparse.csr_array(kinds(train.shape[1]), dtype=np.float64)
    model = Model(DIM).fit(train, features, epochs=1)
    getattr(features, part)[0] = value

    with pytest.raises(InvalidInput, match=message):
        model.recommend(0, item_features=features)


def test_each_users_metrics_are_nan_only_without_a_positive(split):
    model, train, test = split

    found = model.evaluate(test[:5], train=train, per_user=True)

    assert np.flatnonzero(~np.isnan(found["auc"])).tolist() == np.unique((test[:5] > 0).nonzero()[0]).tolist()
    assert len(found["auc"]) == train.shape[0]
    assert np.nanmean(found["ndcg"]) == model.evaluate(test[:5], train=train)["ndcg"]


def test_representations_are_the_callers_own_and_a_pickled_model_resumes(split):
    _, train, _ = split
    model = Model(DIM).fit(train, epochs=1)
    copy = pickle.loads(pickle.dumps(model))

    model.item_representations().embeddings[:] = 0

    assert np.array_equal(*(all_scores(one.fit_partial(train), train.shape) for one in (model, copy)))


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_that_is_cut_short_is_refused(split, tmp_path, kept):
    split[0].save(path := tmp_path / "model")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])

    with pytest.raises(InvalidInput, match="not a whole file"):
        Model.load(path)
