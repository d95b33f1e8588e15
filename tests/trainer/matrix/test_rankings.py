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
