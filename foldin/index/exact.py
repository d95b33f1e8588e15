"""Exact search: blocked matrix products, with the best rows picked while a block is still in cache."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from foldin.arrays import Array, inverse_lengths
from foldin.arrays.heap import EMPTY, least_score, pack_row, replace_least, unpack_best
from foldin.arrays.jit import kernel
from foldin.index.checks import Metric, as_floats, as_mask, as_rows, check_count, check_metric

QUERY_BLOCK = 256
ROW_BLOCK = 2048
# Scores are compared with the n-th best this many at a time, in vector registers. Few strides hold a winner.
STRIDE = 64

Adjust = Callable[[Array, slice, slice], None]


def top_n(
    queries: ArrayLike,
    vectors: ArrayLike,
    n: int,
    *,
    metric: Metric = "dot",
    biases: ArrayLike | None = None,
    allowed: Array | None = None,
    excluded: tuple[ArrayLike, ArrayLike] | None = None,
    adjust: Adjust | None = None,
    threads: int = 1,
) -> tuple[Array, Array]:
    """Each query's `n` best rows and their scores, best first, the lower row winning a tie.

    Both results have shape (queries, n); slots that cannot be filled hold row -1 and score -inf.
    `allowed` has one byte per row. `excluded` is the (indptr, indices) of a CSR matrix of queries by rows.
    `adjust(scores, query_slice, row_slice)` may change each block of scores in place before rows are
    picked, -inf ruling a row out. Any of the threads may call it, each with its own block.
    """
    check_metric(metric, biases)
    check_count("n", n, 0)
    check_count("threads", threads, 1)
    table = as_floats("vectors", vectors, None, None)
    asked = as_floats("queries", queries, None, table.shape[1])
    row_biases = (
        np.zeros(len(table), np.float32) if biases is None else as_floats("biases", biases, len(table))
    )
    scales = inverse_lengths(table) if metric == "cosine" else None
    offsets = np.zeros_like(row_biases) if adjust else row_biases
    if allowed is not None:
        if len(allowed) < len(table):
            raise ValueError(f"allowed has {len(allowed)} entries for {len(table)} rows")
        offsets = np.where(as_mask(allowed)[: len(table)], offsets, np.float32(-np.inf))
    indptr, indices = _checked_exclusions(excluded, len(asked))
    best_rows = np.full((len(asked), n), -1, np.int32)
    best_scores = np.full((len(asked), n), -np.inf, np.float32)

    def answer(first: int) -> None:
        some = slice(first, min(first + QUERY_BLOCK, len(asked)))
        block = asked[some] if scales is None else asked[some] * inverse_lengths(asked[some])[:, None]
        excluded_rows, cursors, ends = _sorted_exclusions(indptr[some.start : some.stop + 1], indices)
        width = ROW_BLOCK * (QUERY_BLOCK // len(block))
        space = np.empty(len(block) * min(width, len(table)), np.float32)
        heaps = np.full((len(block), n), EMPTY)
        for start in range(0, len(table), width):
            rows = slice(start, min(start + width, len(table)))
            scores = space[: len(block) * (rows.stop - start)].reshape(len(block), -1)
            np.matmul(block, table[rows].T, out=scores)
            if scales is not None:
                scores *= scales[rows]
            if adjust:
                scores += row_biases[rows]
                adjust(scores, some, rows)
            _exclude(scores, start, excluded_rows, cursors, ends)
            _keep_best(scores, start, offsets[rows], heaps)
        _unpack(heaps, best_rows[some], best_scores[some])

    if n:
        run_in_threads(answer, range(0, len(asked), QUERY_BLOCK), threads)
    return best_rows, best_scores


def run_in_threads(work: Callable[[int], None], parts: range, threads: int) -> None:
    """Call `work` on every part. BLAS is held to one thread, so that `threads` is all that runs."""
    with _blas().limit(limits=1, user_api="blas"):
        if threads == 1 or len(parts) < 2:
            for part in parts:
                work(part)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(work, parts))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()  # takes milliseconds to find the libraries


def _checked_exclusions(excluded: tuple[ArrayLike, ArrayLike] | None, queries: int) -> tuple[Array, Array]:
    if excluded is None:
        return np.zeros(queries + 1, np.int64), np.empty(0, np.int32)
    indptr, indices = np.asarray(excluded[0], np.int64), as_rows("excluded rows", excluded[1])
    if indptr.shape != (queries + 1,) or np.diff(indptr, prepend=0, append=len(indices)).min() < 0:
        raise ValueError(f"excluded needs an indptr of {queries + 1} rising positions within its indices")
    return indptr, indices


def _sorted_exclusions(indptr: Array, indices: Array) -> tuple[Array, Array, Array]:
    """A block of queries' excluded rows, ascending for each query, and where each query's start and end."""
    owners = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    pairs = np.sort(owners << 32 | indices[indptr[0] : indptr[-1]])
    return pairs & 0xFFFFFFFF, indptr[:-1] - indptr[0], indptr[1:] - indptr[0]


@kernel
def _exclude(scores: Array, first_row: int, excluded_rows: Array, cursors: Array, ends: Array) -> None:
    """Overwrite the scores of excluded rows with -inf, and move each query's cursor past this block."""
    for query in range(len(scores)):
        at = cursors[query]
        while at < ends[query] and excluded_rows[at] < first_row + scores.shape[1]:
            scores[query, excluded_rows[at] - first_row] = -np.inf
            at += 1
        cursors[query] = at


@kernel
def _keep_best(scores: Array, first_row: int, offsets: Array, heaps: Array) -> None:
    """Fold a block of scores, plus an offset per row, into each query's heap."""
    width = scores.shape[1]
    for query in range(len(scores)):
        heap = heaps[query]
        worst = least_score(heap)
        for start in range(0, width, STRIDE):
            if start + STRIDE <= width:
                winners = np.int32(0)
                for step in range(STRIDE):
                    at = np.uint64(start + step)
                    winners = np.int32(winners + (scores[query, at] + offsets[at] > worst))
                if winners == 0:
                    continue
            for column in range(start, min(start + STRIDE, width)):
                score = scores[query, np.uint64(column)] + offsets[np.uint64(column)]
                if score > worst:
                    replace_least(heap, len(heap), pack_row(score, first_row + column))
                    worst = least_score(heap)


@kernel
def _unpack(heaps: Array, rows: Array, scores: Array) -> None:
    for query in range(len(heaps)):
        unpack_best(heaps[query], heaps.shape[1], rows[query], scores[query])
