"""The kernels of a score, against the same score in dense NumPy."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from foldin.arrays.keys import USERS
from foldin.arrays.rowset import RowSet
from foldin.data.changes import PutItems, PutUsers
from foldin.data.corpus import Corpus
from foldin.model import Scorer
from foldin.model.explanation import OWN, break_down
from tests.trainer.fit.shops import Trained, clustered, copied, corpus_of, count, interactions, likes


@pytest.fixture(scope="module", params=["softmax", "warp"])
def shop(request):
    items, records = clustered()
    rng = np.random.default_rng(0)
    for item in items[::2]:
        item["vector"] = rng.standard_normal(6).tolist()
        item["features"]["style"] = {"plain": rng.random(), "loud": -rng.random()}
    for record in records:
        record["weight"] = rng.choice([1, 1, 5, 0, -3])
    corpus = corpus_of(items, records)
    corpus.apply(PutUsers(USERS.keys(["1-u1", "2-u2"]), [{"features": {"town": "x", "job": "y"}}] * 2))
    trained = Trained(corpus=corpus, loss=request.param, dim=19, epochs=3)
    trained.scorer.blend.decay = 0.1
    trained.put({"id": "new", "features": {"tag": "t1", "brand": "unseen"}}, {"id": "bare"})
    return trained


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def dense(bounds, indices, weights, shape):
    matrix = np.zeros(shape)
    for row, (start, stop) in enumerate(bounds):
        matrix[row, indices[start:stop]] = weights[start:stop]
    return matrix


def tf_idf(shop):
    records = shop.corpus.item_features
    bounds = zip(records.starts, records.stops, strict=True)
    return unit(
        dense(bounds, records.indices, records.weights, (len(records), len(shop.scorer.weights.idf)))
        * shop.scorer.weights.idf
    )


def twin_scores(shop, user):
    scorer, blend, history = shop.scorer, shop.scorer.blend, shop.corpus.histories.of(user)
    items, weights = history.items[history.weights != 0][::-1], history.weights[history.weights != 0][::-1]
    weights = 3 * weights / (abs(weights) + 2) * np.where(weights < 0, 0.5, 1)
    weights /= 1 + blend.decay * np.arange(len(weights))
    short, rare = np.linalg.norm(weights) / abs(weights).sum(), 1 / (1 + scorer.counts[:, 0])

    def weight_of(name):
        weight = blend.terms[name]
        return ((1 - short) * weight.long + short * weight.short) * (1 + (weight.new - 1) * rare)

    content = tf_idf(shop)
    vectors = scorer.weights.items[:, :-1] + content @ scorer.embeddings
    given = shop.corpus.item_vectors.of(np.arange(len(content)))
    vectors += (
        unit(given - scorer.weights.centre) * given.any(axis=1)[:, None] @ scorer.weights.projection[:, :-1]
    )
    if scorer.loss == "softmax":
        embedding = unit(vectors) @ unit(weights @ unit(vectors)[items])
    else:
        embedding = vectors @ (
            scorer.weights.users[user, :-1] + weights @ vectors[items] / abs(weights).sum()
        )
    lists = scorer.terms.neighbours.lists
    bounds = zip(lists.bounds, lists.bounds[1:], strict=False)
    votes = unit(weights) @ dense(bounds, lists.indices, lists.weights, (len(vectors),) * 2)[items]
    return (
        weight_of("embedding") * embedding
        + weight_of("neighbours") * np.sign(votes) * 2 * ((1 + 2 * abs(votes)) ** 0.25 - 1)
        + weight_of("content") * (content @ unit(weights * scorer.evidence[items] @ content[items]))
        + scorer.biases
    )


def test_a_users_scores_equal_the_dense_twins(shop):
    for user in map(shop.corpus.user_row, ("0-u0", "3-u3", "4-u12")):
        np.testing.assert_allclose(
            shop.scorer.for_user(shop.corpus, user).scan(), twin_scores(shop, user), atol=2e-4
        )


def test_similarity_is_a_mean_of_two_cosines(shop):
    row, vectors, content = shop.corpus.item_row("new"), unit(shop.scorer.vectors), tf_idf(shop)

    scores = shop.scorer.like_item(shop.corpus, row).scan()

    np.testing.assert_allclose(
        scores,
        shop.scorer.evidence * (0.65 * vectors @ vectors[row] + 0.35 * content @ content[row]),
        atol=1e-5,
    )
    inline = shop.scorer.like_record(shop.corpus, {"features": {"tag": "t1", "brand": "unseen"}})
    np.testing.assert_allclose(inline.scan(), scores, atol=1e-5)


def test_an_item_has_one_score_whatever_else_is_asked_and_in_any_thread(shop):
    scorer, corpus = shop.scorer, shop.corpus
    query, rows = scorer.for_user(corpus, 5), np.array([200, 3, 77], np.int32)
    scores = query.scan()

    scorer.for_user(corpus, 6).scan()

    assert query.score(rows).tobytes() == scores[rows].tobytes()
    with ThreadPoolExecutor(1) as pool:
        assert (
            pool.submit(lambda: copied(scorer).for_user(corpus, 5).scan()).result().tobytes()
            == scores.tobytes()
        )


def test_batches_give_the_scores_of_single_queries(shop):
    scorer, corpus, rows = shop.scorer, shop.corpus, np.arange(70)
    for batch, single in (
        (scorer.for_users(corpus, rows), shop.query),
        (scorer.like_items(corpus, rows), lambda row: scorer.like_item(corpus, row)),
    ):
        best, scores = batch.top_n(242)
        np.testing.assert_allclose(scores, [single(row).score(best[row]) for row in rows.tolist()], atol=1e-4)


def test_votes_reach_their_rows_in_a_catalogue_of_several_bands():
    items, records = clustered(users=80)
    spread = [
        entry for at, item in enumerate(items) for entry in (item, *({"id": f"{at}/{k}"} for k in range(20)))
    ]
    shop = Trained(spread, records)
    batch, rows = shop.scorer.for_users(shop.corpus, np.arange(8)), slice(1_500, 4_500)
    scores = batch.vectors @ shop.scorer.vectors[rows].T + shop.scorer.biases[rows]

    batch.adjust(scores, slice(0, 8), rows)

    np.testing.assert_allclose(scores, [shop.query(user).scan()[rows] for user in range(8)], atol=1e-4)


def test_a_block_in_the_middle_is_adjusted_like_the_whole(shop):
    batch = shop.scorer.for_users(shop.corpus, np.arange(9))
    whole, part = np.zeros((9, 242), np.float32), np.zeros((4, 37), np.float32)

    batch.adjust(whole, slice(0, 9), slice(0, 242))
    batch.adjust(part, slice(3, 7), slice(101, 138))

    np.testing.assert_allclose(part, whole[3:7, 101:138], atol=1e-6)


@pytest.mark.parametrize("item", ["1-0", "1-3", "5-5", "new", "bare"])
def test_an_explanation_adds_up_to_the_score(shop, item):
    corpus, row = shop.corpus, shop.corpus.item_row(item)
    query = shop.scorer.for_user(corpus, corpus.user_row("1-u1"), corpus.item_rows(["5-1", "new"]))

    (parts,), score = break_down(query, np.array([row])), query.scan()[row]

    for total in (
        sum(parts.terms.values()),
        parts.features.amounts.sum(),
        parts.items.amounts.sum() + parts.user_features,
    ):
        assert parts.bias + total == pytest.approx(score, abs=1e-4)


def test_an_item_with_no_id_of_its_own_is_explained_by_its_features_alone(shop):
    corpus, row = shop.corpus, shop.corpus.item_row("new")

    for query in (shop.scorer.for_user(corpus, corpus.user_row("1-u1")), shop.scorer.like_item(corpus, 31)):
        features = dict(zip(*next(break_down(query, np.array([row]))).features, strict=True))
        assert corpus.feature_names[max(features, key=features.get)] == "tag:t1"
        assert features[OWN] == pytest.approx(0, abs=1e-4)


def test_sparse_candidates_are_distinct_allowed_and_to_the_point(shop):
    corpus, banned = shop.corpus, shop.corpus.item_rows(["6-0", "6-2"])
    allowed = np.arange(len(corpus.items)) % 2 == 0

    for query in (shop.scorer.for_user(corpus, session=banned), shop.scorer.like_item(corpus, banned[0])):
        near, *rows = query.with_sparse_candidates(np.zeros(1, np.int32), 12, RowSet.of_mask(allowed), banned)
        rows = np.array(rows)
        assert near == 0
        assert len(set(rows) - {near, *banned}) == 12
        assert allowed[rows].all()
        assert count("6-", corpus.item_ids.take(rows)) >= 3


def test_a_session_steers_a_user_with_a_long_history():
    shop = Trained(*clustered())
    shop.learn(likes(["regular"], [f"0-{k}" for k in range(10, 30)]))
    corpus, cart = shop.corpus, shop.corpus.item_rows(["1-0"])

    query = shop.scorer.for_user(corpus, corpus.user_row("regular"), cart)

    assert count("1-", shop.best(query, cart, n=40)) >= 10 > count("1-", shop.for_user("regular", n=12))


def test_an_untrained_scorer_matches_content_and_follows_live_counts():
    corpus = Corpus()
    scorer = Scorer.untrained(corpus)
    texts = {"bag": "red jumbo bag", "other bag": "blue jumbo bag", "mug": "green mug", "bare": None}
    scorer.refresh(
        corpus, corpus.apply(PutItems([{"id": name, "text": text} for name, text in texts.items()]))
    )
    scorer.refresh(corpus, corpus.apply(change := interactions(likes(["u", "v"], ["mug"]))))
    scorer.count(corpus, corpus.rows_of(change)[1])

    np.testing.assert_allclose(scorer.like_item(corpus, 0).scan(), [1, 2 / 3, 0, 0], atol=1e-6)
    assert scorer.popularity.tolist() == [0, 0, 2, 0]
    assert scorer.like_item(corpus, 3) is None
    assert scorer.for_user(corpus) is None


def test_an_item_with_one_common_feature_is_not_taken_for_a_twin():
    items, records = clustered()
    for at, item in enumerate(items):
        item["text"], item["features"]["price"] = f"name{at} word{at % 50} word{at % 70}", f"p{at % 3}"
    untitled = [{"id": f"untitled{k}", "features": {"price": "p0"}} for k in range(20)]
    shop = Trained(items + untitled, records)
    shop.put({"id": "new", "features": {"price": "p0"}, "text": "word3 word4 rare words"})

    assert count("untitled", shop.like("new")) == 0


def test_items_without_a_vector_take_no_room_for_one():
    items, records = clustered()
    items += [{"id": f"plain{k}"} for k in range(5_000)]
    records += [like for k in range(2_500) for like in likes([f"u{k}"], [f"plain{k}", f"plain{k + 2_500}"])]

    def peak_memory():
        corpus = corpus_of(items, records)
        tracemalloc.start()
        Trained(corpus=corpus, dim=8, epochs=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    without = peak_memory()
    items[0]["vector"] = [1.0] * 4_096

    assert peak_memory() - without < len(items) * 4_096
