import numpy as np
import orjson
import pytest

from foldin.arrays.keys import USERS
from foldin.data.changes import PutUsers
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder
from foldin.errors import RejectedModel
from foldin.model.events import Clock
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.learner import Learner
from tests.shop import shop_interactions, shop_items
from tests.trainer.fit.shops import DAY, Trained, clustered, copied, corpus_of, count, likes


@pytest.mark.parametrize("loss", ["softmax", "logistic", "bpr", "warp"])
def test_every_loss_finds_planted_tastes_from_ids_alone(loss):
    shop = Trained(items=[], loss=loss)

    assert count("a", shop.for_user("ua3")) >= 9
    assert count("b", shop.for_visitor("b1", "b2")) >= 9
    assert count("a", shop.like("a5")) >= 9


def test_best_sellers_do_not_drown_a_visitors_taste():
    best_sellers = ["top0", "top1", "top2"]
    users = sorted({record["user_id"] for record in shop_interactions()})
    items = shop_items() + [{"id": name} for name in best_sellers]

    shop = Trained(items, shop_interactions() + likes(users, best_sellers))

    assert count("a", shop.for_visitor("a1", "a2")) >= 7


def test_an_item_with_an_unseen_brand_has_neighbours_and_is_recommended_at_once():
    shop = Trained()

    shop.put({"id": "a-new", "features": {"category": "a", "brand": "never seen"}})

    assert count("a", shop.like("a-new")) == 10
    ranking = shop.for_user("ua0", n=19)  # the 18 unseen a items, and the new one
    assert "a-new" in ranking


def test_metadata_that_means_nothing_leaves_known_users_as_well_off_as_ids_alone():
    items, records = clustered()
    rng = np.random.default_rng(0)
    noisy = [{"id": item["id"], "features": {"tags": rng.choice(60, 20).tolist()}} for item in items]
    hidden, shown = records[:600], records[600:]

    def hits(catalogue):
        shop = Trained(catalogue, shown)
        return sum(record["item_id"] in shop.for_user(record["user_id"]) for record in hidden)

    assert hits(noisy) >= 0.97 * hits([{"id": item["id"]} for item in items]) > 300


@pytest.mark.parametrize("loss", ["softmax", "warp"])
@pytest.mark.parametrize(
    "records",
    [[], likes(["u"], ["i"]), likes(["u"], ["i", "j"], weight=-1), likes(["u"], ["i", "j"], weight=0)],
    ids=["no event", "one event", "only dislikes", "only impressions"],
)
def test_next_to_no_data_trains_and_scores_stay_finite(records, loss):
    shop = Trained([], records, loss=loss)
    shop.learn(likes(["u", "v"], ["i", "k"]))

    assert np.isfinite(shop.query(shop.corpus.user_row("u")).scan()).all()
    assert np.isfinite(shop.learner.scorer().biases).all()


def test_huge_weights_are_bounded():
    shop = Trained(records=shop_interactions() + likes(["ua0"], ["a0", "a1"], weight=1e30))
    shop.learn(likes(["ua1"], ["a2"], weight=1e30))

    assert np.isfinite(shop.scorer.vectors).all()
    assert count("a", shop.for_user("ua0")) == 10


def test_a_dislike_pushes_similar_items_away():
    shop = Trained(*clustered())
    both = likes(["mixed"], ["0-1", "0-2", "1-1", "1-2"])
    shop.learn(both + likes(["put off"], ["0-1", "0-2", "1-1", "1-2"]))

    shop.learn(likes(["put off"], ["1-3", "1-4", "1-5", "1-6"], weight=-3), seed=1)

    assert count("1-", shop.for_user("put off")) == 0 < count("1-", shop.for_user("mixed"))


def test_a_stranger_is_served_from_metadata_alone():
    items, records = clustered()
    corpus, users = corpus_of(items, records), sorted({record["user_id"] for record in records})
    corpus.apply(PutUsers(USERS.keys(users), [{"features": {"town": user[0]}} for user in users]))

    shop = Trained(corpus=corpus)

    assert count("5-", shop.for_visitor(record={"features": {"town": "5"}})) >= 9
    assert shop.scorer.for_user(corpus, record={"features": {"town": "nowhere"}}) is None


def test_the_projection_learns_which_part_of_a_vector_matters():
    rng = np.random.default_rng(0)

    def described(name):
        # Noise outweighs the cluster, so plain cosine finds few of an item's own kind.
        return {"id": name, "vector": np.append(np.eye(8)[int(name[0])], rng.standard_normal(8)).tolist()}

    items, records = clustered()
    shop = Trained([described(item["id"]) for item in items], records)
    names = [f"{cluster}-new{k}" for cluster in range(8) for k in range(5)]
    shop.put(*map(described, names))

    scores = shop.scorer.for_user(shop.corpus, shop.corpus.user_row("2-u2")).score(
        shop.corpus.item_rows(names)
    )
    assert count("2-", [names[at] for at in np.argsort(-scores)[:5]]) >= 4


def test_vectors_find_similar_items_before_any_interaction():
    rng = np.random.default_rng(0)
    vectors = np.repeat(np.eye(4, 100), 6, axis=0) + 0.02 * rng.standard_normal((24, 100))

    shop = Trained(
        [{"id": f"{k // 6}-{k}", "vector": vector} for k, vector in enumerate(vectors.tolist())], []
    )

    assert count("2-", shop.like("2-12", n=5)) == 5


def test_what_is_popular_lately_outranks_what_once_was_even_after_a_long_pause():
    once = [{"user_id": f"u{k}", "item_id": "once", "timestamp": k * DAY} for k in range(60)]
    lately = [{"user_id": f"v{k}", "item_id": "lately", "timestamp": (60 + k) * DAY} for k in range(40)]
    shop = Trained([], once + lately + likes(["w"], ["stray"], timestamp=9_000 * DAY))

    assert shop.corpus.item_ids[int(shop.scorer.popularity.argmax())] == "lately"


def test_a_crawler_barely_moves_other_users_lists():
    items, records = clustered()
    items += [{"id": f"junk{k}"} for k in range(5_000)]
    crawl = likes(["crawler"], [item["id"] for item in items[::-1]], weight=200)
    calm, crawled = Trained(items, records), Trained(items, records + crawl)

    users = [f"{user % 8}-u{user}" for user in range(40)]
    assert np.mean([len({*calm.for_user(user)} & {*crawled.for_user(user)}) for user in users]) >= 8
    assert not any(count("junk", crawled.for_user(user)) for user in users)


def test_a_crawler_that_repeats_itself_does_not_decide_the_blend():
    items, records = clustered()
    items += [{"id": f"junk{k}"} for k in range(10_000)]
    crawl = likes(["crawler"], [item["id"] for item in items] * 10)

    calm, crawled = (Trained(items, events).scorer.blend.terms for events in (records, records + crawl))

    for name, weight in calm.items():  # `new` may change, since no item is untouched any longer.
        assert np.abs(np.log(np.divide(crawled[name][:2], weight[:2]))).max() < np.log(2), name


def test_the_report_is_json_and_shows_the_model_beside_popularity():
    report = orjson.loads(orjson.dumps(Trained(*clustered()).learner.report))

    known = report["validation"]["known users"]
    assert known["model"]["ndcg"] > 3 * known["popularity"]["ndcg"]
    assert report["curve"][-1]["epoch"] == report["epochs"]


def test_the_temperature_falls_when_users_differ_more():
    alike, distinct = (Trained(*clustered(clusters=clusters, size=240 // clusters)) for clusters in (1, 12))

    assert distinct.learner.report["temperature"] < alike.learner.report["temperature"] / 2


def test_given_settings_are_kept():
    report = Trained(*clustered(), dim=20, epochs=3, temperature=0.5).learner.report

    assert (report["dim"], report["epochs"], report["temperature"]) == (20, 3, 0.5)


@pytest.mark.parametrize("loss", ["softmax", "bpr"])
def test_a_diverged_model_is_rejected(loss):
    with pytest.raises(RejectedModel, match="learning_rate"):
        Trained(*clustered(), loss=loss, learning_rate=1e9)


def test_progress_can_cancel_training():
    def progress(stage, done, total):
        if done:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        Learner.fit(corpus_of(*clustered()), ModelSettings(), 2, progress)


def test_one_thread_and_one_seed_give_one_model():
    corpus = corpus_of(*clustered())

    first, second = (Trained(corpus=copied(corpus)).scorer for _ in range(2))

    assert first.vectors.tobytes() == second.vectors.tobytes()
    assert first.blend == second.blend


def test_an_empty_corpus_trains():
    assert len(Learner.fit(Corpus(), ModelSettings()).scorer().vectors) == 0


def test_a_number_that_is_mostly_zero_keeps_zero_apart():
    flags = Encoder.fit({"features": {"x": int(k == 0)}} for k in range(100))
    discounts = Encoder.fit({"features": {"x": max(k - 950, 0)}} for k in range(1_000))

    assert flags.bucket("x", 0) != flags.bucket("x", 1)
    assert discounts.bucket("x", 0) != discounts.bucket("x", 1)


def test_guests_who_each_bought_one_item_are_not_taken_for_a_collapse():
    shop = Trained([], [{"user_id": f"guest{k}", "item_id": f"i{k % 30}"} for k in range(90)])

    assert shop.scorer.popularity.tolist() == [3] * 30


def test_an_import_without_timestamps_ages_as_one_once_live_events_follow():
    times = np.append(1e9 + np.arange(900) * 1e-6, 1e9 + DAY * np.arange(1, 101))

    assert Clock.of(times).ages(times)[:900] == pytest.approx(0.1)
