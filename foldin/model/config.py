"""What a generation fixes when it is trained. Online learning changes none of it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from foldin.arrays import Array, empty
from foldin.model.encoders.order import OrderNetwork

# The default weights of the parts of an item's bias, which `table.bias_parts` computes.
BIAS_WEIGHTS = {
    "learned": 0.5,
    "learned_if_new": 0.2,
    "popularity": 0.1,
    "recent_popularity": 0.1,
    "latest_popularity": 0.1,
    "newness": -0.3,
    "typicality": 0.0,
    "typicality_if_new": 0.0,
    "expected_popularity_if_new": 0.0,
    "expected_recent_popularity_if_new": 0.0,
}


class TermWeight(NamedTuple):
    """A term's weight slides from `long` to `short` as a user's history shrinks to one item."""

    long: float
    short: float
    new: float = 1.0  # a factor for an item that nobody has touched, which fades to 1 as people do

    def item_factors(self, newness: Array) -> Array:
        return 1 + (self.new - 1) * newness


@dataclass
class Blend:
    """How the terms of a score add up. A term that has no weight here is neither built nor scored."""

    terms: dict[str, TermWeight]
    bias: dict[str, float] = field(default_factory=BIAS_WEIGHTS.copy)
    decay: float = 0.0  # the item k places before a history's last weighs 1 / (1 + decay * k)
    vote_budget: int = 16_384  # how many entries of neighbour lists one query may read
    window: int = 256  # how many of a history's latest items describe its user
    ordered: bool = False  # whether order matters; a user in a session then gets the `short` weights

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"terms": {name: weight._asdict() for name, weight in self.terms.items()}}


@dataclass
class Weighting:
    """How a record's features and `vector` are scaled before they are summed."""

    keys: Array = field(default_factory=empty(np.int64))
    idf: Array = field(default_factory=empty(np.float32))  # one for each key
    unseen: float = 1.0  # the IDF of any other feature
    centre: Array = field(default_factory=empty(np.float32))  # the mean `vector`


@dataclass
class ModelConfig:
    settings: dict[str, Any]  # as the user gave them; the other fields hold what training chose
    dim: int
    learning_rate: float
    inverse_temperature: float
    timed: bool  # whether the interactions' times say more than their order of arrival
    weighting: Weighting
    blend: Blend
    blended_on: int = 0  # how many interactions the model had when the blend was fitted
    order: OrderNetwork | None = None
