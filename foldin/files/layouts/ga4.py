"""Google Analytics 4 events from BigQuery, either nested as they are exported or with a row for each item."""

from dataclasses import replace

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.columns import fitting, matching
from foldin.files.infer.id_spellings import check_not_stored_as_floats, without_null_ids
from foldin.files.infer.numbers import POINT_ZERO, ROUNDED
from foldin.files.layouts.layout import WHOLE_ORDER, Layout, Shop
from foldin.files.read.nested import with_paths
from foldin.files.read.table import Chunk, DerivedTable, Table, as_text
from foldin.schemas.segment import VISITOR_PREFIX

PATHS = ["items.item_id", "items.quantity", "items.price", "ecommerce.transaction_id"]
FIELDS = {
    "user_id": ["userorvisitor"],
    "item_id": ["(?:items)?itemid"],
    "type": ["eventname"],
    "timestamp": ["eventtimestamp", "eventdate"],
    "quantity": ["(?:items?)?quantity"],
    "price": ["(?:items?)?price"],
    "order_id": ["(?:ecommerce)?transactionid"],
}
NOT_SET = "(not set)"
TYPES_NOTED = 10


class _Events:
    """Keeps the events that are about an item. One with both a user's and a visitor's id merges the two."""

    def __init__(self, shop: Shop, notes: list[str]) -> None:
        self._shop, self._map, self._notes = shop, shop.options.map, notes

    def _has_weight(self, type: str) -> bool:
        try:
            self._shop.weights.of(type, None, None)
        except InvalidInput:
            note = f"{type!r} events were left out; give the type a weight in the type_weights setting"
            if note not in self._notes and len(self._notes) < TYPES_NOTED:
                self._notes.append(note)
            return False
        return True

    def _user_ids(self, cells: pl.Series) -> pl.Series:
        """Clean the ids here, because merges need them as well as interactions."""
        options = self._shop.options
        if options.keep_ids:
            return cells
        floats = cells.filter(cells.str.contains(POINT_ZERO))
        if len(floats) and not options.trim_ids:
            check_not_stored_as_floats(self._shop.engine, "user_id", "user_id", floats)
        return without_null_ids(cells).str.replace(POINT_ZERO, "$1")

    def __call__(self, chunk: Chunk) -> Chunk:
        names, blank = list(chunk.cells), as_text([None] * len(chunk.lines))

        def text(found: list[str]) -> pl.Series:
            return as_text(chunk.cells[found[0]]).replace(NOT_SET, None) if found else blank

        columns = {field: fitting(names, *patterns) for field, patterns in FIELDS.items()}
        columns |= {field: matching(names, column) for field, column in self._map.items()}
        values = {field: text(found) for field, found in columns.items()}
        if "items" in names and not columns["item_id"]:  # No event so far has had an item.
            columns["item_id"] = PATHS[:1]
        # Google's way to refund a whole order is to list no items.
        is_whole = (
            values["item_id"].is_null() & values["order_id"].is_not_null() & (values["type"] == "refund")
        )
        values["item_id"] = values["item_id"].set(is_whole.fill_null(False), WHOLE_ORDER)
        cells = {found[0]: values[field] for field, found in columns.items() if found}
        merges = []
        if "user_id" not in self._map:
            users = self._user_ids(text(fitting(names, "userid")))
            visitors = VISITOR_PREFIX + without_null_ids(text(fitting(names, "userpseudoid")))
            values["user_id"] = cells["user or visitor"] = users.fill_null(visitors)
            # An id that a spreadsheet has rounded stands for many people.
            pairs = pl.DataFrame({"visitor": visitors, "user": users}).filter(~users.str.contains(ROUNDED))
            merges = pairs.drop_nulls().unique(maintain_order=True).rows()
        # A visitor who refused consent has no id.
        kept = values["item_id"].is_not_null() & values["user_id"].fill_null(values["order_id"]).is_not_null()
        if "weight" not in self._map:
            known = list(filter(self._has_weight, values["type"].filter(kept).drop_nulls().unique()))
            kept &= values["type"].is_in(pl.Series(known, dtype=pl.String).implode()).fill_null(True)
        return replace(
            chunk,
            lines=chunk.lines.filter(kept),
            cells={name: column.filter(kept) for name, column in cells.items()},
            dropped=chunk.dropped + int((~kept).sum()),
            merges=merges,
        )


def _events(source: Table, shop: Shop) -> Table:
    mapped = shop.options.map
    table = with_paths(source, [*PATHS, *mapped.values()], mapped.get("item_id", PATHS[0]), keep_empty=True)
    events = DerivedTable(table, _Events(shop, table.notes), typed=False)
    events.head()  # This finds the first names.
    return events


EVENTS = Layout(
    "Google Analytics 4 events",
    "interactions",
    needs=("eventname", "userpseudoid"),
    fields=FIELDS,
    reshape=_events,
)
