"""The words in which shops say whether an item can be sold."""

import re
from collections.abc import Collection, Mapping

from foldin.files.columns import fitting, name_key

YES = (
    "true t yes y instock preorder presale backorder onbackorder limitedavailability onlineonly buildtoorder "
)
YES += "available active published publish enabled live visible catalog search"
NO = "false f no n outofstock soldout discontinued unavailable notavailable inactive draft archived "
NO += "unpublished unlisted private disabled hidden trash"
WORDS = dict.fromkeys(YES.split(), True) | dict.fromkeys(NO.split(), False)
# A column about stock may also hold phrases such as "ships in 3 days".
ABOUT_STOCK = "availability|(?:is)?instock|stockstatus|isavailable|availableforsale"
ABOUT_PUBLISHING = "(?:is)?(?:published|active|enabled)|publishedononlinestore|visibilityincatalog"
STATUS = "(?:product|item)?status"
# In Shopify, a variant is sold out if its stock is tracked, is used up, and may not be oversold.
TRACKER = "(?:variant)?inventorytracker"
STOCK = "(?:variant)?inventory(?:qty|quantity)"
POLICY = "variantinventorypolicy|continuesellingwhenoutofstock"
NO_OVERSELLING = ["deny", "false"]
FOR_SALE = "for sale"  # the column in which a layout sums up a row's availability


def availability(cell: str) -> bool | None:
    """Return None for a cell that does not say. A number is read as the units in stock."""
    # A spreadsheet may write a negative number as (1) or 1-.
    if number := re.fullmatch(r"([-\u2212(]?)([0-9]+)(?:[.,]([0-9]+))?([-)]?)", cell):
        return not (number[1] or number[4]) and bool((number[2] + (number[3] or "")).strip("0"))
    return WORDS.get(name_key(cell.rpartition("schema.org/")[2]))


def parse_boolean(cell: str) -> bool:
    if (value := availability(cell)) is None:
        raise ValueError("is not true, false, yes, no, a number, or a word such as in_stock or draft")
    return value


def tells_availability(name: str, cells: Collection[str]) -> bool:
    """Whether a column with this name and these distinct cells says which items can be sold."""
    key = name_key(name)
    if re.fullmatch(ABOUT_STOCK, key):
        return any(availability(cell) is not None for cell in cells)
    if re.fullmatch(ABOUT_PUBLISHING, key):
        cells = [cell for cell in cells if not re.fullmatch(r"\W?[01](?:\.0)?\W?", cell)] or ["true"] * bool(
            cells
        )
    elif not re.fullmatch(STATUS, key):
        return False
    return bool(cells) and all(name_key(cell) in WORDS for cell in cells)


def fields_against_sale(fields: Mapping[str, object]) -> set[str]:
    """Return the names of those of an item's features and attributes that say it cannot be sold."""
    cells = {name: str(value) for name, value in fields.items()}
    names = fitting(list(cells), f"{ABOUT_STOCK}|{ABOUT_PUBLISHING}|{STATUS}")
    against = {
        name
        for name in names
        if availability(cells[name]) is False and tells_availability(name, [cells[name]])
    }
    tracker, stock, policy = (fitting(list(cells), pattern) for pattern in (TRACKER, STOCK, POLICY))
    used_up = stock and availability(cells[stock[0]]) is False
    if tracker and used_up and policy and cells[policy[0]].lower() in NO_OVERSELLING:
        against |= {*tracker, *stock, *policy}
    return against
