"""The paper's model (Kula 2015, §2.2) under five losses, on tables that callers own."""

from foldin.trainer.kernels.descent.losses import LOSSES
from foldin.trainer.kernels.descent.passes import MAX_WEIGHT, Descent, Objective
from foldin.trainer.kernels.descent.tables import Side, new_table, row_width, vectors

__all__ = [
    "LOSSES",
    "MAX_WEIGHT",
    "Descent",
    "Objective",
    "Side",
    "new_table",
    "row_width",
    "vectors",
]
