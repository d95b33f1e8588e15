"""The one definition of an item's score, for the service, exports and evaluation alike."""

from foldin.model.batch import Batch
from foldin.model.explanation import OWN, VECTOR, Terms
from foldin.model.query import Query
from foldin.model.recipe import Blend, Patch, Recipe, Weighting
from foldin.model.scorer import Scorer, warm_up

__all__ = [
    "OWN",
    "VECTOR",
    "Batch",
    "Blend",
    "Patch",
    "Query",
    "Recipe",
    "Scorer",
    "Terms",
    "Weighting",
    "warm_up",
]
