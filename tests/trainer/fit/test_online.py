from itertools import islice

import numpy as np
import pytest

from foldin.arrays.keys import USERS
from foldin.data.changes import DeleteUser
from foldin.trainer.fit.learner import Learner
from tests.shop import shop_interactions, shop_items
from tests.trainer.fit.shops import Trained, clustered, copied, corpus_of, count, interactions, likes

FANS_OF_A = [f"ua{k}" for k in range(20)]


@pytest.mark.parametrize("loss", ["softmax", "logistic", "bpr", "warp"])
def test_a_restored_learner_carries_on_to_the_bit(loss):
    shop = Trained(loss=loss)
    shop.put(*({"id": f"x{k}", "features": {"brand": "new"}} for k in range(3)))
    shop.learn(likes(FANS_OF_A[:5], ["x0", "a1"]))
    corpus = copied(shop.corpus)
    restored = Learner.restore(corpus, copied(shop.learner.config), shop.stored)
    later = likes(["ua7", "stranger"], ["x1", "a2", "unlisted"])

    shop.learn(later, seed=7)
    corpus.apply(change := interactions(later, start=2e9 + 7))
    restored.learn(*corpus.rows_of(change), change.weights, 7)

    (keys, rows, _), (wanted_keys, wanted_rows) = restored.take_changes(), shop.stored[-1]
    assert len(keys) > 3
    assert dict(zip(keys, map(bytes, rows), strict=True)) == dict(
        zip(wanted_keys, map(bytes, wanted_rows), strict=True)
    )


def test_rows_find_their_items_in_a_corpus_that_is_numbered_differently():
    shop = Trained()
    other = corpus_of(shop_items()[::-1], shop_interactions()[::-1])

    scorer = Learner.restore(other, shop.learner.config, shop.stored).scorer()

    assert np.array_equal(scorer.vectors[::-1], shop.scorer.vectors)


@pytest.mark.parametrize("loss", ["softmax", "warp"])
def test_a_brand_first_seen_after_training_is_learned_and_moves_an_unclicked_item(loss):
    shop = Trained(loss=loss)
    shop.put(*({"id": f"x{k}", "features": {"brand": "new"}} for k in range(4)))
    assert not shop.scorer.vectors[shop.corpus.item_row("x3")].any()

    shop.learn(likes(FANS_OF_A[:15], ["x0", "x1", "x2"]))

    assert count("b", shop.like("x3")) == 0
    fan, other = (shop.for_user(user, n=100) for user in ("ua19", "ub19"))
    assert fan.index("x3") < other.index("x3")
    assert count("b", fan[: fan.index("x3")]) <= 3


@pytest.mark.parametrize("each_step", [1, 15])
def test_a_brand_is_learned_from_its_only_item_and_places_one_that_is_posted_later(each_step):
    shop = Trained()
    shop.put({"id": "x0", "features": {"brand": "new"}})
    for first in range(0, 15, each_step):
        shop.learn(likes(FANS_OF_A[first : first + each_step], ["x0"]), seed=first)

    shop.put({"id": "x1", "features": {"brand": "new"}})

    assert shop.like("x1")[0] == "x0"
    assert count("a", shop.like("x1")) == 9
    fan, other = (shop.for_user(user, n=100) for user in ("ua19", "ub19"))
    assert count("b", fan[: fan.index("x1")]) == 0
    assert count("b", other[other.index("x1") :]) == 0


def test_patches_leave_the_vectors_that_a_rebuilt_scorer_has():
    shop = Trained(*clustered())
    shop.put(*({"id": f"x{k}", "features": {"tag": "t0", "brand": "new"}} for k in range(4)))

    shop.learn(likes(["1-u1", "1-u9", "new user"], ["x0", "x1", "1-20"]))

    np.testing.assert_allclose(shop.scorer.vectors, shop.learner.scorer().vectors, atol=1e-6)


def test_one_event_changes_one_row():
    shop = Trained(*clustered())

    changed = shop.learn(likes(["1-u1"], ["2-3"]))

    assert changed.tolist() == [shop.corpus.items.keys[shop.corpus.item_row("2-3")]]


def test_a_long_stream_about_new_items_is_learned_and_the_old_tastes_stay():
    shop = Trained(*clustered())
    shop.put(*({"id": f"{kind}{k}"} for kind in "xy" for k in range(12)))
    rng = np.random.default_rng(0)

    for user in range(150):
        items = [f"{'xy'[user % 2]}{k}" for k in rng.choice(12, 4, replace=False)]
        shop.learn(likes([f"late{user}"], items), seed=user)

    assert count("x", shop.for_visitor("x0", "x1")) >= 9
    assert count("y", shop.like("y3")) >= 9
    assert all(count(f"{cluster}-", shop.for_user(f"{cluster}-u{cluster}")) >= 9 for cluster in range(8))


def test_an_old_item_follows_a_new_audience():
    shop = Trained(items=[])

    for step in range(20):
        shop.learn(
            likes([f"late{step}-{k}" for k in range(5)], ["a0", f"b{step}", f"b{step + 1}", f"b{step + 5}"]),
            step,
        )

    assert count("b", shop.like("a0")) >= 7


def test_a_forgotten_user_leaves_no_row_and_teaches_nothing():
    shop, keys = Trained(loss="warp"), USERS.keys(["ua0"])
    shop.apply(change := interactions(likes(["ua0"], ["b0"])))
    shop.apply(DeleteUser(keys))

    shop.learner.learn(*shop.corpus.rows_of(change), change.weights, 0)
    shop.learner.forget(keys)
    shop.scorer.forget(shop.corpus, keys)

    assert len(shop.learner.take_changes()[0]) == 0
    assert not shop.learner.parameters.values(keys).any()
    assert not shop.scorer.weights.users[shop.corpus.user_row("ua0")].any()


def test_a_like_that_arrives_after_a_later_dislike_is_learned_as_the_dislike_that_stands():
    shop = Trained()
    row = shop.corpus.item_row("a1")

    def score():
        return shop.scorer.for_user(shop.corpus, shop.corpus.user_row("ua19")).scan()[row]

    liked = score()
    shop.learn(likes(FANS_OF_A[:15], ["a1"], weight=-1), seed=1)
    disliked = score()
    shop.learn(likes(FANS_OF_A[:15], ["a1"], timestamp=1.5e9), seed=2)

    assert liked > disliked > score()


def test_impressions_do_not_push_a_users_clicks_out_of_what_describes_them():
    shop, banners = Trained(), [f"banner{k}" for k in range(1_100)]
    shop.learn(likes(FANS_OF_A, banners, weight=0), seed=1)
    shop.put({"id": "x0"})

    shop.learn(likes(FANS_OF_A[:15], ["x0"]), seed=2)

    assert count("a", shop.like("x0")) == 10
    assert count("a", shop.for_user("ua19")) >= 9


@pytest.mark.parametrize("others", [0, 2])
@pytest.mark.parametrize("batches", [(5, 15, 30), (1,) * 50], ids=["in batches", "singly"])
def test_a_burst_of_views_reaches_no_more_users_than_it_does_after_a_retrain(batches, others):
    items, records = clustered(users=1_000)
    shop, users = Trained(items, records, dim=32), [f"{user % 8}-u{user}" for user in range(200)]
    shop.put({"id": "pushed"})
    visitors = iter(range(sum(batches)))

    for step, size in enumerate(batches):
        views = [
            likes([f"visitor{k}"], [*(f"0-{(k + other) % 30}" for other in range(others)), "pushed"])
            for k in islice(visitors, size)
        ]
        shop.learn([view for visit in views for view in visit], seed=step)

    def reach(model):
        return np.mean(["pushed" in model.for_user(user) for user in users])

    assert reach(shop) <= reach(Trained(corpus=shop.corpus, dim=32)) + 0.1
