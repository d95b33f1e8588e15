"""All of foldin's SQL. A function takes a connection, and its caller owns the transaction."""

from foldin.store.database import connect, consistent_view, transaction
from foldin.store.migration import migrate

__all__ = ["connect", "consistent_view", "migrate", "transaction"]
