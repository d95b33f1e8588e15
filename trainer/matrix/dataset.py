"""Building `Model`'s matrices from the caller's own ids and feature names."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from foldin.arrays import Array
from foldin.errors import InvalidInput
from foldin.trainer.matrix.checks import Matrix, as_csr, as_positions


class Entities:
    """The users or the items. Rows and columns are only ever added, so a trained model can resume."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._ids: list[Hashable] = []
        self._rows: dict[Hashable, int] = {}
        self._id_columns: list[int] = []  # by row
        self._descriptions: dict[int, dict[int, float]] = {}  # by row, the weight in each column
        self.columns: dict[Hashable, int] = {}  # by the feature's name

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def _width(self) -> int:
        return len(self._id_columns) + len(self.columns)

    def add(self, id: Hashable) -> int:
        """The id's row, which is made if need be."""
        if (row := self._rows.get(id)) is None:
            if id is None or id != id:
                raise InvalidInput(f"{id} is not an id; leave out the rows that name no {self._noun}")
            row = self._rows[id] = len(self._ids)
            self._id_columns.append(self._width)
            self._ids.append(id)
        return row

    def describe(
        self, described: Iterable[tuple[Hashable, Iterable[Hashable] | Mapping[Any, float]]]
    ) -> None:
        """Replace each id's features by these names, or by these names with their weights."""
        for id, features in described.items() if isinstance(described, Mapping) else described:
            if isinstance(features, str):
                raise InvalidInput(f"the features of {self._noun} {id!r} are one string; put it in a list")
            weights = features if isinstance(features, Mapping) else dict.fromkeys(features, 1.0)
            self._descriptions[self.add(id)] = {
                self.columns.setdefault(name, self._width): weight for name, weight in weights.items()
            }

    def features(self, *, ids: bool = True) -> Matrix:
        """A row for each id so far. With `ids`, each also has a feature that no other has."""
        own = enumerate(self._id_columns if ids else ())
        entries = [(row, column, 1.0) for row, column in own]
        entries += [(row, *entry) for row, weights in self._descriptions.items() for entry in weights.items()]
        rows, columns, weights = zip(*entries, strict=True) if entries else ((), (), ())
        return _matrix(f"{self._noun}_features", rows, columns, weights, (len(self), self._width))

    def rows(self, ids: Iterable[Hashable]) -> Array:
        if isinstance(ids, str):
            raise InvalidInput(f"ids must be a list, such as [{ids!r}]")
        try:
            return np.array([self._rows[id] for id in ids], np.intp)
        except KeyError as error:
            raise InvalidInput(
                f"{self._noun} {error.args[0]!r} is unknown; add or describe it first"
            ) from None

    def ids(self, rows: Any) -> list[Any]:
        """The ids of a list of rows, or of a list of lists. Row -1, which pads a short list, is left out."""
        rows = np.atleast_1d(rows)
        if rows.ndim > 1:
            return [self.ids(inner) for inner in rows]
        known = as_positions(rows[rows != -1], f"{self._noun}_rows", len(self))
        return [self._ids[row] for row in known.tolist()]


class Dataset:
    """Gives each user and item a row, and each feature a column, in the order in which they first appear."""

    def __init__(self) -> None:
        self.users, self.items = Entities("user"), Entities("item")

    def interactions(self, events: Iterable[Sequence[Any]]) -> Matrix:
        """The users so far by the items, from (user, item) or (user, item, weight). Repeats add up."""
        users, items, weights = [], [], []
        for event in events:
            if isinstance(event, str) or len(event) not in (2, 3):
                raise InvalidInput(
                    f"an interaction must be (user, item) or (user, item, weight), not {event!r}"
                )
            users.append(self.users.add(event[0]))
            items.append(self.items.add(event[1]))
            weights.append(event[2] if len(event) == 3 else 1.0)
        return _matrix("interactions", users, items, weights, (len(self.users), len(self.items)))


def _matrix(
    name: str, rows: Sequence[int], columns: Sequence[int], weights: Sequence[float], shape: tuple[int, int]
) -> Matrix:
    try:
        values = np.array(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"a weight in {name} is not a number: {error}") from None
    places = np.array(rows, np.int32), np.array(columns, np.int32)
    return as_csr(sparse.coo_array((values, places), shape=shape), name)
