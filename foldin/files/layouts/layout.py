"""What is known of one program's export. Every pattern here is matched against a column's `name_key`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sqlalchemy import Engine

from foldin.files.columns import FieldNames, fitting
from foldin.files.options import Kind, Options
from foldin.files.read.table import Table
from foldin.schemas.records import Record
from foldin.schemas.weights import Weights

WHOLE_ORDER = "(the whole order)"  # A layout gives this as the item of a refund that lists none.


@dataclass
class Shop:
    """What a layout may consult besides its file."""

    engine: Engine
    options: Options
    weights: Weights
    merges: Mapping[str, str]  # those found so far, which are not stored yet
    orders: dict[str, list[Record]] = field(default_factory=dict)  # lines read so far, for later refunds
    rest_ids: list[str] = field(default_factory=list)  # of the lines that whole refunds were turned into


@dataclass(frozen=True)
class Layout:
    name: str
    kind: Kind
    needs: tuple[str, ...]  # Each of these must fit a column,
    lacks: tuple[str, ...] = ()  # and none of these.
    fields: FieldNames | None = None  # in place of the usual names
    # The flags that a column gets unless the caller flags it. The first pattern that fits decides.
    flags: Mapping[str, str] = field(default_factory=dict)
    reshape: Callable[[Table, Shop], Table] = lambda table, _: table
    # For a column that `reshape` adds, the file's columns that it is made from. Reports name those instead.
    origins: Mapping[str, str] = field(default_factory=dict)
    keeps_ids: bool = False
    first_id_wins: bool = False  # whether a row with a known id is a duplicate even if its content differs

    def flags_of(self, column: str) -> set[str]:
        fits = (flags for pattern, flags in self.flags.items() if fitting([column], pattern))
        return set(next(fits, "").split())
