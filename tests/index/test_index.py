import sys

import numpy as np
import pytest

from foldin.arrays import packing
from foldin.arrays.rowset import RowSet
from foldin.errors import FoldinError
from foldin.index import Index, nodes, search, splits, warm_up
from tests.index.data import clustered, recall, true_scores, unit

ROWS = 6000


@pytest.fixture(params=["forest", "annoy"], scope="module")
def backend(request):
    if request.param == "annoy":
        pytest.importorskip("annoy")
    return request.param


class Shop:
    """Unit item vectors with biases, and users who are long sums of a few of them."""

    def __init__(self, metric):
        self.metric, self.random = metric, np.random.default_rng(0)
        self.vectors = unit(clustered(self.random, ROWS)).astype(np.float32)
        self.biases = self.random.normal(0, 0.4, ROWS) if metric == "dot" else None
        users = 6 * unit(self.vectors[self.random.integers(0, ROWS, (400, 4))].sum(axis=1))
        self.samples, self.queries = np.split(users, [300])

    def build(self, backend, **arguments):
        return Index.build(
            self.vectors, self.metric, biases=self.biases, queries=self.samples, backend=backend, **arguments
        )

    def scores(self):
        return true_scores(self.queries, self.vectors, self.metric, self.biases)

    def update(self, index, rows):
        index.update(rows, self.vectors[rows], None if self.biases is None else self.biases[rows])


@pytest.fixture(params=["cosine", "dot"])
def shop(request):
    return Shop(request.param)


@pytest.fixture(params=["cosine", "dot"], scope="module")
def built(request, backend):
    shop = Shop(request.param)
    return shop, shop.build(backend)


@pytest.mark.parametrize("mask", ["all", "half", "twentieth", "one corner", "short"])
def test_recall_holds_under_a_mask_with_the_best_rows_banned(built, mask):
    shop, index = built
    draws = np.random.default_rng(1).random(ROWS)
    allowed = {
        "all": draws >= 0,
        "half": (draws < 0.5).astype(np.uint8),
        "twentieth": draws < 0.05,
        "one corner": shop.vectors[:, 0] > 0.25,
        "short": np.ones(ROWS // 3, bool),
    }[mask]
    queries = shop.queries if index.annoy is None else shop.queries[:20]  # Annoy filters slowly
    scores = shop.scores()[: len(queries)]
    banned = np.argsort(-scores)[:, :300]
    np.put_along_axis(scores, banned, -np.inf, axis=1)
    scores[:, np.setdiff1d(np.arange(ROWS), np.flatnonzero(allowed))] = -np.inf

    answers = [
        index.candidates(q, 30, 1.0, RowSet.of_mask(allowed), rows)
        for q, rows in zip(queries, banned, strict=True)
    ]

    assert recall(answers, scores, 30) >= 0.95


def test_a_narrow_mask_gives_exactly_its_rows_best_first(built):
    shop, index = built
    allowed = np.isin(np.arange(ROWS), [3, 1400, 5999])
    expected = [row for row in np.argsort(-shop.scores()[0]) if allowed[row]]

    assert index.candidates(shop.queries[0], 10, allowed=RowSet.of_mask(allowed)).tolist() == expected
    assert len(index.candidates(shop.queries[0], 10, allowed=RowSet.of_mask(allowed[:0]))) == 0


def test_a_narrow_filter_far_from_the_query_opens_only_the_leaves_that_hold_its_rows():
    shop = Shop("cosine")
    index, scores = shop.build("forest"), shop.scores()[:1]
    far = np.argsort(scores[0])[:100]
    scores[:, np.setdiff1d(np.arange(ROWS), far)] = -np.inf

    rows = index.candidates(shop.queries[0], 10, allowed=RowSet.of_rows(far, ROWS), budget=ROWS // 5)

    assert recall([rows], scores, 10) >= 0.9


def test_a_cutoff_ends_the_list_where_scores_fall_too_far_below_one_place():
    shop = Shop("cosine")
    index, query, scores = (
        shop.build("forest"),
        unit(shop.vectors[0]),
        unit(shop.vectors) @ unit(shop.vectors[0]),
    )
    bar = np.sort(scores)[-5] - 0.03

    rows = index.candidates(query, 500, 4.0, cutoff=(5, 0.03))

    assert {*np.flatnonzero(scores > bar + 0.002)} <= {*rows} <= {*np.flatnonzero(scores > bar - 0.002)}
    assert 10 < len(rows) < 200


def test_a_search_gives_up_past_its_budget(built):
    shop, index = built

    assert len(index.candidates(shop.queries[0], 10, banned_rows=np.arange(12, ROWS), budget=1000)) == 0
    assert len(index.candidates(shop.queries[0], 10, budget=ROWS)) == 10


def test_a_ban_lasts_for_one_search_and_unknown_rows_in_it_are_ignored(built):
    shop, index = built
    before = index.candidates(shop.queries[0], 10)

    during = index.candidates(shop.queries[0], 10, banned_rows=[*before, *before, -1, 10**9])

    assert len(during) == 10
    assert not set(before) & set(during)
    assert index.candidates(shop.queries[0], 10).tolist() == before.tolist()


def test_only_the_chosen_rows_are_indexed(shop, backend):
    index = shop.build(backend, rows=[5000, 7, 7, 12])

    assert sorted(index.candidates(shop.queries[0], 10)) == [7, 12, 5000]


def test_recall_holds_after_rows_are_added_and_moved(shop, backend):
    index = shop.build(backend, rows=np.arange(4000))
    nudged, moved = np.split(shop.random.choice(4000, 1600, replace=False), 2)
    shop.vectors[nudged] += 0.02 * shop.random.standard_normal((800, 32))
    shop.vectors[moved] = shop.vectors[moved[::-1]]

    for rows in np.array_split(np.concatenate([np.arange(4000, ROWS), nudged, moved]), 50):
        shop.update(index, rows)

    assert recall([index.candidates(query, 10) for query in shop.queries], shop.scores(), 10) >= 0.95
    assert sorted(index.candidates(shop.queries[0], 2 * ROWS)) == list(range(ROWS))


def test_a_row_unlike_all_others_is_found_at_once_and_not_where_it_was(shop, backend):
    index = shop.build(backend)
    for row, vector in enumerate(unit(shop.random.standard_normal((150, 32))), start=ROWS - 75):
        index.update([row], [vector], None if shop.biases is None else [0.4])
        assert row in index.candidates(6 * vector, 3)
        if row < ROWS:
            assert row not in index.candidates(6 * shop.vectors[row], 3)


def test_a_new_kind_of_row_finds_its_own_neighbours():
    random = np.random.default_rng(3)
    known = clustered(random, ROWS, noise=0.8)
    new = random.standard_normal((40, 32))[random.integers(0, 40, 600)] + 0.6 * random.standard_normal(
        (600, 32)
    )
    index = Index.build(known, queries=known[:400])

    index.update(np.arange(ROWS, ROWS + 600), new)

    scores = true_scores(new, np.concatenate([known, new]), "cosine")
    assert recall([index.candidates(query, 10) for query in new], scores, 10) >= 0.95


def test_an_empty_index_grows_to_any_size_with_bounded_leaves(shop, backend):
    index = Index.build(shop.vectors[:0], shop.metric, backend=backend)
    assert len(index.candidates(shop.queries[0], 10)) == 0

    shop.update(index, np.arange(ROWS))

    assert recall([index.candidates(query, 10) for query in shop.queries], shop.scores(), 10) >= 0.95
    assert index.trees.nodes.sizes.max() <= nodes.LEAF_LIMIT


def test_a_flood_of_identical_rows_is_held_in_full_and_searched_in_part():
    index = Index.build(np.zeros((0, 4)))

    index.update(np.arange(20000), np.tile([1, 2, 3, 4], (20000, 1)))

    assert sorted(index.candidates(np.ones(4), 30000)) == list(range(20000))
    assert len(index.candidates(np.ones(4), 10, budget=4000)) == 10


def test_with_a_zero_query_the_biases_decide():
    shop = Shop("dot")

    rows = shop.build("forest").candidates(np.zeros(32), 20)

    assert recall([rows], [shop.biases], 20) >= 0.9


def test_a_saved_index_answers_and_updates_like_the_original_however_updates_are_batched(
    shop, backend, tmp_path
):
    index = shop.build(backend, rows=np.arange(3000))
    extents, size = packing.file_layout(index)
    with (tmp_path / "index").open("wb") as file:
        file.truncate(size)
        for offset, data in extents:
            file.seek(offset)
            file.write(data)
    loaded = packing.open_file(Index, tmp_path / "index")

    shop.update(index, np.arange(2500, ROWS))
    for rows in np.array_split(np.arange(2500, ROWS), 333):
        shop.update(loaded, rows)

    for query in shop.queries:
        assert loaded.candidates(query, 20).tolist() == index.candidates(query, 20).tolist()


def test_the_forest_is_far_smaller_than_its_vectors():
    vectors = clustered(np.random.default_rng(2), ROWS, dim=128)

    assert len(packing.dumps(Index.build(vectors))) < 0.4 * vectors.nbytes


def test_nothing_is_compiled_after_warming_up(shop):
    warm_up()
    index, few = shop.build("forest"), RowSet.of_rows(np.arange(50), ROWS)

    index.update(np.frombuffer(bytes(4), np.int32), np.frombuffer(bytes(128), np.float32)[None])
    index.candidates(np.frombuffer(bytes(256)), np.int32(5), 1, few, np.arange(9)[::2], np.int32(99))
    index.candidates(list(range(32)), 5, np.float32(2), RowSet.of_mask(np.ones(ROWS, np.uint8)), [])

    kernels = search._search, nodes.place, nodes.encode_means, splits._project
    assert [len(kernel.signatures) for kernel in kernels] == [1] * 4


def test_choosing_annoy_without_the_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "annoy", None)

    with pytest.raises(FoldinError, match=r"install foldin\[annoy\]"):
        Index.build(np.eye(3), backend="annoy")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: Index.build(np.eye(3), backend="faiss"), "faiss"),
        (lambda index: Index.build(np.eye(3), biases=np.ones(3)), 'metric="dot"'),
        (lambda index: Index.build(np.eye(3), "dot", biases=np.ones(2)), r"biases must have shape \(3\)"),
        (lambda index: Index.build(np.eye(3), rows=[3]), r"rows must lie in 0\.\.2"),
        (lambda index: index.update([-1], np.ones((1, 3))), "rows must lie in"),
        (lambda index: index.update([0, 1], np.ones((1, 3))), r"vectors must have shape \(2, 3\)"),
        (lambda index: index.update([0], [[np.inf, 0, 0]]), "finite"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(Index.build(np.eye(3)))
