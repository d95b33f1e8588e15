import numpy as np
import pytest
from scipy import sparse

from foldin.trainer import Model
from foldin.trainer.matrix.stopping import Pairs, mean_auc
from tests.trainer.matrix.planted import DIM, LOSSES, all_scores, auc, kinds, tastes

every_loss = pytest.mark.parametrize("loss", LOSSES)
papers_losses = pytest.mark.parametrize("loss", LOSSES[:-1])


@every_loss
def test_unseen_items_of_a_users_kind_rank_first(loss):
    matching, likes = tastes()

    scores = all_scores(Model(DIM, loss).fit(likes, epochs=40), likes.shape)

    assert auc(scores, matching & (likes.toarray() == 0), ~matching) > 0.95


@every_loss
def test_new_users_and_items_are_placed_by_their_metadata(loss):
    matching, likes = tastes()
    features = {"user_features": kinds(80), "item_features": kinds(60)}

    model = Model(DIM, loss).fit(likes[:60, :40], **features, epochs=30)

    scores = all_scores(model, likes.shape, **features)[60:, 40:]
    assert auc(scores, matching[60:, 40:], ~matching[60:, 40:]) > 0.95


@every_loss
def test_two_threads_learn_what_one_does(loss):
    matching, likes = tastes(600, 400, 0.25)
    features = {"user_features": kinds(600), "item_features": kinds(400)}

    scores = all_scores(Model(DIM, loss, threads=2).fit(likes, **features, epochs=3), likes.shape, **features)

    assert auc(scores, matching & (likes.toarray() == 0), ~matching) > 0.99


@papers_losses
def test_a_disliked_item_ranks_below_an_unseen_one_and_a_liked_one_above(loss):
    opinions = np.random.default_rng(0).choice([-1, 0, 1], (30, 30), p=[0.15, 0.7, 0.15])

    scores = all_scores(Model(DIM, loss).fit(sparse.csr_array(opinions), epochs=150), opinions.shape)

    assert auc(scores, opinions > 0, opinions == 0) > 0.8
    assert auc(scores, opinions == 0, opinions < 0) > 0.8


@papers_losses
def test_a_heavier_interaction_counts_for_more(loss):
    both = sparse.csr_array(np.tile([1.0, 1] + [0] * 20, (30, 1)))
    weights = both.multiply([0.05, 1] + [0] * 20)

    by_value = Model(DIM, loss).fit(weights, epochs=1).predict(np.arange(30)[:, None], [0, 1])
    by_argument = (
        Model(DIM, loss).fit(both, epochs=1, sample_weight=weights).predict(np.arange(30)[:, None], [0, 1])
    )

    assert (by_value[:, 1] > by_value[:, 0] + 0.1).all()
    assert np.array_equal(by_value, by_argument)


@every_loss
def test_huge_weights_leave_scores_finite_and_tastes_intact(loss):
    matching, likes = tastes()
    likes = likes.astype(np.float64)
    likes.data[:2] = 1e30, 1e300

    scores = all_scores(Model(DIM, loss).fit(likes, epochs=40), likes.shape)

    assert np.isfinite(scores).all()
    assert auc(scores, matching, ~matching) > 0.95


@every_loss
def test_the_largest_of_everything_leaves_scores_finite(loss):
    _, likes = tastes()
    features = {"user_features": kinds(80) * 1e6, "item_features": kinds(60) * 1e6}

    model = Model(DIM, loss, learning_rate=10).fit(likes * 1e30, **features, epochs=20)

    assert np.isfinite(all_scores(model, likes.shape, **features)).all()


@papers_losses
def test_l2_shrinks_embeddings(loss):
    _, likes = tastes()

    free, held = (Model(DIM, loss, l2=l2).fit(likes, epochs=30).item_representations() for l2 in (0, 0.5))

    assert np.linalg.norm(held.embeddings) < 0.7 * np.linalg.norm(free.embeddings)


@papers_losses
def test_a_score_is_a_dot_product_of_feature_sums_plus_biases(loss):
    _, likes = tastes()
    features = kinds(60).multiply(np.linspace(0.5, 2, 62))
    model = Model(DIM, loss).fit(likes, features)
    users, parts = model.user_representations(), model.item_representations(sparse.eye_array(62))

    expected = (
        users.embeddings @ (features @ parts.embeddings).T + users.biases[:, None] + features @ parts.biases
    )

    np.testing.assert_allclose(all_scores(model, likes.shape, item_features=features), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict([7, 2], [5, 9], features), expected[[7, 2], [5, 9]], atol=1e-5)


@every_loss
@pytest.mark.parametrize("described", [False, True])
def test_resuming_equals_not_stopping(loss, described):
    _, likes = tastes()
    features = {"item_features": kinds(60) if described else None}

    straight = Model(DIM, loss, l2=0.01).fit(likes, **features, epochs=5)
    resumed = (
        Model(DIM, loss, l2=0.01).fit(likes, **features, epochs=2).fit_partial(likes, **features, epochs=3)
    )
    reseeded = Model(DIM, loss, l2=0.01, seed=1).fit(likes, **features, epochs=5)

    expected = all_scores(straight, likes.shape, **features)
    assert np.array_equal(all_scores(resumed, likes.shape, **features), expected)
    assert np.array_equal(
        all_scores(resumed.fit(likes, **features, epochs=5), likes.shape, **features), expected
    )
    assert not np.array_equal(all_scores(reseeded, likes.shape, **features), expected)


@every_loss
def test_a_saved_model_resumes_as_if_it_had_not_stopped(loss, tmp_path):
    _, likes = tastes()
    model = Model(DIM, loss, learning_rate=0.1, seed=3).fit(likes, kinds(60), epochs=2)

    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")

    kept, restored = (each.fit_partial(likes, kinds(60)) for each in (model, loaded))
    assert np.array_equal(*(each.predict(0, np.arange(60), kinds(60)) for each in (kept, restored)))
    with pytest.raises(ValueError, match="trained with item_features"):
        Model.load(tmp_path / "model").predict(0, 0)


@every_loss
def test_users_items_and_features_are_folded_in(loss):
    matching, likes = tastes()
    model = Model(DIM, loss).fit(likes[:70, :50], kinds(50), epochs=30)
    old_users = model.user_representations().embeddings

    model.fit_partial(likes.multiply(np.arange(80)[:, None] >= 70), kinds(60), epochs=15)

    scores = all_scores(model, likes.shape, item_features=kinds(60))
    assert auc(scores[70:], matching[70:], ~matching[70:]) > 0.95
    assert np.array_equal(model.user_representations().embeddings[:70], old_users)
    assert model.item_representations(sparse.eye_array(62)).embeddings[52:].any()


@every_loss
def test_a_feature_never_trained_adds_nothing(loss):
    _, likes = tastes()
    spare = sparse.hstack([kinds(60), sparse.csr_array((60, 1))])
    model = Model(DIM, loss).fit(likes, spare)

    with_strangers = sparse.hstack([kinds(60), np.ones((60, 3))])

    expected = all_scores(model, likes.shape, item_features=spare)
    assert np.array_equal(all_scores(model, likes.shape, item_features=with_strangers), expected)


@every_loss
def test_rows_with_no_features_and_data_with_no_interactions_still_train(loss):
    bare = {"user_features": sparse.csr_array((1, 0)), "item_features": sparse.csr_array((1, 0))}

    assert Model(DIM, loss).fit(sparse.csr_array([[1]]), **bare).predict(0, 0, **bare).tolist() == [0]
    assert Model(DIM, loss).fit(sparse.csr_array((2, 2))).predict(1, 1).tolist() == [0]
    assert np.isfinite(Model(DIM, loss).fit(sparse.csr_array([[1]])).predict(0, 0))


@pytest.mark.parametrize("loss", ["logistic", "warp"])
def test_training_stops_early_and_keeps_the_best_epoch(loss):
    _, likes = tastes()
    held = likes.multiply(np.random.default_rng(1).random(likes.shape) < 0.2)

    model = Model(DIM, loss).fit(likes - held, epochs=500, validation=held, patience=10)

    assert len(model.validation_aucs) == model.epochs_trained + 10 < 500
    assert model.validation_aucs[model.epochs_trained - 1] == max(model.validation_aucs) > 0.8
    unstopped = Model(DIM, loss).fit(likes - held, epochs=model.epochs_trained)
    assert np.array_equal(all_scores(model, likes.shape), all_scores(unstopped, likes.shape))


def test_auc_equals_comparing_every_pair_with_ties_as_halves():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(4, size=(30, 6)), rng.random((30, 6)) < 0.3
    users, items = np.divmod(rng.permutation(180), 6)

    measured = mean_auc(Pairs(users, items, positive[users, items]), scores[users, items])

    assert measured == pytest.approx(
        (auc(scores, positive, ~positive) + 1 - auc(scores, ~positive, positive)) / 2
    )
