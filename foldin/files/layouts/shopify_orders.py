"""Shopify's export of orders, which has a row for each line of an order."""

from itertools import chain

import polars as pl

from foldin.files.columns import fitting
from foldin.files.layouts.layout import Layout, Shop
from foldin.files.layouts.shopify import NO_OPTIONS, OPTION_VALUE, SKU, is_fee, without_apostrophes
from foldin.files.layouts.whole_table import WholeTable
from foldin.files.read.table import Table
from foldin.files.report import quoted
from foldin.store import transaction
from foldin.store.facts import items, transfer

NAMES_NOTED = 3


def _ids_by_line(shop: Shop) -> dict[str, str]:
    """Return the stored items whose id is not a SKU, by the SKU and the name that an order's line has.

    That name is the title and the option values, as in `Tee - S / Red`.
    """
    ids = {}
    with transaction(shop.engine) as conn:
        for item in chain.from_iterable(items.read_items(conn)):
            cells = item.get("attributes", {})
            sku = "".join(str(cells[name]) for name in fitting(list(cells), SKU)[:1])
            values = [str(cells[name]) for name in sorted(fitting(list(cells), OPTION_VALUE))]
            variant = " / ".join(value for value in values if value != NO_OPTIONS)
            for title in fitting(list(cells), "title") if sku != item["id"] else ():
                ids[f"{sku}\0{cells[title]}" + f" - {variant}" * bool(variant)] = item["id"]
    return ids


def _order_lines(source: Table, shop: Shop) -> WholeTable:
    table = WholeTable(source)
    without_apostrophes(table, "lineitemsku")
    sku, name = table.column("lineitemsku"), table.column("lineitemname")
    line = pl.concat_str(sku.fill_null(""), name, separator="\0")
    stored = line.replace_strict(_ids_by_line(shop), default=None, return_dtype=pl.String)
    table.put("item id", pl.coalesce(stored, sku, name))
    return table


def _commonest(cells: pl.Series) -> str:
    counts = cells.alias("cell").value_counts().sort("count", "cell", descending=[True, False])
    listed = ", ".join(f"{quoted(cell)} ({count:,})" for cell, count in counts.head(NAMES_NOTED).iter_rows())
    return listed + f" and {len(counts) - NAMES_NOTED:,} more" * (len(counts) > NAMES_NOTED)


def _drop_fees(table: WholeTable) -> None:
    fee = is_fee(table, "lineitemname")
    if len(names := table.rows.filter(fee).select(table.column("lineitemname")).drop_nulls().to_series()):
        table.notes.append(f"lines that are fees were left out: {_commonest(names)}")
        table.rows, table.dropped = table.rows.filter(~fee), len(names)


def _note_unknown_products(table: WholeTable, shop: Shop) -> None:
    ids = table.rows["item id"].drop_nulls()
    ids = ids.filter(~ids.is_in(list(shop.options.skip_item)))
    with transaction(shop.engine) as conn:
        unknown = transfer.unknown_items(conn, ids.unique().to_list())
        has_products = items.ever_listed(conn)
    if has_products and unknown:
        lines = _commonest(ids.filter(ids.is_in(unknown)))
        table.notes.append(f"some lines are of no stored product, which is therefore in no list: {lines}")
    elif not has_products and table.rows.select(table.column("lineitemsku").is_null().any()).item():
        table.notes.append("lines with no SKU take their name as their id; import the products first")


def _merge_spellings(table: WholeTable, shop: Shop) -> None:
    """Let an e-mail address in lower case, or in another spelling, stand for the first spelling of it."""
    emails = table.rows.select(email=table.column("email")).drop_nulls().unique(maintain_order=True)
    lower = pl.col("email").str.to_lowercase()
    spellings = emails.with_columns(lower=lower, first=pl.col("email").first().over(lower))
    spellings = spellings.filter(pl.col("email") != pl.col("lower"))
    # The first spelling may have been in an earlier export. Then the lower-case one leads to it.
    with transaction(shop.engine) as conn:
        owners = {**shop.merges, **transfer.owners(conn, spellings["lower"].to_list())}
    spellings = spellings.with_columns(
        first=pl.col("lower").replace_strict(owners, default=pl.col("first"), return_dtype=pl.String)
    )
    for spelling in "email", "lower":
        table.merges += spellings.filter(pl.col(spelling) != pl.col("first")).select(spelling, "first").rows()


def _purchases(source: Table, shop: Shop) -> Table:
    """Each line is a purchase. In an order that was cancelled or wholly refunded, a return follows it."""
    table = _order_lines(source, shop)
    of_the_order = "email|customerid|createdat|paidat|cancelledat|financialstatus"
    table.fill_blanks(table.find(of_the_order), table.column("name"))
    _drop_fees(table)
    _note_unknown_products(table, shop)
    if not table.find("customerid") and "user_id" not in shop.options.map:
        _merge_spellings(table, shop)
    table.put("event", pl.lit(shop.options.type or "purchase"))
    status, cancelled_at = table.column("financialstatus").str.to_lowercase(), table.column("cancelledat")
    undone = cancelled_at.is_not_null() | status.is_in(["refunded", "voided", "expired"])
    returns = table.rows.filter(undone).with_columns(
        ("-" + table.column("lineitemquantity")).alias(table.find("lineitemquantity")[0]),
        *(pl.coalesce(cancelled_at, name).alias(name) for name in table.find("createdat")),
        event=pl.when(cancelled_at.is_null() & (status == "refunded"))
        .then(pl.lit("refund"))
        .otherwise(pl.lit("cancel")),
    )
    if len(returns):
        table.notes.append(
            f"each line of a cancelled or refunded order adds a row, its return: {len(returns):,}"
        )
    partly = table.rows.filter((status == "partially_refunded") & cancelled_at.is_null())
    if len(orders := partly.select(table.column("name")).to_series().unique(maintain_order=True)):
        table.notes.append(
            f"partly refunded orders count as bought in full, since the file does not say which lines came "
            f"back: {len(orders):,}, such as {quoted(orders[0])}"
        )
    # An order may be refunded in one export and cancelled in a later one. Its id makes the return count once.
    order, item = table.column("name"), pl.col("item id")
    return_id = pl.concat_str(
        order, item, pl.int_range(pl.len()).over(order, item), pl.lit("return"), separator="/"
    )
    table.rows = pl.concat([table.rows, returns.with_columns(return_id.alias("return id"))], how="diagonal")
    table.add_names(["return id"])
    return table


def _ordered_products(source: Table, shop: Shop) -> Table:
    table = _order_lines(source, shop)
    _drop_fees(table)
    return table


LINE_COLUMNS = "lineitemsku|lineitemname"
ORDER_COLUMNS = ("name", "lineitemquantity", LINE_COLUMNS)
ORDERS = Layout(
    "Shopify's orders",
    "interactions",
    needs=ORDER_COLUMNS,
    fields={
        "user_id": ["customerid", "email"],
        "item_id": ["itemid"],
        "type": ["event"],
        "timestamp": ["createdat"],
        "quantity": ["lineitemquantity"],
        "price": ["lineitemprice"],
        "order_id": ["name"],
        "id": ["returnid"],
    },
    origins={"item id": LINE_COLUMNS, "event": "financialstatus|cancelledat", "return id": ""},
    first_id_wins=True,
    reshape=_purchases,
)
ORDERED_PRODUCTS = Layout(
    "the products in Shopify's orders",
    "items",
    needs=ORDER_COLUMNS,
    fields={"id": ["itemid"]},
    flags={
        "lineitemname": "text attributes strings",
        "lineitemprice": "features",
        "vendor": "features strings",
        ".*": "ignore",
    },
    origins={"item id": LINE_COLUMNS},
    reshape=_ordered_products,
)
