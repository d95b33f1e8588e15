"""Hogwild passes of the sampled softmax, on a table that the caller owns."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from foldin.arrays import Array
from foldin.trainer.kernels import softmax
from foldin.trainer.kernels.softmax import EXTRAS, Lessons, Rule, Sparse, Work, single

SPAN = 96
MOST_VISITS = 6  # to one user in a pass, however long their history
BATCH_INTERACTIONS = 4_096
NEGATIVES = 256
SPLITS = 2
PLENTY = 750_000  # interactions beyond which a second split is not worth its time
DROPOUT = 0.1
START = 0.1  # the length of a fresh row
BATCHES_PER_CALL = 16  # short calls let a pass be cancelled, and keep the threads level


def row_width(dim: int) -> int:
    return dim + EXTRAS


def sparse(bounds: Array, slots: Array, weights: Array) -> Sparse:
    """The one set of types that the kernel is compiled for."""
    return Sparse(bounds.astype(np.int64), slots.astype(np.int32), weights.astype(np.float32))


def start_fresh(table: Array, slots: Array, lengths: Array, random: np.random.Generator) -> None:
    """Give those of the rows that are still zero a random start, of about these lengths."""
    dim = table.shape[1] - EXTRAS
    fresh = np.flatnonzero((table[slots, 0] == 0) & (table[slots, dim + softmax.EMBEDDING_SQUARES] == 0))
    for chunk in np.array_split(fresh, len(fresh) // 100_000 + 1):
        draws = random.standard_normal((len(chunk), dim), np.float32)
        table[slots[chunk], :dim] = draws * (lengths[chunk, None] / np.sqrt(dim))


def plan(bounds: Array, sharpness: float, l2: float) -> tuple[Rule, Array]:
    """The rule for histories with these bounds, and the users of one pass, some of them several times."""
    lengths = np.diff(bounds)
    visits = np.repeat(np.arange(len(lengths), dtype=np.int32), np.minimum(-(-lengths // SPAN), MOST_VISITS))
    typical = np.minimum(lengths[visits], SPAN).mean() if len(visits) else 1
    users = int(min(np.clip(BATCH_INTERACTIONS / typical, 32, 128), len(visits) // 4 + 1))
    splits = SPLITS if bounds[-1] < PLENTY else 1
    return Rule(users, SPAN, splits, NEGATIVES, single(sharpness), single(DROPOUT), single(l2)), visits


def corrections(rule: Rule, visits: Array, bounds: Array, items: Array, item_count: int) -> Array:
    """Minus the log of each item's chance to be in a batch, as a pick or as a uniform negative."""
    lengths = np.diff(bounds)
    picks = np.bincount(visits, minlength=len(lengths)) * np.minimum(1, rule.span / np.maximum(lengths, 1))
    per_visit = np.bincount(items, np.repeat(picks, lengths), item_count) / max(len(visits), 1)
    return surprise(rule.users * per_visit + rule.negatives / max(item_count, 1))


def surprise(expected: Array) -> Array:
    """Minus the log of the chance that something expected this many times happens at all."""
    logs: Array = -np.log(-np.expm1(-expected))
    return logs.astype(np.float32)


def new_work(table: Array, lessons: Lessons, rule: Rule) -> Work:
    items, width, entries = len(lessons.item_slots), table.shape[1] - EXTRAS + 1, len(lessons.dense_slots)
    columns = min(items, min(rule.users * rule.span, len(lessons.items) * MOST_VISITS) + rule.negatives)
    queries = rule.users * max(rule.splits, 1)
    widest = [np.diff(side.bounds).max(initial=0) for side in (lessons.item_features, lessons.user_features)]
    shared = min(len(table), columns * widest[0] + rule.users * widest[1])

    def floats(*shape: int) -> Array:
        return np.empty(shape, np.float32)

    return Work(
        columns=np.full(items, -1, np.int32),
        column_items=np.empty(columns, np.int32),
        with_id=np.empty(columns, np.bool_),
        vectors=floats(columns, width),
        vector_gradients=floats(columns, width),
        inverse_lengths=floats(columns),
        dense=floats(columns, entries),
        projection=floats(entries, width),
        picks=np.empty((rule.users, rule.span), np.int64),
        pick_counts=np.empty(rule.users, np.int64),
        context=np.empty((queries, rule.span), np.bool_),
        queries=floats(queries, width),
        query_gradients=floats(queries, width),
        query_scales=floats(queries),
        logits=floats(queries * columns),
        places=np.full(len(table), -1, np.int32),
        touched=np.empty(shared, np.int32),
        gradients=floats(shared, width),
    )


class Softmax:
    """Lessons made ready for any number of passes. `rule` may be replaced by one with the same sizes."""

    def __init__(self, table: Array, lessons: Lessons, rule: Rule, visits: Array, threads: int = 1) -> None:
        self.table, self.lessons, self.rule, self.visits = table, lessons, rule, visits
        # With few batches to a pass, threads would mostly overwrite each other's steps.
        threads = max(1, min(threads, len(visits) // (3 * rule.users)))
        self._works = [new_work(table, lessons, rule) for _ in range(threads)]

    def epoch(self, seed: int, between: Callable[[], None] = lambda: None) -> None:
        """One pass. On one thread, the same seed and table give the same result."""
        random, threads = np.random.default_rng(seed), len(self._works)
        visits = random.permutation(self.visits)
        rounds = np.array_split(visits, len(visits) // (self.rule.users * BATCHES_PER_CALL * threads) + 1)
        with ThreadPoolExecutor(threads) as pool:
            for users in rounds:
                shares = zip(
                    self._works,
                    np.array_split(users, threads),
                    random.integers(2**32, size=threads),
                    strict=True,
                )
                first, *rest = ((self.table, self.lessons, self.rule, *share) for share in shares)
                others = [pool.submit(softmax.run, *arguments) for arguments in rest]
                softmax.run(*first)
                for other in others:
                    other.result()
                between()
