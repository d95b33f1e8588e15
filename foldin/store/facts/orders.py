"""The lines of orders: which of a file's were already posted, and what is left of an order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Connection

from foldin.schemas.records import Record
from foldin.schemas.segment import VISITOR_PREFIX
from foldin.schemas.weights import USUAL_WEIGHTS, Action, action_of, type_name
from foldin.store.facts import users

# This marks a line that was worked out from what an order had left. Posted returns were already taken off.
IS_REST = "is_rest"


def _meaning(line: Record) -> tuple[Action, float]:
    """What a line does, and to how many units. A rating that only names an order is no purchase."""
    units = 1.0 if line.get("quantity") is None else line["quantity"]
    return action_of(line.get("type"), ordered=line.get("rating") is None, negative=units < 0), abs(units)


def _subject(line: Record) -> tuple[Any, ...]:
    """What two forms of one line agree on. A shop's own type may mean anything, so it must be equal."""
    type = type_name(line.get("type") or "")
    return line["order_id"], line["item_id"], _meaning(line)[0], "" if type in USUAL_WEIGHTS else type


def _may_be_one_person(conn: Connection, one_id: str | None, other_id: str | None) -> bool:
    """Some shops number each customer's orders from 1, so an order's id is not enough."""
    if one_id is None or other_id is None or one_id == other_id:
        return True
    owners = {users.owner(conn, id) for id in (one_id, other_id)}
    return len({id for id in owners if not id.startswith(VISITOR_PREFIX)}) < 2


def were_posted(conn: Connection, lines: Iterable[Record], posted: Iterable[Record]) -> Iterator[bool]:
    """Yield whether each of a file's lines is one of the `posted` lines in another form.

    A purchase is, if its order's item was posted. Returns are counted by units, since there may be several.
    """
    unmatched: defaultdict[Any, defaultdict[str | None, float]] = defaultdict(lambda: defaultdict(float))
    for line in posted:
        unmatched[_subject(line)][line["user_id"]] += _meaning(line)[1]

    def match(line: Record) -> bool:
        (action, units), senders = _meaning(line), unmatched[_subject(line)]
        for sender, left in senders.items():
            matches = action is Action.PURCHASE or (action is Action.RETURN and units <= left)
            if matches and _may_be_one_person(conn, sender, line.get("user_id")):
                senders[sender] -= units
                return True
        return False

    return (line.get("rating") is None and not line.get(IS_REST) and match(line) for line in lines)


def what_is_left(lines: Iterable[Record]) -> dict[str, Record]:
    """By item, the buyer, the price and the units of one order that have not been returned."""
    bought: dict[str, Record] = {}
    returned: defaultdict[str, float] = defaultdict(float)
    for line in lines:
        action, units = _meaning(line)
        if action is Action.PURCHASE:
            first = {"user_id": line.get("user_id"), "price": line.get("price"), "quantity": 0.0}
            bought.setdefault(line["item_id"], first)["quantity"] += units
        elif action is Action.RETURN:
            returned[line["item_id"]] += units
    return {id: line | {"quantity": line["quantity"] - returned[id]} for id, line in bought.items()}
