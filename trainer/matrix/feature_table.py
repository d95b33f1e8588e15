"""One side of a `Model`, and how a caller's feature matrix has to match it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldin import limits
from foldin.arrays import Array
from foldin.arrays.csr import Csr
from foldin.errors import InvalidInput
from foldin.trainer.kernels.descent import Side
from foldin.trainer.matrix.checks import Matrix, as_positions
from foldin.trainer.matrix.rows import sum_numbers, sum_rows, take_rows


@dataclass
class FeatureTable:
    """What is known of the users' features, or of the items'."""

    noun: str
    table: Array
    described: bool = False  # trained with a feature matrix, so a row of the table is not a user or an item

    def check(self, features: Matrix | None) -> None:
        name, known = f"{self.noun}_features", len(self.table)
        if features is None and self.described:
            raise InvalidInput(f"the model was trained with {name}; pass them here too")
        if features is not None and features.shape[1] < known:
            raise InvalidInput(
                f"{name} has {features.shape[1]} columns, but the model knows {known} features"
            )

    def count(self, features: Matrix | None) -> int:
        """How many users or items there are."""
        return len(self.table) if features is None else int(features.shape[0])

    def known_rows(self, rows: Any, features: Matrix | None) -> Array:
        self.check(features)
        return as_positions(rows, f"{self.noun}_rows", self.count(features))

    def width(self, features: Matrix | None, rows: int) -> int:
        """How many features there are once training resumes with these."""
        self.check(features)
        if features is None and rows < len(self.table):
            raise InvalidInput(f"interactions has {rows} {self.noun}s, but the model knows {len(self.table)}")
        return rows if features is None else int(features.shape[1])

    def sums(self, features: Matrix | None, rows: Array | None, table: Array | None = None) -> Array:
        """Each row's sum over its features, in this table or in an array with a number for each feature.

        `features` need only be `readable`. The result may be the table itself.
        """
        table = self.table if table is None else table
        if features is None:
            return table if rows is None else table.take(rows, 0)
        entries = take_rows(features, f"{self.noun}_features", rows, limits.WEIGHT)
        return (sum_rows if table.ndim == 2 else sum_numbers)(*entries, table)

    def side(self, features: Matrix | None) -> Side:
        if features is None:
            return Side(self.table)
        return Side(self.table, Csr(features.indptr.astype(np.int64), features.indices, features.data))
