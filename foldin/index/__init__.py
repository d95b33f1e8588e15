"""Nearest neighbours by cosine or dot product: approximate for single queries, exact for batches."""

from foldin.index.exact import top_n
from foldin.index.index import Index

__all__ = ["Index", "top_n"]
