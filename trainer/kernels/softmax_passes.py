"""Hogwild passes of the sampled softmax, on a table that the caller owns."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from foldin.arrays import Array
from foldin.model.encoders.sums import single
from foldin.trainer.kernels import softmax
from foldin.trainer.kernels.item_updates import EMBEDDING_SQUARES, EXTRAS, new_batch
from foldin.trainer.kernels.softmax import BatchPlan, SoftmaxData, Workspace

SPAN = 96
MOST_VISITS = 6  # to one user in a pass, however long their history
BATCH_INTERACTIONS = 4_096
NEGATIVES = 256
SPLITS = 2
PLENTY = 750_000  # beyond this many interactions, a second split is not worth its time
DROPOUT = 0.1
START = 0.1  # the length of a fresh row
BATCHES_PER_CALL = 16  # short calls let a pass be cancelled, and keep the threads level


def row_width(dim: int) -> int:
    return dim + EXTRAS


def start_fresh(table: Array, slots: Array, lengths: Array, random: np.random.Generator) -> None:
    """Give those of the rows that are still zero a random start, of about these lengths."""
    dim = table.shape[1] - EXTRAS
    fresh = np.flatnonzero((table[slots, 0] == 0) & (table[slots, dim + EMBEDDING_SQUARES] == 0))
    for chunk in np.array_split(fresh, len(fresh) // 100_000 + 1):
        draws = random.standard_normal((len(chunk), dim), np.float32)
        table[slots[chunk], :dim] = draws * (lengths[chunk, None] / np.sqrt(dim))


def plan_batches(bounds: Array, inverse_temperature: float, l2: float) -> tuple[BatchPlan, Array]:
    """The plan for histories with these bounds, and the users of one pass, some of them several times."""
    lengths = np.diff(bounds)
    visits = np.repeat(np.arange(len(lengths), dtype=np.int32), np.minimum(-(-lengths // SPAN), MOST_VISITS))
    typical = np.minimum(lengths[visits], SPAN).mean() if len(visits) else 1
    users = int(min(np.clip(BATCH_INTERACTIONS / typical, 32, 128), len(visits) // 4 + 1))
    splits = SPLITS if bounds[-1] < PLENTY else 1
    return BatchPlan(
        users, SPAN, splits, NEGATIVES, single(inverse_temperature), single(DROPOUT), single(l2)
    ), visits


def corrections(plan: BatchPlan, visits: Array, bounds: Array, items: Array, item_count: int) -> Array:
    """Minus the log of each item's chance to be in a batch, as a pick or as a uniform negative."""
    lengths = np.diff(bounds)
    picks = np.bincount(visits, minlength=len(lengths)) * np.minimum(1, plan.span / np.maximum(lengths, 1))
    per_visit = np.bincount(items, np.repeat(picks, lengths), item_count) / max(len(visits), 1)
    return logq_correction(plan.users * per_visit + plan.negatives / max(item_count, 1))


def logq_correction(expected: Array) -> Array:
    """Minus the log of the chance that something expected this many times happens at all."""
    logs: Array = -np.log(-np.expm1(-expected))
    return logs.astype(np.float32)


def new_workspace(table: Array, data: SoftmaxData, plan: BatchPlan) -> Workspace:
    columns = min(plan.users * plan.span, len(data.items) * MOST_VISITS) + plan.negatives
    batch = new_batch(table, data.catalogue, columns, plan.users * data.user_features.lengths.max(initial=0))
    queries, (columns, width) = plan.users * max(plan.splits, 1), batch.vectors.shape
    return Workspace(
        batch,
        picks=np.empty((plan.users, plan.span), np.int64),
        pick_counts=np.empty(plan.users, np.int64),
        pick_columns=np.empty((plan.users, plan.span), np.int32),
        context=np.empty((queries, plan.span), np.float32),
        queries=np.empty((queries, width), np.float32),
        query_gradients=np.empty((queries, width), np.float32),
        inverse_lengths=np.empty(queries, np.float32),
        logits=np.empty(queries * columns, np.float32),
    )


class Softmax:
    """Data made ready for any number of passes. `plan` may be replaced by one with the same sizes."""

    def __init__(
        self, table: Array, data: SoftmaxData, plan: BatchPlan, visits: Array, threads: int = 1
    ) -> None:
        self.table, self.data, self.plan, self.visits = table, data, plan, visits
        # With few batches to a pass, threads would mostly overwrite each other's steps.
        threads = max(1, min(threads, len(visits) // (3 * plan.users)))
        self._works = [new_workspace(table, data, plan) for _ in range(threads)]

    def epoch(self, seed: int, between: Callable[[], None] = lambda: None) -> None:
        """One pass. On one thread, the same seed and table give the same result."""
        random, threads = np.random.default_rng(seed), len(self._works)
        visits = random.permutation(self.visits)
        rounds = np.array_split(visits, len(visits) // (self.plan.users * BATCHES_PER_CALL * threads) + 1)
        with ThreadPoolExecutor(threads) as pool:
            for users in rounds:
                shares = zip(
                    self._works,
                    np.array_split(users, threads),
                    random.integers(2**32, size=threads),
                    strict=True,
                )
                first, *rest = ((self.table, self.data, self.plan, *share) for share in shares)
                others = [pool.submit(softmax.run, *arguments) for arguments in rest]
                softmax.run(*first)
                for other in others:
                    other.result()
                between()
