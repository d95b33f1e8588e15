"""The tables as they are now. A test checks that the migrations build exactly this."""

from foldin.store.schema import derived, facts, placements, state
from foldin.store.schema.base import SCHEMA, metadata

__all__ = ["SCHEMA", "derived", "facts", "metadata", "placements", "state"]
