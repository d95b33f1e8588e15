"""The order encoder's training: from scratch, and online."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from foldin.arrays import Array, spans
from foldin.arrays.csr import Csr
from foldin.data.corpus import Corpus
from foldin.model.encoders.order import OrderNetwork
from foldin.model.encoders.steps import Steps
from foldin.model.events import Events
from foldin.trainer.fit.objectives.softmax import item_data, item_shares
from foldin.trainer.fit.training_set import TrainingSet
from foldin.trainer.kernels.item_updates import new_batch
from foldin.trainer.kernels.order import Adam, OrderData, OrderStepper
from foldin.trainer.kernels.softmax_passes import logq_correction

LEARNING_RATE, START = 0.5, 0.3  # of the items' rows, and the length of a fresh one
ONLINE_RATE = 0.5  # as a share of that
WINDOW, LEAD_IN = 32, 24  # the most targets in a window, and the events before them that fill its sums
BATCH, SMALLEST_BATCH, FEWEST_BATCHES = 512, 64, 50
NEGATIVES, NEGATIVE_POWER = 256, 0.75  # they are drawn in proportion to this power of their counts
BATCHES_PER_ROUND = 64
VALIDATED_SHARE, MOST_VALIDATED = 0.04, 10_000


def step_events(corpus: Corpus, users: Array, longest: Array | int) -> tuple[Events, Array]:
    """The events of those of the users who have two steps or more, and which of the events begin a step."""
    bounds, found, begins = Steps.read(corpus.sequences, users, longest)
    owners = Csr(bounds).owners()
    kept = (np.bincount(owners, begins) > 1)[owners]
    ones = np.ones(np.count_nonzero(kept), np.float32)
    return Events(users[owners[kept]], corpus.sequences.pool.items[found[kept]], ones, 0 * ones), begins[kept]


def _windows(bounds: Array, begins: Array, firsts: Array, random: np.random.Generator) -> Array:
    """Cut each user's events, from `firsts` and their second step on, into windows at random places."""
    starts, stops, step_starts = bounds[:-1], bounds[1:], np.flatnonzero(begins)
    firsts = np.maximum(firsts, step_starts[np.searchsorted(step_starts, starts, "right")])
    origins = firsts - random.integers(WINDOW, size=len(firsts)) * (stops - firsts > WINDOW)
    counts = -((origins - stops) // WINDOW)
    users = np.repeat(np.arange(len(counts)), counts)
    cuts = origins[users] + WINDOW * spans(0 * counts, counts)
    targets = np.maximum(cuts, firsts[users])
    columns = (
        starts[users],
        np.maximum(targets - LEAD_IN, starts[users]),
        targets,
        np.minimum(cuts + WINDOW, stops[users]),
    )
    return np.column_stack(columns)


def _targets(windows: Array) -> Array:
    return spans(windows[:, 2], windows[:, 3])


def _batches(windows: Array, size: int, random: np.random.Generator) -> list[Array]:
    """Shuffled, with about `size` targets each."""
    windows = windows[random.permutation(len(windows))]
    ends = np.cumsum(windows[:, 3] - windows[:, 2])
    return np.split(windows, np.flatnonzero(np.diff((ends - 1) // size)) + 1) if len(windows) else []


def _steppers(
    data: TrainingSet,
    begins: Array,
    network: OrderNetwork,
    adam: Adam | None,
    random: np.random.Generator,
    threads: int,
) -> list[OrderStepper]:
    kernel_data = OrderData(item_data(data, LEARNING_RATE, START, random), data.events.items, begins)
    table, columns = data.parameters.table, (BATCH + WINDOW) * (LEAD_IN + 1) + NEGATIVES
    return [
        OrderStepper(
            table, kernel_data, new_batch(table, kernel_data.catalogue, columns), network, adam, seed
        )
        for seed in random.integers(2**32, size=threads).tolist()
    ]


class OrderTrainer:
    """Hogwild epochs. With `validated`, a few users are set aside to measure the loss on."""

    def __init__(
        self,
        data: TrainingSet,
        begins: Array,
        network: OrderNetwork,
        random: np.random.Generator,
        threads: int,
        validated: bool,
    ) -> None:
        self._bounds, self._begins, self._random = data.bounds, begins, random
        self._size = int(np.clip(len(begins) // FEWEST_BATCHES, SMALLEST_BATCH, BATCH))
        # With few batches to an epoch, threads would mostly overwrite each other's steps.
        threads = max(1, min(threads, len(begins) // (BATCH * FEWEST_BATCHES)))
        self._steppers = _steppers(data, begins, network, Adam(network), random, threads)
        chances = np.bincount(data.events.items) ** NEGATIVE_POWER
        self._cumulative = np.cumsum(chances)
        self._corrections = logq_correction(NEGATIVES * chances / chances.sum())
        share = validated * min(VALIDATED_SHARE, MOST_VALIDATED / len(begins))
        self._set_aside = data.bounds[:-1][random.random(len(data.users)) < share]

    def _step(self, stepper: OrderStepper, windows: Array, rate: float, random: np.random.Generator) -> float:
        draws = np.searchsorted(self._cumulative, random.random(NEGATIVES) * self._cumulative[-1])
        negatives = np.unique(draws)
        return stepper.step(windows, negatives, self._corrections[negatives], rate)

    def _batches(self, random: np.random.Generator, set_aside: bool) -> list[Array]:
        windows = _windows(self._bounds, self._begins, self._bounds[:-1], random)
        return _batches(windows[np.isin(windows[:, 0], self._set_aside) == set_aside], self._size, random)

    def epoch(self, first_rate: float, last_rate: float, between: Callable[[], None]) -> None:
        """The rates are shares of the full one. `between` is called now and then, and may raise to cancel."""
        batches, threads = self._batches(self._random, False), len(self._steppers)
        rates = np.linspace(first_rate, last_rate, len(batches), endpoint=False).tolist()

        def run(stepper: OrderStepper, numbers: range) -> None:
            for number in numbers:
                self._step(stepper, batches[number], rates[number], stepper.random)

        with ThreadPoolExecutor(threads) as pool:
            for first in range(0, len(batches), BATCHES_PER_ROUND * threads):
                stop = min(first + BATCHES_PER_ROUND * threads, len(batches))
                list(pool.map(run, self._steppers, (range(first + k, stop, threads) for k in range(threads))))
                between()

    def validation_loss(self) -> float:
        """Every call draws the same negatives, so that epochs can be compared."""
        random = np.random.default_rng(0)
        return sum(self._step(self._steppers[0], batch, 0.0, random) for batch in self._batches(random, True))


def online_epoch(
    data: TrainingSet, begins: Array, target_counts: Array, network: OrderNetwork, random: np.random.Generator
) -> None:
    """Predict each user's last `target_counts` events. Only items move, and the targets are the negatives."""
    (stepper,), shares = _steppers(data, begins, network, None, random, 1), item_shares(data)
    for windows in _batches(
        _windows(data.bounds, begins, data.bounds[1:] - target_counts, random), BATCH, random
    ):
        negatives, times = np.unique(data.events.items[_targets(windows)], return_counts=True)
        # As in the embedding's online step, an item is pushed once for each time that it is pulled.
        corrections = np.log(times / (times.sum() * shares[negatives]), dtype=np.float32)
        stepper.step(windows, negatives.astype(np.int64), corrections, ONLINE_RATE)
