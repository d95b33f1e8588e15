"""A real Postgres in a folder, for running foldin with nothing else installed."""

from foldin.postgres.sharing import embedded

__all__ = ["embedded"]
