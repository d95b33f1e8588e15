"""The cosine of the order encoder's output and the item's second vector, which is trained with it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldin.arrays import Array, inverse_lengths
from foldin.model.config import TermWeight
from foldin.model.context import Context
from foldin.model.encoders.order import DECAYS, OrderNetwork, decayed_sums, encode
from foldin.model.terms.base import Term, TermSource


@dataclass
class OrderTerm(Term):
    default_weight = TermWeight(long=3.0, short=6.0, new=0.9)
    needs_order = True

    network: OrderNetwork | None = None

    @classmethod
    def build(cls, source: TermSource) -> Self:
        return cls(source.config.order)

    def add(self, context: Context, weight: float) -> None:
        assert self.network
        table = context.table
        encode(
            self.network[:],
            decayed_sums(table.vectors, *context.steps()),
            weight,
            context.vector[table.dim :],
        )

    def sources(self, context: Context, row: int) -> Array:
        assert self.network
        table, (items, back) = context.table, context.steps()
        sums, vectors = decayed_sums(table.vectors, items, back), table.vectors[items, table.dim :]
        inverses = inverse_lengths(sums)[:, None]
        gates = self.network.forward((sums * inverses).ravel())[1]
        slopes = (
            self.network.backward(gates, table.vectors[row, table.dim :])[2].reshape(sums.shape) * inverses
        )
        parts = (slopes @ vectors.T * DECAYS[:, None] ** back).sum(axis=0) * inverse_lengths(vectors)
        return context.by_past_item(items, np.asarray(parts))
