"""Placements in one worker. A ranking is answered from memory, and never waits for Postgres."""

from foldin.service.placements.placements import Placements

__all__ = ["Placements"]
