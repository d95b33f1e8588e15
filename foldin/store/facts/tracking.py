"""What only the database knows of Segment's messages: an item's id, a visitor's user and an order's lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import orjson
from sqlalchemy import Connection

from foldin import limits
from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.data.changes import ORDERS
from foldin.errors import Conflict, NotFound
from foldin.schemas.records import Record
from foldin.schemas.segment import Message
from foldin.schemas.weights import Weights
from foldin.store.database import array_text, run
from foldin.store.facts import orders, users
from foldin.store.facts.interactions import record_interactions

LINE_FIELDS = ("user_id", "item_id", "type", "quantity", "price", "id", "order_id", "rating", "import_number")


def _present(conn: Connection, table: str, ids: Iterable[str], condition: str = "true") -> set[str]:
    # LIMIT keeps this to one index probe an id, whatever the planner believes of the table.
    query = f"""SELECT sent FROM json_array_elements_text(%(ids)s::json) sent,
                LATERAL (SELECT FROM foldin.{table} WHERE id = sent AND {condition} LIMIT 1) stored"""
    return {id for (id,) in run(conn, query, ids=orjson.dumps(list(ids)).decode())}


def merged_ids(conn: Connection, ids: set[str]) -> set[str]:
    """Those of `ids` that are on either side of a merge."""
    if not ids:
        return set()
    listed = list(ids)
    query = """SELECT place FROM unnest(%(keys)s::bigint[]) WITH ORDINALITY sent (wanted, place),
               LATERAL (SELECT FROM foldin.aliases WHERE key = wanted OR into_key = wanted LIMIT 1) stored"""
    return {listed[place - 1] for (place,) in run(conn, query, keys=array_text(USERS.keys(listed)))}


def _choose_item_ids(conn: Connection, messages: Sequence[Message]) -> None:
    """A catalogue of variants has the `sku` as its id, and a catalogue of products has the `product_id`."""
    if skus := {sku for message in messages for sku in message.skus.values()}:
        listed = _present(conn, "items", skus, "listed")
        for message in messages:
            for at, sku in message.skus.items():
                if sku in listed:
                    message.interactions[at]["item_id"] = sku
            message.skus = {}


def _is_known(conn: Connection, user_id: str, senders: set[str | None]) -> bool:
    try:
        return user_id in senders or bool(users.get_user(conn, user_id))
    except NotFound:
        return False


def _choose_previous_ids(conn: Connection, messages: Sequence[Message]) -> None:
    """An alias's `previousId` is a visitor's, unless only a user is known by it."""
    senders = {message.user_id or message.visitor_id for message in messages if message.interactions}
    for message in messages:
        if message.merge and (previous := message.previous_id):
            visitor, user = message.merge
            if not _is_known(conn, visitor, senders) and _is_known(conn, previous, senders):
                message.merge = previous, user


def _order_lines(
    conn: Connection, message: Message, order_id: str, unstored: list[Record], imported: bool
) -> list[Record]:
    """The sender's own lines of this order. If they have none and are trusted, anyone's."""
    senders = filter(None, (message.user_id, message.visitor_id))
    keys = {key for sender in senders for key in users.keys_of(conn, sender)}
    # The index on `order_id` leaves out imported rows, so those are found by their user or as a guest's.
    rows = run(
        conn,
        f"""SELECT {", ".join(LINE_FIELDS)} FROM (
                SELECT * FROM foldin.interactions
                WHERE order_id = %(order)s AND (import_number IS NULL OR user_key = ANY(%(keys)s::bigint[]))
                LIMIT %(most)s
            ) lines ORDER BY happened_at""",
        order=order_id,
        keys=[*keys, ORDERS.key(order_id)],
        most=limits.BATCH_RECORDS,
    )
    lines = [dict(zip(LINE_FIELDS, row, strict=True)) for row in rows]
    ids, sent_ids, new = {line["id"] for line in lines}, {line.get("id") for line in unstored} - {None}, []
    for line in unstored:
        if line.get("id") is None or line["id"] not in ids:
            ids.add(line.get("id"))
            new.append(line)
    # An import will skip the lines that were posted in another form. The API will store them all.
    posted = [line for line in lines if imported and not line["import_number"] and line["id"] not in sent_ids]
    lines += [line for line, was in zip(new, orders.were_posted(conn, new, posted), strict=True) if not was]
    own = [line for line in lines if line.get("user_id") and USERS.key(line["user_id"]) in keys]
    return own or (lines if message.trusted else [])


def _within_order(message: Message, kept: dict[str, Record], stored_ids: set[str]) -> Iterator[Record]:
    """A listed refund's lines, cut to what the order has left: a shop may both cancel and refund it."""
    for interaction in message.interactions:
        line, units = kept.get(interaction["item_id"]), abs(interaction.get("quantity", 1))
        if interaction.get("id") in stored_ids:
            yield interaction  # It will be counted as a duplicate.
        elif line is None:
            message.faults.append(f'item "{interaction["item_id"]}" is not in the refunded order')
        elif (left := line["quantity"]) > 0:
            line["quantity"] -= units
            capped = {"quantity": left} if units > left else {}
            yield {"price": line["price"], **interaction, "user_id": line["user_id"], **capped}


def _complete_refund(message: Message, lines: list[Record]) -> None:
    """A refund belongs to whoever placed the order, and has the order's prices unless it gives its own."""
    kept = orders.what_is_left(lines)
    if kept and not message.whole_refund:
        stored_ids = {line["id"] for line in lines if line.get("id")}
        message.interactions = list(_within_order(message, kept, stored_ids))
    if refund := message.whole_refund:
        message.interactions = [
            refund | line | {"item_id": item_id, "id": refund.get("id") and f"{refund['id']}/{at}"}
            for at, (item_id, line) in enumerate(sorted(kept.items()))
            if line["quantity"] > 0
        ]
        if not kept:
            message.faults.append(
                f'order_id: the refund lists no products, and order "{refund["order_id"]}" is unknown'
            )


def _complete_refunds(conn: Connection, messages: Sequence[Message], imported: bool) -> None:
    refunded = {message.refunded_order for message in messages} - {None}
    if not refunded:
        return
    unstored: defaultdict[str, list[Record]] = defaultdict(list)
    # Refunds go last, because a sender's queue may have put one before its order.
    for message in sorted(messages, key=lambda message: message.refunded_order is not None):
        if order_id := message.refunded_order:
            _complete_refund(message, _order_lines(conn, message, order_id, unstored[order_id], imported))
        for interaction in message.interactions:
            if imported and message.whole_refund:
                interaction[orders.IS_REST] = True
            if interaction.get("order_id") in refunded:
                unstored[interaction["order_id"]].append(interaction)


def resolve(conn: Connection, messages: Sequence[Message], *, imported: bool = False) -> None:
    """Completes each message's `interactions` and `merge` in place. It writes nothing."""
    _choose_item_ids(conn, messages)
    _choose_previous_ids(conn, messages)
    _complete_refunds(conn, messages, imported)


def new_merges(conn: Connection, messages: Sequence[Message]) -> dict[str, str]:
    """Each visitor who is not merged yet, or only by an import, with their user.

    On a shared device the first user keeps the visitor.
    """
    merges: dict[str, str] = {}
    query = "SELECT into_id, import_number FROM foldin.aliases WHERE key = %(key)s"
    for message in messages:
        if message.merge:
            visitor, user = message.merge
            owner, import_number = run(conn, query, key=USERS.key(visitor)).fetchone() or (visitor, None)
            owner = merges.get(visitor, owner)
            if owner == visitor or (owner == user and import_number is not None):
                merges[visitor] = user
            elif owner != user and owner != users.owner(conn, user):
                message.merge = None
                message.faults.append(
                    "anonymousId: belongs to another user; give a visitor a new id on logging out"
                )
    return merges


def record_once(conn: Connection, records: Sequence[Record], weights: Weights) -> Array:
    """Like `record_interactions`, but as in Segment, a known id is a duplicate whatever its content."""
    try:
        return record_interactions(conn, records, weights)
    except Conflict:
        known = _present(conn, "interactions", filter(None, (record.get("id") for record in records)))
    new = np.zeros(len(records), bool)
    for at, record in enumerate(records):
        new[at] = record.get("id") not in known
        known.update(filter(None, [record.get("id")]))
    new[new] = record_interactions(conn, [records[at] for at in np.flatnonzero(new).tolist()], weights)
    return new
