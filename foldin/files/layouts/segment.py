"""Archives of Segment's messages. They are translated as the /v1 routes translate them."""

from functools import partial

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.columns import FIELDS
from foldin.files.layouts.layout import Layout, Shop
from foldin.files.read.table import Cells, Chunk, DerivedTable, Table, as_list
from foldin.schemas.records import INTERACTION_FIELDS
from foldin.schemas.segment import Message, translate
from foldin.store import transaction
from foldin.store.facts import tracking
from foldin.store.facts.orders import IS_REST


def _resolve(shop: Shop, messages: list[Message]) -> None:
    """Complete the messages from what is stored, and from the orders that this import has read."""
    refunded = {message.refunded_order for message in messages}
    # These are complete already, so only their lines are passed on.
    earlier = [Message(interactions=shop.orders[id]) for id in refunded if id in shop.orders]
    with transaction(shop.engine) as conn:
        tracking.resolve(conn, [*earlier, *messages], imported=True)
    for message in messages:
        for row in message.interactions:
            if order_id := row.get("order_id"):
                shop.orders.setdefault(order_id, []).append(row)
            if row.get(IS_REST) and row["id"]:
                shop.rest_ids.append(row["id"])


def _interactions(shop: Shop, chunk: Chunk) -> Chunk:
    rows = zip(*map(as_list, chunk.cells.values()), strict=True)
    objects = chunk.objects or [dict(zip(chunk.cells, row, strict=True)) for row in rows]
    messages, bad = {}, list(chunk.unreadable)
    for line, sent in zip(chunk.lines, objects, strict=True):
        try:
            message = translate(sent, shop.weights)
        except InvalidInput as error:
            message = Message(faults=[str(error)])
        if message.faults:
            bad.append((line, message.faults[0]))
        else:
            messages[line] = message
    _resolve(shop, list(messages.values()))
    found = [(line, row) for line, message in messages.items() for row in message.interactions]
    cells: dict[str, Cells] = {name: [row.get(name) for _, row in found] for name in INTERACTION_FIELDS}
    return Chunk(
        pl.Series([line for line, _ in found], dtype=pl.Int64),
        cells,
        bad,
        chunk.bytes_read,
        dropped=sum(not message.interactions for message in messages.values()),
        merges=[message.merge for message in messages.values() if message.merge],
    )


def _translated(source: Table, shop: Shop) -> Table:
    if "item_id" in shop.options.map:  # The caller reads the messages in their own way.
        return source
    table = DerivedTable(source, partial(_interactions, shop), typed=True)
    table.add_names(INTERACTION_FIELDS)
    return table


MESSAGES = Layout(
    "Segment's messages",
    "interactions",
    needs=(
        "type|event",
        "userid|anonymousid",
        "properties|traits|previousid|context",
        "messageid|anonymousid",
    ),
    lacks=("itemid|productid|sku",),
    fields={**FIELDS["interactions"], "type": ["event", "type"], "id": ["messageid", "id"]},
    reshape=_translated,
    first_id_wins=True,
)
