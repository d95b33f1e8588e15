"""All that training and online learning need to know about a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from foldin.arrays import Array
from foldin.data.corpus import Corpus
from foldin.model import Blend, ModelConfig
from foldin.model.events import Events
from foldin.trainer.fit.parameters import Parameters
from foldin.trainer.fit.training_set import TrainingSet

# Runs one pass from a seed. It calls its second argument now and then, which may raise to cancel.
Epoch = Callable[[int, Callable[[], None]], object]


class Objective(ABC):
    learning_rate: float
    learns_order: bool
    small_catalogue_dim: int
    temperatures: tuple[float, float, float]  # the first, and the range within which validation moves it

    @abstractmethod
    def blank_parameters(self, dim: int) -> Parameters: ...

    def prior_blend(self, blend: Blend) -> Blend:
        """The default blend, adapted to the scale of this loss's scores."""
        return blend

    def informative(self, corpus: Corpus, events: Events) -> Events:
        """Those of the events, which the corpus holds, that this loss can learn from."""
        return events

    @abstractmethod
    def users_with_ids(self, users: Array) -> Array:
        """Those of the users who get a row of their own."""

    @abstractmethod
    def epoch(
        self, data: TrainingSet, config: ModelConfig, random: np.random.Generator, threads: int
    ) -> Epoch: ...

    @abstractmethod
    def moving_ids(self, update_counts: Array) -> Array:
        """Which ids an online step may move, given how many of the new events each takes part in."""

    @abstractmethod
    def online_epoch(
        self, data: TrainingSet, config: ModelConfig, stored: Parameters, random: np.random.Generator
    ) -> Epoch:
        """`data` has copies of a few of the `stored` rows."""
