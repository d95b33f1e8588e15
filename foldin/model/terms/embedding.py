"""The product of the user's vector and the item's."""

from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array
from foldin.model.config import TermWeight
from foldin.model.context import Context
from foldin.model.encoders.users import COSINE, geometry_of
from foldin.model.table import PAST_VECTOR
from foldin.model.terms.base import Term


@dataclass
class EmbeddingTerm(Term):
    default_weight = TermWeight(long=4.0, short=3.0, new=0.9)

    def add(self, context: Context, weight: float) -> None:
        table, base, vector = context.table, context.subject.base, context.vector[: context.table.dim]
        if base is not None:
            vector += base
        geometry = COSINE if context.for_item else geometry_of(table.loss)
        factors = table.scales[:, PAST_VECTOR]
        geometry.encode_user(vector, table.vectors, factors, context.past_items, context.past_weights, weight)

    def sources(self, context: Context, row: int) -> Array:
        table, base, past = context.table, context.subject.base, context.past_items
        weights = geometry_of(table.loss).pooled(context.past_weights) * table.scales[past, PAST_VECTOR]
        vector = table.vectors[row, : table.dim]
        return np.append(
            table.vectors[past, : table.dim] @ vector * weights, 0 if base is None else base @ vector
        )
