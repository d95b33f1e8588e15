"""Nearest neighbours by cosine or dot product: approximate for single queries, exact for batches."""

from foldin.index.exact import top_n
from foldin.index.forest import Forest
from foldin.index.index import Backend, Index, warm_up

__all__ = ["Backend", "Forest", "Index", "top_n", "warm_up"]
