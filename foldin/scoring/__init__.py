"""The one definition of an item's score, for the service, exports and evaluation alike."""

from foldin.scoring.batch import Batch
from foldin.scoring.explanation import OWN, VECTOR, Terms
from foldin.scoring.query import Query
from foldin.scoring.recipe import Blend, Patch, Recipe, Weighting
from foldin.scoring.scorer import Scorer, warm_up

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
