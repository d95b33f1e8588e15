"""What a placement adds to a query."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from foldin.schemas.queries import Filter


class Context(NamedTuple):
    filter: Filter | None = None  # must hold beside the query's own
    # How far to lower each of these items, in log odds: 0.7 makes an item half as likely.
    penalties: Mapping[str, float] = MappingProxyType({})
    # Items that are in the answer already. They and their groups are left out, and count toward `max_per`.
    placed: Sequence[str] = ()


NO_CONTEXT = Context()
