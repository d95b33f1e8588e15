"""Hogwild passes over a list of interactions, on tables that the caller owns.

A table has one row for each feature: its embedding, bias and accumulators. A row of zeros is fresh. It adds
nothing to a sum, and gets its random start when it is first updated, so a table grows by appending zeros.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, grown
from foldin.trainer import sgd
from foldin.trainer.lanes import LANES

LOSSES = {"logistic": sgd.LOGISTIC, "bpr": sgd.BPR, "warp": sgd.WARP}
# Adagrad bounds a step, but one huge weight would still fill the accumulators and freeze the rows for good.
MAX_WEIGHT = 100.0
# Fewer interactions than this are done before a thread has paid for its start.
MIN_PER_THREAD = 10_000
MAX_HOT_BYTES = 16 << 20
MERGE = 128
HOT = 16


class Objective(NamedTuple):
    loss: str
    dim: int
    learning_rate: float = 0.05
    l2: float = 0.0
    # Drawn for each positive under the logistic loss. None: the paper's 3 if nearly all are positive, else 0.
    negatives: int | None = None


class Features(NamedTuple):
    """Row `r` has the features `indices[starts[r]:stops[r]]`. The caller keeps them inside the table."""

    starts: Array
    stops: Array
    indices: Array
    weights: Array


class Side(NamedTuple):
    """Users or items. The two sides may share a table and a mask."""

    table: Array
    features: Features | None = None  # None: each row is its own only feature
    touched: Array | None = None  # a byte for each feature, set when its row changes


def _groups(dim: int) -> int:
    return -(-dim // LANES)


def row_width(dim: int) -> int:
    """Floats in a feature's row: whole cache lines, so that no two rows share one."""
    return -(-(_groups(dim) * LANES + sgd.EXTRAS) // 16) * 16


def new_table(features: int, dim: int) -> Array:
    """Fresh rows, aligned to cache lines. `foldin.arrays.grown` appends more."""
    return grown(np.zeros((0, row_width(dim)), np.float32), features)


def vectors(table: Array, dim: int) -> tuple[Array, Array]:
    """Views of the embeddings and the biases."""
    return table[:, :dim], table[:, _groups(dim) * LANES + sgd.BIAS]


def _plain(array: Array | None, dtype: type) -> Array:
    """The one array type that the kernels are compiled for."""
    return np.zeros(0, dtype) if array is None else np.require(array, dtype, ["C", "W"])


def _check(side: Side, rows: Array, dim: int, noun: str) -> None:
    table = side.table
    if table.dtype != np.float32 or table.shape[1:] != (row_width(dim),) or not table.flags.c_contiguous:
        raise ValueError(f"the {noun} table must be C-contiguous float32 with {row_width(dim)} columns")
    if side.touched is not None and (side.touched.itemsize != 1 or len(side.touched) < len(table)):
        raise ValueError(f"the {noun} mask needs one byte for each of the table's {len(table)} rows")
    count = len(table if side.features is None else side.features.starts)
    if len(rows) and not 0 <= rows.min() <= rows.max() < count:
        raise ValueError(f"{noun} rows run from {rows.min()} to {rows.max()}, but there are {count} {noun}s")


def _hot_features(side: Side, visits: Array, least: float) -> Array:
    """The features updated most, given how often each row is visited."""
    if side.features is not None:
        uses = np.zeros(len(side.table), np.float32)
        sgd.count_uses(_rows(side), visits.astype(np.float32), uses)
        visits = uses
    hot = np.flatnonzero(visits >= least)
    most = MAX_HOT_BYTES // (2 * side.table.strides[0])
    return np.sort(hot[np.argsort(-visits[hot])[:most]]).astype(np.int32)


def _rows(side: Side, hot: Array | None = None) -> sgd.Rows:
    hot = _plain(hot, np.int32)
    slots = np.full(len(side.table) if len(hot) else 0, -1, np.int32)
    slots[hot] = np.arange(len(hot))
    starts, stops, indices, weights = side.features or (None,) * 4
    return sgd.Rows(
        side.table,
        _plain(starts, np.int64),
        _plain(stops, np.int64),
        _plain(indices, np.int32),
        _plain(weights, np.float32),
        _plain(side.touched, np.uint8) if side.touched is None else side.touched.view(np.uint8),
        slots,
        hot,
        grown(np.zeros((0, side.table.shape[1]), np.float32), 2 * len(hot)),
    )


class Descent:
    """Interactions made ready for any number of passes. On one thread, the cost follows their number alone.

    A weight's sign says whether the interaction is positive. Negatives are drawn evenly from `candidates`, a
    count of items or their rows, but never from a user's own interactions or from the `known` pairs.
    """

    def __init__(
        self,
        objective: Objective,
        users: Side,
        items: Side,
        user_rows: Array,
        item_rows: Array,
        weights: Array,
        candidates: int | Array,
        known: tuple[Array, Array] | None = None,
        threads: int = 1,
    ) -> None:
        listed = _plain(candidates if isinstance(candidates, np.ndarray) else None, np.int32)
        candidate_count = len(listed) if isinstance(candidates, np.ndarray) else int(candidates)
        if not len(user_rows) == len(item_rows) == len(weights):
            raise ValueError("user rows, item rows and weights must be equally many")
        if len(weights) and not candidate_count:
            raise ValueError("there are no candidates to draw negatives from")
        _check(users, user_rows, objective.dim, "user")
        for rows in (
            item_rows,
            listed,
            np.arange(candidate_count - 1, candidate_count).clip(0)[:candidate_count],
        ):
            _check(items, rows, objective.dim, "item")
        weights = np.clip(weights, -MAX_WEIGHT, MAX_WEIGHT).astype(np.float32, copy=False)
        if np.isnan(weights).any():
            raise ValueError("a weight is NaN")
        user_rows, item_rows = _plain(user_rows, np.int32), _plain(item_rows, np.int32)
        if (user_rows[1:] < user_rows[:-1]).any():
            order = np.argsort(user_rows, kind="stable")
            user_rows, item_rows, weights = user_rows[order], item_rows[order], weights[order]

        negatives = {"bpr": 1, "warp": 2}.get(objective.loss, objective.negatives)
        if negatives is None:
            negatives = 3 if np.count_nonzero(weights < 0) < 0.05 * len(weights) else 0
        pairs = [(user_rows, item_rows), *([known] if known else [])] if negatives else []
        bloom = np.zeros(8 + sum(len(rows) for rows, _ in pairs) // 4, np.uint64)
        for pair in pairs:
            sgd.remember(bloom, _plain(pair[0], np.int32), _plain(pair[1], np.int32))
        bounds = np.empty(len(weights) + 1, np.int64)
        bounds = bounds[: sgd.cut_blocks(user_rows, bounds)].copy()
        self._blocks = sgd.Blocks(
            bounds, user_rows[bounds[:-1]], item_rows, weights, listed, candidate_count, bloom
        )

        threads = max(1, min(threads, len(weights) // MIN_PER_THREAD))
        self._shares = np.searchsorted(bounds, np.linspace(0, len(weights), threads + 1))
        hot_users = hot_items = None
        if threads > 1:
            # Threads take separate users, so only features that users share can be fought over.
            visits = np.bincount(item_rows) + negatives * len(weights) / candidate_count
            hot_items = _hot_features(items, visits, HOT * threads)
            if users.features is not None:
                hot_users = _hot_features(users, np.bincount(self._blocks.users), HOT * threads)
        self._sides = [(_rows(users, hot_users), _rows(items, hot_items)) for _ in range(threads)]
        rates = (max(MERGE // threads, 8), objective.learning_rate, objective.l2)
        self._rule = sgd.Rule(LOSSES[objective.loss], objective.dim, negatives, *map(np.float32, rates))
        # WARP weighs a pair by the log of the rank that its number of tries implies; the last means none found.
        ranks = np.maximum((candidate_count - 1) // np.arange(1, sgd.WARP_TRIES + 1), 2)
        self._rank_weights = np.append(np.log(ranks), 0).astype(np.float32)

    def epoch(self, seed: int) -> None:
        """Learn from every interaction once. On one thread, the same seed and tables give the same result."""
        if not len(self._blocks.users):
            return
        bits = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        with ThreadPoolExecutor(len(self._sides)) as pool:
            others = [pool.submit(self._run, thread, bits) for thread in range(1, len(self._sides))]
            self._run(0, bits)
            for other in others:
                other.result()

    def _run(self, thread: int, seed: np.uint64) -> None:
        shape = (0,) * _groups(self._rule.dim)
        size = sgd.BLOCK * (1 + self._rule.negatives) + sgd.WARP_TRIES
        terms = sgd.Terms(
            np.zeros((2, size), np.uint32),
            *np.zeros((3, size), np.float32),
            np.zeros(size, np.uint32),
            new_table(size, self._rule.dim),
        )
        order = np.arange(self._shares[thread], self._shares[thread + 1], dtype=np.uint32)
        users, items = self._sides[thread]
        sides = [side for side in (users, items) if len(side.hot)]
        for side in sides:
            sgd.merge_all(side, shape)
        sgd.descend(users, items, self._blocks, order, self._rule, terms, self._rank_weights, seed, shape)
        for side in sides:
            sgd.merge_all(side, shape)
