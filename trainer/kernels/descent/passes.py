"""Epochs over a list of interactions: the checks, the seeds and the threads around the kernels."""

from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.trainer.kernels.descent.blocks import BLOCK, Blocks, make_blocks
from foldin.trainer.kernels.descent.losses import (
    LISTWISE,
    LOSSES,
    BlockScratch,
    draws,
    kos_weights,
    warp_weights,
)
from foldin.trainer.kernels.descent.sharing import ThreadView, hot_features, merge_schedule
from foldin.trainer.kernels.descent.steps import StepConfig, ThreadState, merge_all, run_epoch
from foldin.trainer.kernels.descent.tables import Side, new_table, shape_of

# Adagrad bounds a step, but one huge weight would still fill the accumulators and freeze the rows for good.
MAX_WEIGHT = 100.0
# Fewer interactions than this are done before a thread has paid for its start.
MIN_PER_THREAD = 10_000
ORDER_WEIGHTS = kos_weights(BLOCK)


class Objective(NamedTuple):
    loss: str
    dim: int
    learning_rate: float = 0.05
    l2: float = 0.0
    # Drawn for each positive under the logistic loss. None: the paper's 3 if nearly all are positive, else 0.
    negatives: int | None = None


class Descent:
    """Interactions made ready for any number of epochs. On one thread, the cost follows their number alone.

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
        loss, dim, learning_rate, l2, negatives = objective
        if not len(user_rows) == len(item_rows) == len(weights) or (known and len(known[0]) != len(known[1])):
            raise ValueError("user rows, item rows and weights must be equally many")
        if np.isnan(weights).any():
            raise ValueError("a weight is NaN")
        drawable = (
            candidates
            if isinstance(candidates, np.ndarray)
            else np.arange(max(candidates - 1, 0), candidates)
        )
        if len(weights) and not len(drawable):
            raise ValueError("there are no candidates to draw negatives from")
        users.check("user", dim, user_rows)
        items.check("item", dim, item_rows, drawable)

        each, spare = draws(loss, negatives, weights)
        pairs = [(user_rows, item_rows), *([known] if known else [])] if each else []
        weights = np.clip(weights, -MAX_WEIGHT, MAX_WEIGHT)
        self._blocks = make_blocks(user_rows, item_rows, weights, candidates, pairs, loss in LISTWISE)
        ranks = warp_weights(self._blocks.candidate_count)
        rates = np.float32(learning_rate), np.float32(l2)
        self._config = StepConfig(LOSSES[loss], dim, each, spare, *rates, ranks, ORDER_WEIGHTS)

        threads = max(1, min(threads, len(weights) // MIN_PER_THREAD))
        visits = self._visits(users) if threads > 1 else (None, None)
        hot, counts = zip(*map(hot_features, (users, items), visits, (threads, threads)), strict=True)
        schedule = merge_schedule(np.concatenate(counts))
        cuts = np.searchsorted(self._blocks.bounds, np.linspace(0, len(weights), threads + 1))
        self._threads = [
            _Thread(
                ThreadView(users, hot[0]),
                ThreadView(items, hot[1]),
                schedule,
                range(*cuts[at : at + 2]),
                at / threads,
            )
            for at in range(threads if len(weights) else 0)
        ]

    def epoch(self, seed: int) -> None:
        """Learn from every interaction once. On one thread, the same seed and tables give the same result."""
        mixed_seed = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        task = self._blocks, self._config, mixed_seed, Lock()
        with ThreadPoolExecutor(len(self._threads) + 1) as pool:
            others = [pool.submit(thread.run, *task) for thread in self._threads[1:]]
            for thread in self._threads[:1]:
                thread.run(*task)
            for other in others:
                other.result()

    def _visits(self, users: Side) -> tuple[Array | None, Array]:
        """About how often each user and each item is updated in an epoch."""
        blocks = self._blocks
        own = 7 * np.bincount(
            blocks.items[::7], minlength=0 if len(blocks.candidates) else blocks.candidate_count
        )
        drawn = self._config.draws_each * len(blocks.items) / blocks.candidate_count
        # Threads take separate users, who have nothing in common unless they have features.
        return None if users.features is None else np.bincount(blocks.users), own + drawn


class _Thread:
    def __init__(
        self, users: ThreadView, items: ThreadView, schedule: Array, blocks: range, phase: float
    ) -> None:
        self._users, self._items, self._blocks = users, items, blocks
        merges = np.concatenate([users.merges, items.merges])
        # Each thread starts at another place, so that two seldom merge the same row at once.
        self._during = merges.take(np.roll(schedule, int(phase * len(schedule))), 0)
        self._closing = merges
        self._started = False

    def run(self, blocks: Blocks, config: StepConfig, seed: np.uint64, merging: Lock) -> None:
        size, shape = BLOCK * (1 + config.draws_each) + config.draws_spare + 16, shape_of(config.dim)
        state = ThreadState(
            self._users.rows,
            self._items.rows,
            np.arange(self._blocks.start, self._blocks.stop, dtype=np.uint32),
            self._during,
            np.zeros((2, size), np.uint32),
            new_table(size, config.dim),
            BlockScratch(*(np.zeros(size, kind) for kind in ("f4", "f4", "f4", "u4", "f4"))),
        )
        if not self._started:
            with merging:
                merge_all(self._closing, shape)  # fills the copies
            self._started = True
        run_epoch(state, blocks, config, seed, shape)
        # Two threads that merge all rows at once can fall into step, and overwrite each other row after row.
        with merging:
            merge_all(self._closing, shape)
