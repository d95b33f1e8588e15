"""Planted data that only one part of the model can explain, so that each test fails without its part."""

from dataclasses import dataclass

import numpy as np
import pytest

from foldin.arrays import NO_ROWS
from foldin.arrays.rowset import RowSet
from foldin.model import TermWeight
from foldin.model.explanation import break_down
from foldin.model.terms import Terms
from foldin.model.terms.base import Term
from tests.trainer.fit.shops import DAY, Trained, clustered, count, likes


def test_neighbours_find_pairs_that_are_too_many_for_a_narrow_embedding():
    pairs = [(f"left{k}", f"right{k}") for k in range(150)]
    shop = Trained([], [like for k in range(450) for like in likes([f"u{k}"], pairs[k % 150])], dim=2)

    assert sum(shop.for_visitor(left, n=1) == [right] for left, right in pairs) >= 140


def test_content_finds_an_untouched_item_by_a_feature_that_no_embedding_has_learned():
    items, records = clustered()
    shop = Trained(items, records)
    shop.put(*({"id": f"{name}{k}", "features": {"series": f"s{k}"}} for name in "xy" for k in range(20)))
    sequels = shop.corpus.item_rows(f"y{k}" for k in range(20))

    for k in range(20):
        query = shop.scorer.for_user(shop.corpus, session=shop.corpus.item_rows([f"x{k}"]))
        scores = query.score(sequels)
        assert scores[k] > np.delete(scores, k).max() + 0.1


def test_the_blend_stops_trusting_features_that_point_the_wrong_way():
    """Each user takes one item of a kind and never a second, so similar features predict nothing."""
    rng = np.random.default_rng(0)
    items = [{"id": f"{kind}-{k}", "features": {"kind": f"k{kind}"}} for kind in range(40) for k in range(6)]
    records = [
        {"user_id": f"u{user}", "item_id": f"{kind}-{rng.integers(6)}"}
        for user in range(500)
        for kind in rng.choice(40, 6, replace=False)
    ]

    fitted = Trained(items, records, dim=16).scorer.blend.terms["content"]

    assert fitted.short < Terms.default_weights()["content"].short / 2


def test_a_user_whose_taste_has_moved_is_offered_the_latest_one():
    """Everyone spends as long on a first cluster as on a second, and the second is where they stay."""
    rng = np.random.default_rng(0)
    tastes = [rng.choice(8, 2, replace=False) for _ in range(300)]
    records = [
        {"user_id": f"u{user}", "item_id": f"{taste[day // 6]}-{k}", "timestamp": day * DAY + user}
        for user, taste in enumerate(tastes)
        for day, k in enumerate(rng.choice(30, 12, replace=False))
    ]

    shop = Trained([], records, dim=16)

    assert shop.scorer.blend.decay > 0
    assert np.mean([count(f"{tastes[user][1]}-", shop.for_user(f"u{user}")) for user in range(50)]) > 9


def test_a_new_term_is_scored_exported_listed_and_explained_with_no_other_change():
    @dataclass
    class NextRow(Term):
        def add(self, context, weight):
            context.item_scores.add(context.past_items[:1] + 100, np.ones(1, np.float32), weight)

        def sources(self, context, row):
            return np.eye(len(context.past_items))[0]

    shop = Trained(*clustered(), dim=16)
    scorer, user = shop.scorer, np.array([3])
    scorer.terms.next_row = NextRow()
    scorer.blend.terms["next_row"] = TermWeight(50.0, 50.0)
    query = shop.query(3)
    latest = int(query.past_items[0])

    assert query.scan().argmax() == latest + 100 == scorer.for_users(shop.corpus, user).top_n(1)[0].item()
    assert latest + 100 in query.with_sparse_candidates(
        NO_ROWS, 2, RowSet.of_mask(shop.corpus.eligible), NO_ROWS
    )
    (parts,) = break_down(query, np.array([latest + 100]))
    assert parts.terms["next_row"] == pytest.approx(50)
    assert parts.items.rows[parts.items.amounts.argmax()] == latest
