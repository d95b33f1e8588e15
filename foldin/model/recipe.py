"""What a generation freezes, and what it sends to the serving processes afterwards."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from foldin.arrays import Array, empty


class Gate(NamedTuple):
    """A term's weight. It slides from `long` to `short` as the history shrinks to one item."""

    long: float
    short: float
    rare: float = 1.0  # a factor for an item that nobody has touched; it fades to 1 as people do


EMBEDDING, NEIGHBOURS, CONTENT = Gate(4.0, 3.0, 0.9), Gate(0.5, 0.5), Gate(1.5, 2.0, 1.5)


@dataclass
class Blend:
    """How the terms of a score add up. These values stand where there is too little data to fit them."""

    embedding: Gate = EMBEDDING
    neighbours: Gate = NEIGHBOURS
    content: Gate = CONTENT
    # One for each of `sums.item_terms`.
    item: list[float] = field(default_factory=lambda: [0.5, 0.2, 0.1, 0.1, 0.1, -0.3, 0.0, 0.0, 0.0, 0.0])
    decay: float = 0.0  # the item k places before a history's last weighs 1 / (1 + decay * k)
    reach: int = 16_384  # entries of neighbour lists that one query may read
    window: int = 256  # a history's latest items that describe its user

    def described(self) -> dict[str, Any]:
        """As plain JSON values."""
        return {
            name: value._asdict() if isinstance(value, Gate) else value for name, value in vars(self).items()
        }


@dataclass
class Weighting:
    """How a record's features and `vector` are scaled before they are summed."""

    keys: Array = field(default_factory=empty(np.int64))
    idf: Array = field(default_factory=empty(np.float32))  # one for each key
    unseen: float = 1.0  # the IDF of any other feature
    centre: Array = field(default_factory=empty(np.float32))  # the mean `vector`


@dataclass
class Recipe:
    settings: dict[str, Any]  # as they were given; the rest is what was made of them
    dim: int
    learning_rate: float
    sharpness: float  # the inverse of the softmax's temperature
    timed: bool  # whether the interactions' times say more than their order of arrival
    weighting: Weighting
    blend: Blend = field(default_factory=Blend)

    @property
    def unit(self) -> bool:
        """Whether users and items are scaled to length one. The paper's losses use plain sums."""
        return bool(self.settings["loss"] == "softmax")


class Rows(NamedTuple):
    keys: Array
    values: Array  # an embedding, then a bias


@dataclass
class Patch:
    """Newly learned rows, by key. Unknown keys are ignored."""

    items: Rows
    features: Rows
    users: Rows
    carriers: Array  # keys of further items to sum again, because they carry one of `features`
