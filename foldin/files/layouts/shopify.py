"""Shopify's exports of products and of orders. Products have an older and a newer set of headers."""

import polars as pl

from foldin.files.columns import fitting, matching
from foldin.files.layouts.layout import Layout, Shop
from foldin.files.layouts.whole_table import WholeTable
from foldin.files.read.table import Table
from foldin.store import items, transaction

HANDLE = "(?:url)?handle"
SKU = "(?:variant)?sku"
PRICE = "(?:variant)?price"
IMAGE = "imagesrc|productimageurl"
OPTION_VALUE = "option[1-3]value"
PUBLISHED = "status|published(?:ononlinestore)?"
STOCK = "(?:variant)?inventory(?:qty|quantity)"
# These cells belong to one variant. The others are the product's, and are filled only in its first row.
VARIANT_COLUMNS = (
    f"variant.*|{OPTION_VALUE}|sku|barcodes?|price.*|compareatprice.*|costperitem|chargetax|taxcode|unitprice.*"
    "|inventory.*|continueselling.*|weight.*|requiresshipping|fulfillmentservice|.*mpn|.*variantmetafields.*"
)
NO_OPTIONS = "Default Title"  # the option value of a product that has no variants


def _without_apostrophes(table: WholeTable, pattern: str) -> None:
    """Shopify puts an apostrophe before a code of digits, so that spreadsheets keep it as text."""
    for name in table.find(pattern):
        table.put(name, pl.col(name).str.replace("^'([0-9])", "$1"))


def _keep_variant_rows(table: WholeTable, handle: pl.Expr) -> None:
    """Further rows only add a picture. Each variant gets its product's first picture, and a list of all."""
    if table.find(IMAGE):
        images = table.column(IMAGE).drop_nulls()
        if table.rows.select((images.len().over(handle) > 1).any()).item():
            listed = images.str.replace_all(",", "%2C", literal=True).str.join(",").over(handle)
            table.put("Images", listed.replace("", None))
        table.put(table.find(IMAGE)[0], images.first().over(handle))
    own_cells = [pl.col(name).is_not_null() for name in table.find(f"{SKU}|{PRICE}|{OPTION_VALUE}")]
    is_variant = pl.any_horizontal(handle.is_null(), *own_cells)
    table.fill_blanks([name for name in table.names if not fitting([name], VARIANT_COLUMNS)], handle)
    table.rows = table.rows.filter(is_variant | (~is_variant.any().over(handle) & handle.is_first_distinct()))


def _for_sale(table: WholeTable) -> pl.Expr:
    """A variant is sold out if its stock is tracked, is used up, and may not be oversold."""
    tracked = table.column("(?:variant)?inventorytracker").is_not_null()
    policy = table.column("variantinventorypolicy|continuesellingwhenoutofstock").str.to_lowercase()
    used_up = table.column(STOCK).cast(pl.Float64, strict=False) <= 0
    sold_out = tracked & used_up & policy.is_in(["deny", "false"])
    return table.allows_sale(PUBLISHED) & ~sold_out.fill_null(False)


def _variants(source: Table, shop: Shop) -> Table:
    table = WholeTable(source)
    handle = table.column(HANDLE)
    by_product = bool(matching(table.find(HANDLE), shop.options.map.get("id", "")))
    _without_apostrophes(table, f"{SKU}|(?:variant)?barcodes?")
    _keep_variant_rows(table, handle)
    values = [table.column(f"option{k}value").replace(NO_OPTIONS, None) for k in (1, 2, 3)]
    made_up = pl.when(handle.is_not_null()).then(
        pl.concat_str(handle, *values, separator=":", ignore_nulls=True)
    )
    table.put("item id", pl.coalesce(table.column(SKU), made_up))
    table.put("item group", handle)
    if table.find(PUBLISHED, "variantinventorypolicy|continuesellingwhenoutofstock"):
        table.put("for sale", _for_sale(table))
        if by_product:
            table.put("for sale", (pl.col("for sale") == "true").any().over(handle))
    options: list[dict[str, object]] = [{} for _ in range(len(table.rows))]
    for k, value in enumerate(values, 1):
        if table.find(f"option{k}name") and table.find(f"option{k}value"):
            if by_product:
                value = value.drop_nulls().unique(maintain_order=True).over(handle, mapping_strategy="join")
            cells = table.rows.select(name=table.column(f"option{k}name"), value=value)
            for row, (name, cell) in zip(options, cells.iter_rows(), strict=True):
                row.update({name: cell} if name and cell else {})
    if any(options):
        table.put_options(options)
    if by_product:
        table.rows = table.rows.filter(handle.is_first_distinct() | handle.is_null())
    return table


PRODUCTS = Layout(
    "Shopify's products",
    "items",
    needs=(HANDLE, f"bodyhtml|variantsku|variantprice|{OPTION_VALUE}|vendor|publishedononlinestore"),
    lacks=("id|itemid|productid",),
    fields={"id": ["itemid"], "group": ["itemgroup"], "available": ["forsale"], "features": ["namedoptions"]},
    flags={
        "title": "text attributes strings",
        "bodyhtml|description": "text",
        "vendor|(?:custom|standardized)?(?:product)?type|productcategory": "features strings",
        "googleshopping(?:googleproductcategory|gender|agegroup)": "features strings",
        "tags": "features lists",
        PRICE: "features",
        "images": "attributes lists",
        f"{HANDLE}|{SKU}|(?:variant)?barcodes?|option[1-3].*|seo.*|.*mpn": "attributes strings",
        "itemid|costperitem|imageposition|imagealttext": "ignore",
        ".*metafields.*": "",
        ".*": "attributes",
    },
    reshape=_variants,
)


def _ids_by_line_name(shop: Shop) -> dict[str, str]:
    """An order names a variant by its title and its option values, as in `Tee - S / Red`."""
    ids = {}
    with transaction(shop.engine) as conn:
        for batch in items.read_items(conn):
            for item in batch:
                cells = item.get("attributes", {})
                values = [str(cells[name]) for name in sorted(fitting(list(cells), OPTION_VALUE))]
                variant = " / ".join(value for value in values if value != NO_OPTIONS)
                for title in fitting(list(cells), "title"):
                    ids[f"{cells[title]} - {variant}" if variant else str(cells[title])] = item["id"]
    return ids


def _order_lines(source: Table, shop: Shop) -> WholeTable:
    table = WholeTable(source)
    _without_apostrophes(table, "lineitemsku")
    sku, name = table.column("lineitemsku"), table.column("lineitemname")
    ids = _ids_by_line_name(shop) if table.rows.select(sku.is_null().any()).item() else {}
    table.put("item id", pl.coalesce(sku, name.replace(ids) if ids else name))
    if unknown := table.rows.filter(sku.is_null() & (pl.col("item id") == name))["item id"].to_list():
        table.notes.append(
            f"lines with no SKU and no product of their name, such as {unknown[0]!r}, take that name "
            "as their id; import the products before the orders"
        )
    return table


def _purchases(source: Table, shop: Shop) -> Table:
    """Each line is a purchase. In an order that was cancelled or wholly refunded, a return follows it."""
    table = _order_lines(source, shop)
    of_the_order = "email|customerid|createdat|paidat|cancelledat|financialstatus"
    table.fill_blanks(table.find(of_the_order), table.column("name"))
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
    table.rows = pl.concat([table.rows, returns])
    return table


ORDER_COLUMNS = ("name", "lineitemquantity", "lineitemsku|lineitemname")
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
    },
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
    reshape=_order_lines,
)
