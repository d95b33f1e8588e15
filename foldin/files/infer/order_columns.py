"""Which columns describe the buyer or the order, when items are imported from order lines.

Such columns must not reach an item, where they would be served to everyone and outlive the buyer's erasure.
So a column is kept only if its name or its values show that it describes the item.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from foldin.files.columns import FIELDS, fitting

INTERACTIONS = FIELDS["interactions"]
PARTY = "(?:(?:bill|ship)(?:ing|ping|to)?|soldto|delivery|buyer|customer|recipient)"
BUYERS_DETAILS = (
    f"{PARTY}(?:first|last|full)?(?:name|email|street|address[0-9]?|phone|city|zip|postcode)"
    "|(?:customer|buyer)(?:id|no|number)"
)
CONTACT = (
    ".*(?:email|address|street|postcode|postalcode|firstname|lastname|surname).*"
    "|(?:tele|mobile)?phone(?:number|no)?|mobile|zip(?:code)?|ip"
)
NEVER_THE_ITEMS = f"(?:{PARTY}|user|client|order|invoice|payment).*|notes?|comments?|{CONTACT}"
EMAIL = r"^[^@\s/]+@[^@\s/0-9][^@\s/]*\.[^@\s/0-9]+$"  # but not logo@2x.png
ORDER_DATE = (
    "(?:order|invoice|purchase|transaction|sale)(?:date|time|timestamp)|(?:ordered|purchased|paid)(?:at|on)?"
)
THE_ITEMS = (
    "(?:lineitem|product|item|article|variant)(?:name|type|tags|url|image)?"
    "|(?:lineitem|product|item|article|variant|unit)?"
    "(?:title|description|price|brand|vendor|manufacturer|(?:sub)?categor(?:y|ies)[0-9]?|department|genres?"
    "|colou?r|size|material|author|artist|sku|gtin|ean|isbn|barcode|groupid)"
)
ENOUGH_REPEATS = 10


def _mostly(cells: pl.Series, pattern: str) -> bool:
    return 2 * cells.str.contains(pattern).sum() > cells.count()


def _agreement(cells: pl.Series, groups: pl.Series, within: pl.Series) -> tuple[float, int]:
    """Return how often a further row of a group has the group's commonest value, and how many there are.

    Rows of a group that are also equal in `within` count once, since their agreement shows nothing.
    """
    rows = pl.DataFrame({"cell": cells, "group": groups, "within": within}).drop_nulls(["cell", "group"])
    counts = rows.unique().group_by("group", "cell").len().group_by("group")
    totals = counts.agg(agreeing=pl.col("len").max() - 1, repeats=pl.col("len").sum() - 1)
    agreeing, repeats = int(totals["agreeing"].sum()), int(totals["repeats"].sum())
    return agreeing / max(repeats, 1), repeats


def _describes_the_item(name: str, cells: pl.Series, ids: pl.Series, owners: Sequence[pl.Series]) -> bool:
    by_item, item_repeats = _agreement(cells, ids, owners[0])
    by_owner, owner_repeats = max(_agreement(cells, owner, ids) for owner in owners)
    if fitting([name], THE_ITEMS):
        return not (owner_repeats >= ENOUGH_REPEATS and by_owner > 0.99 and item_repeats and by_item < 0.5)
    if cells.drop_nulls().n_unique() < 2 or by_item < 0.9:
        return False
    return by_item > by_owner if owner_repeats else by_item == 1 and item_repeats >= ENOUGH_REPEATS


def order_columns(sample: Mapping[str, pl.Series], ids: pl.Series) -> set[str]:
    """Return the columns of `sample` that are not the item's.

    If the rows do not seem to be orders, these are only the contact details beside an e-mail address.
    """
    names = list(sample)
    users, orders = (
        fitting(names, *INTERACTIONS["user_id"]),
        fitting(names, *INTERACTIONS["order_id"], "orderref.*"),
    )
    details = fitting(names, BUYERS_DETAILS)
    emails = [name for name, cells in sample.items() if _mostly(cells, EMAIL)]
    # A catalogue of cases may name the phone that each fits, so a telephone's column must hold numbers.
    phones = fitting(names, ".*phone|mobile")
    contacts = [
        name
        for name in fitting(names, CONTACT)
        if name not in phones or _mostly(sample[name], r"^[\W\d]{6,}$")
    ]
    owners = [sample[name] for name in (*users, *emails, *details[:1], *contacts[:1], *orders)]
    # One sign is not enough: a catalogue may have a user who sells each item, or a quantity in stock.
    repeats = any(
        column.drop_nulls().is_duplicated().any() for column in [ids, *(sample[name] for name in orders)]
    )
    signs = [
        users,
        orders,
        emails or contacts,
        repeats,
        fitting(names, *INTERACTIONS["quantity"], ORDER_DATE),
    ]
    if not (details or (owners and sum(map(bool, signs)) >= 2)):
        return {*emails, *fitting(names, CONTACT)} if emails else set()
    fields = [patterns for field, patterns in INTERACTIONS.items() if field not in ("item_id", "price")]
    theirs = {
        name for patterns in [*fields, [NEVER_THE_ITEMS]] for name in fitting(names, "|".join(patterns))
    }
    return {
        name
        for name in names
        if name in theirs or name in emails or not _describes_the_item(name, sample[name], ids, owners)
    }
