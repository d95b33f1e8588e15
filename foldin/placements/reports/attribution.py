"""Crediting purchases to clicks and to variants, less what was returned."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from foldin.schemas.weights import Action, action_of
from foldin.store.placements.outcomes import Event

WINDOW_SECONDS = 7 * 86_400
ZERO = Decimal(0)

_action_of = lru_cache(1_024)(action_of)


def _exact(number: float) -> Decimal:
    """The decimal that was sent, so that sums of money are exact."""
    return Decimal(repr(number))


def _units(event: Event) -> Decimal:
    return Decimal(1) if event.quantity is None else _exact(abs(event.quantity))


@dataclass(slots=True)
class Purchase:
    event: Event
    click: Event | None  # the latest one on the item in the seven days before
    units: Decimal  # that are not returned
    revenue: Decimal

    def take_back(self, units: Decimal, price: float | None) -> Decimal:
        """Returns how many of these units were this purchase's. A refund with no price is at the one paid."""
        taken = min(units, self.units)
        refund = taken * _exact(abs(price) if price is not None else self.event.price or 0.0)
        self.units -= taken
        self.revenue -= min(refund, max(self.revenue, ZERO)) if price is not None else refund
        return taken


def _take_back(purchases: list[Purchase], returned: Event) -> None:
    """A return takes from the latest of these purchases first. Those that it empties leave the list."""
    units = _units(returned)
    while units and purchases:
        units -= purchases[-1].take_back(units, returned.price)
        if not purchases[-1].units:
            purchases.pop()


def purchases_of(events: Iterable[Event]) -> list[Purchase]:
    """What is left of one person's purchases of one item. The events are in order of time."""
    click: Event | None = None
    purchases: list[Purchase] = []
    returns: list[Event] = []
    by_order: dict[str | None, list[Purchase]] = defaultdict(list)
    for event in events:
        if event.clicked_day is not None:
            click = event
            continue
        ordered = event.quantity is not None or event.order_id is not None
        action = _action_of(event.type, ordered=ordered, negative=(event.quantity or 0) < 0)
        if action is Action.PURCHASE:
            credited = click if click and event.time - click.time <= WINDOW_SECONDS else None
            units = _units(event)
            purchases.append(Purchase(event, credited, units, units * _exact(event.price or 0.0)))
            by_order[event.order_id].append(purchases[-1])
        elif action is Action.RETURN:
            returns.append(event)

    # A return that names its order finds it, whatever their times. Any other takes from earlier purchases.
    unmatched = []
    for returned in returns:
        if returned.order_id is not None and returned.order_id in by_order:
            _take_back(by_order[returned.order_id], returned)
        else:
            unmatched.append(returned)
    earlier: list[Purchase] = []
    later = purchases[::-1]
    for returned in unmatched:
        while later and later[-1].event.time <= returned.time:
            earlier.append(later.pop())
        _take_back(earlier, returned)
    return purchases


@dataclass(slots=True)
class Sales:
    orders: int = 0
    revenue: Decimal = ZERO

    def add(self, purchase: Purchase) -> None:
        self.orders += purchase.units > 0
        self.revenue += purchase.revenue


@dataclass(slots=True)
class UserSales:
    """Sums over a variant's users of all that each bought, and of the squares."""

    orders: int = 0
    orders_squared: int = 0
    revenue: Decimal = ZERO
    revenue_squared: float = 0

    def add(self, user: Sales) -> None:
        revenue = max(user.revenue, ZERO)
        self.orders += user.orders
        self.orders_squared += user.orders**2
        self.revenue += revenue
        self.revenue_squared += float(revenue) ** 2


@dataclass
class Attribution:
    # By the day and the variant of the answer.
    clicked: dict[tuple[str, str], Sales] = field(default_factory=lambda: defaultdict(Sales))
    users: dict[str, UserSales] = field(default_factory=lambda: defaultdict(UserSales))  # by variant


def attribute(events: Iterable[Event]) -> Attribution:
    """The events are in order of person, item and time."""
    found = Attribution()
    for _, theirs in groupby(events, attrgetter("person")):
        variant, bought = None, Sales()
        for _, of_item in groupby(theirs, attrgetter("item_id")):
            for purchase in purchases_of(of_item):
                if (click := purchase.click) and click.clicked_day and click.variant:
                    found.clicked[click.clicked_day, click.variant].add(purchase)
                if purchase.event.variant:
                    variant = purchase.event.variant
                    bought.add(purchase)
        if variant:
            found.users[variant].add(bought)
    return found
