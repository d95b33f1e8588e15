"""The exports of particular programs, each recognised by its column names. To add one, list it here."""

from collections.abc import Sequence

from foldin.files.columns import fitting
from foldin.files.layouts import ga4, merchant, own, segment, shopify, shopify_orders, woocommerce
from foldin.files.layouts.layout import WHOLE_ORDER, Layout, Shop
from foldin.files.options import Kind

__all__ = ["WHOLE_ORDER", "Layout", "Shop", "find_layout"]

LAYOUTS = [
    own.ITEMS,
    own.USERS,
    own.INTERACTIONS,
    shopify.PRODUCTS,
    shopify_orders.ORDERS,
    shopify_orders.ORDERED_PRODUCTS,
    woocommerce.PRODUCTS,
    merchant.FEED,
    ga4.EVENTS,
    segment.MESSAGES,
]


def find_layout(kind: Kind, names: Sequence[str]) -> Layout:
    """Return a layout with no name and no rules if the file is none of the known exports."""
    for layout in LAYOUTS:
        fits = layout.kind == kind and all(fitting(names, pattern) for pattern in layout.needs)
        if fits and not fitting(names, *layout.lacks):
            return layout
    return Layout("", kind, ())
