"""Users walk forwards around rings of items, so only the order of a history says what comes next."""

import copy

import numpy as np
import pytest

from foldin.model.encoders.order import DECAYS
from foldin.model.explanation import break_down
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit import shards
from foldin.trainer.fit.learner import Learner
from tests.trainer.fit.shops import DAY, Trained, copied, corpus_of, interactions

RINGS, SIZE, LENGTH = 4, 30, 10
ITEMS = [
    {"id": f"{r}-{k}", "features": {"ring": f"r{r}", "stop": f"{r}/{k}"}}
    for r in range(RINGS)
    for k in range(SIZE)
]


def visit(user, items, start, pause=60):
    return [
        {"user_id": user, "item_id": item, "timestamp": start + pause * at} for at, item in enumerate(items)
    ]


def walk(ring, first, length=LENGTH):
    return [f"{ring}-{(first + k) % SIZE}" for k in range(length)]


def walks(reorder=list, pause=60):
    firsts = np.random.default_rng(0).integers(SIZE, size=600)
    return [
        record
        for user, first in enumerate(firsts)
        for record in visit(f"u{user}", reorder(walk(user % RINGS, first)), user * DAY, pause)
    ]


@pytest.fixture(scope="module")
def trained():
    return Trained(ITEMS, walks(), dim=16)


@pytest.fixture
def shop(trained):
    """A copy, for the test to change."""
    shop = copy.copy(trained)
    shop.corpus, shop.scorer, shop.stored = copied(trained.corpus), copied(trained.scorer), trained.stored[:]
    shop.learner = Learner.restore(shop.corpus, trained.learner.config, shop.stored)
    return shop


def alone(shop, term, *items):
    """Every unseen item's value of one term, for a visitor."""
    query = shop.scorer.for_user(shop.corpus, session=shop.corpus.item_rows(items))
    values = query.reweighted({term: query.weights[term]}).score(np.arange(len(shop.corpus.items)), 0.0)
    values[query.subject.session] = -np.inf
    return values


def test_the_next_item_comes_first_for_a_user_and_for_a_visitor(trained):
    for user in range(20):
        ring, last = trained.corpus.item_ids[trained.corpus.histories.of(user).items[-1]].split("-")
        assert trained.for_user(f"u{user}", n=1) == walk(ring, int(last) + 1, 1)
    assert trained.for_visitor("1-20", "1-4", "1-5", n=1) == ["1-6"]
    assert trained.for_visitor("1-4", "1-5", "1-19", "1-20", n=1) == ["1-21"]


def test_a_corpus_of_several_shards_learns_the_order_too(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_EVENTS", 3_000)

    shop = Trained(ITEMS, walks(), dim=16)

    assert shop.scorer.order_weights
    assert shop.for_visitor("1-4", "1-5", "1-19", "1-20", n=1) == ["1-21"]


@pytest.mark.parametrize("term", ["transitions", "order"])
def test_each_order_term_alone_knows_the_direction(trained, term):
    for first in range(0, SIZE, 3):
        *session, following = walk(2, first, 4)
        assert trained.corpus.item_ids[int(alone(trained, term, *session).argmax())] == following


@pytest.mark.parametrize(
    "records",
    [walks(np.random.default_rng(0).permutation), walks(pause=0)],
    ids=["shuffled", "one timestamp for each user"],
)
def test_no_order_is_learned_where_there_is_none(records):
    learner = Learner.fit(corpus_of(ITEMS, records), ModelSettings(dim=16, epochs=1), quick=True)

    assert not learner.provisional
    assert not {"order", "transitions"} & set(learner.config.blend.terms)


def test_a_quick_model_has_transitions_and_asks_for_a_full_training():
    learner = Learner.fit(corpus_of(ITEMS, walks()), ModelSettings(dim=16), quick=True)

    assert learner.provisional
    assert learner.config.order is None
    assert "transitions" in learner.config.blend.terms


def test_the_order_term_equals_its_dense_twin_and_a_shared_timestamp_is_one_step(shop):
    shop.apply(interactions(visit("new", ["0-1"], 1e9) + visit("new", ["0-2", "3-7"], 1e9 + 60, pause=0)))
    corpus, scorer = shop.corpus, shop.scorer
    query = scorer.for_user(corpus, corpus.user_row("new"), corpus.item_rows(["0-3"]))

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    past = unit(scorer.vectors[corpus.item_rows(["0-1", "0-2", "3-7", "0-3"]), 16:])
    mix, up, down = scorer.terms.order.network
    mixed = unit(DECAYS[:, None] ** np.array([2, 1, 1, 0]) @ past).ravel() @ mix
    wanted = scorer.blend.terms["order"].short * unit(mixed + np.maximum(mixed @ up, 0) @ down)
    np.testing.assert_allclose(query.vector[16:], wanted, atol=1e-4)


def test_an_explanation_adds_up_and_credits_the_last_item(trained):
    corpus = trained.corpus
    query, row = trained.scorer.for_user(corpus, 0, corpus.item_rows(walk(3, 5, 3))), corpus.item_row("3-8")

    (parts,) = break_down(query, np.array([row]))

    assert parts.terms["order"] > 0 < parts.terms["transitions"]
    assert parts.bias + parts.items.amounts.sum() == pytest.approx(query.scan()[row], abs=1e-3)
    assert corpus.item_ids[parts.items.rows[parts.items.amounts.argmax()]] == "3-7"


def test_an_export_and_a_stored_scorer_give_the_same_scores(trained):
    best, scores = copied(trained.scorer).for_users(trained.corpus, np.arange(8)).top_n(5)

    np.testing.assert_allclose(
        scores, [trained.query(user).score(best[user]) for user in range(8)], atol=1e-3
    )


def test_an_online_step_teaches_where_a_new_item_comes_and_a_restored_learner_agrees(shop):
    shop.put({"id": "detour"})
    corpus = copied(shop.corpus)
    restored = Learner.restore(corpus, copied(shop.learner.config), shop.stored)
    records = [view for k in range(30) for view in visit(f"v{k}", [*walk(0, 8, 3), "detour"], 2e9 + k)]

    shop.learn(records)
    corpus.apply(change := interactions(records))
    restored.learn(*corpus.rows_of(change), change.weights, 0)

    row = corpus.item_row("detour")
    assert row in np.argsort(-alone(shop, "order", *walk(0, 8, 3)))[:3]
    assert row not in np.argsort(-alone(shop, "order", *walk(1, 8, 3)))[:10]
    np.testing.assert_allclose(restored.scorer().vectors[row], shop.scorer.vectors[row], atol=0.05)
    assert restored.take_changes()[1].tobytes() == shop.stored[-1][1].tobytes()


def test_a_new_item_has_an_order_vector_from_its_features_at_once(shop):
    shop.put({"id": "new", "features": {"ring": "r1"}})

    scores = [alone(shop, "order", *walk(ring, 0, 3))[shop.corpus.item_row("new")] for ring in range(RINGS)]

    assert np.argmax(scores) == 1
