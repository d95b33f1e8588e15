import numpy as np
import pytest

from foldin.data import segments
from foldin.model.shopping.baskets import read_baskets
from foldin.model.terms import votes
from foldin.model.terms.transitions import find_transitions
from foldin.progress import quiet
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit import shards
from foldin.trainer.fit.training import Training
from tests.trainer.fit.shops import Trained, clustered, corpus_of, count


@pytest.fixture
def shop():
    items, records = clustered(users=600)
    return items, [record | {"timestamp": 1e9 + 60 * at} for at, record in enumerate(records)]


def test_every_event_is_in_one_shard_and_the_shards_are_alike(monkeypatch, shop):
    monkeypatch.setattr(shards, "SHARD_EVENTS", 2_000)
    corpus = corpus_of(*shop)

    lengths = np.array(
        [shard.sequences.lengths for shard, _ in shards.Shards(corpus).passes(3, np.random.default_rng(0))]
    )

    assert lengths.sum(axis=0).tolist() == corpus.sequences.lengths.tolist()
    assert [np.flatnonzero(row).mean() for row in lengths] == pytest.approx([300] * 3, abs=15)


def test_a_model_that_is_trained_by_shards_knows_the_users_of_all_of_them(monkeypatch, shop):
    monkeypatch.setattr(shards, "SHARD_EVENTS", 2_000)
    items, records = shop
    trained = Trained(items, records)

    hits = [count(f"{user % 8}-", trained.for_user(f"{user % 8}-u{user}")) for user in range(0, 600, 7)]

    assert trained.learner.report["validation"]
    assert np.mean(hits) > 9
    assert trained.scorer.counts[:, 0].sum() == len(records)


def test_validation_learns_from_every_shard_but_not_from_the_future_or_the_new_items(monkeypatch, shop):
    monkeypatch.setattr(shards, "SHARD_EVENTS", 2_000)
    corpus = corpus_of(*shop)

    holdout = Training(corpus, ModelSettings(), 1, quiet).holdout

    shown = holdout.corpus
    assert np.count_nonzero(shown.histories.lengths) == 600
    assert not shown.histories.item_counts[holdout.new].any()
    assert shown.sequences.pool.times.max() == pytest.approx(1e9 + 60 * 6_000 * 0.85, abs=60 * 200)
    for at, user in enumerate(holdout.known.users):
        assert not np.isin(holdout.known.relevant.row(at), shown.histories.of(user).items).any()


def test_what_is_counted_does_not_depend_on_the_size_of_the_blocks(monkeypatch, shop):
    trained = Trained(*shop, epochs=1)

    def counted():
        scorer, corpus = trained.learner.scorer(), trained.corpus
        lists = scorer.terms.neighbours.lists, find_transitions(corpus, 1), read_baskets(corpus).lines
        return [scorer.counts, scorer.active_since, *(column for each in lists for column in each)]

    whole = counted()
    monkeypatch.setattr(segments, "BLOCK_ROWS", 500)
    monkeypatch.setattr(votes, "GROUP_EVENTS", 1_000)

    np.testing.assert_equal(counted(), whole)
