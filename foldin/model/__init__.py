"""The one definition of an item's score, for the service, exports and evaluation alike.

docs/model.md gives the formula. `encoders` turn items and users into vectors, `terms` holds the parts of
the score, and a `Scorer` makes a `Query` of a user or an item.
"""

from foldin.model.batch import Batch
from foldin.model.config import Blend, ModelConfig, TermWeight, Weighting
from foldin.model.encoders.items import Patch, Rows
from foldin.model.query import Query
from foldin.model.scorer import Scorer, warm_up

__all__ = [
    "Batch",
    "Blend",
    "ModelConfig",
    "Patch",
    "Query",
    "Rows",
    "Scorer",
    "TermWeight",
    "Weighting",
    "warm_up",
]
