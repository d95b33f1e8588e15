"""The types of what callers pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict
from uuid import UUID

Id = str | int | UUID
Record = Mapping[str, Any]


class Rules(TypedDict, total=False):
    """What every item ranking takes."""

    n: int
    offset: int
    filter: Record | None
    exclude: Sequence[Id] | None
    candidates: Sequence[Id] | None
    diversity: float
    max_per: Mapping[str, int] | None
    boost: Sequence[Record] | None
    fields: Sequence[str] | None
    exact: bool
    explain: bool


class UserRules(Rules, total=False):
    """What the rankings for a user take as well."""

    exclude_seen: bool | Sequence[str] | None


class WindowRules(UserRules, total=False):
    """What `popular` and `trending` take as well."""

    days: float | None
    types: Sequence[str] | None
    user_id: Id | None
    item_ids: Sequence[Id] | None


class PlacementRules(TypedDict, total=False):
    """What a placement's ranking takes. These hold beside the placement's own rules."""

    user_id: Id | None
    item_ids: Sequence[Id] | None
    n: int | None
    offset: int
    filter: Record | None
    exclude: Sequence[Id] | None
    candidates: Sequence[Id] | None
