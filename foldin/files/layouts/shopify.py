"""Shopify's export of products, which has an older and a newer set of headers."""

import polars as pl

from foldin.files.columns import fitting, matching
from foldin.files.infer.availability import FOR_SALE, NO_OVERSELLING, POLICY, STOCK, TRACKER
from foldin.files.layouts.layout import Layout, Shop
from foldin.files.layouts.whole_table import PRODUCT_FIELDS, WholeTable
from foldin.files.read.table import Table

HANDLE = "(?:url)?handle"
SKU = "(?:variant)?sku"
PRICE = "(?:variant)?price"
IMAGE = "imagesrc|productimageurl"
OPTION_VALUE = "option[1-3]value"
PUBLISHED = "status|published(?:ononlinestore)?"
# These cells belong to one variant. The others are the product's, and are filled only in its first row.
VARIANT_COLUMNS = (
    f"variant.*|{OPTION_VALUE}|sku|barcodes?|price.*|compareatprice.*|costperitem|chargetax|taxcode|unitprice.*"
    "|inventory.*|continueselling.*|weight.*|requiresshipping|fulfillmentservice|.*mpn|.*variantmetafields.*"
)
NO_OPTIONS = "Default Title"  # the option value of a product that has no variants
# Apps sell these as products. Being unshipped is no proof of a fee, since downloads are unshipped too.
FEE = (
    r"(?i)\b(?:shipping|package|parcel|delivery) (?:protection|insurance)\b"
    r"|\b(?:handling|service|processing|payment|card|delivery|shipping) (?:fee|charge|surcharge)\b"
    r"|^(?:tip|postage|shipping)$"
)


def is_fee(table: WholeTable, name: str) -> pl.Expr:
    """Whether the column that fits `name` names a fee, and the row does not say that it is shipped."""
    shipped = table.column(".*requiresshipping").str.to_lowercase().eq_missing("true")
    return table.column(name).str.contains(FEE).fill_null(False) & ~shipped


def without_apostrophes(table: WholeTable, pattern: str) -> None:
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
    used_up = table.column(STOCK).cast(pl.Float64, strict=False) <= 0
    denied = table.column(POLICY).str.to_lowercase().is_in(NO_OVERSELLING)
    sold_out = table.column(TRACKER).is_not_null() & used_up & denied
    return table.allows_sale(PUBLISHED) & ~sold_out.fill_null(False)


def _use_skus(table: WholeTable) -> None:
    """Make the SKU the id. Shopify lets variants share one, and then the alphabetically first gets it."""
    if not table.find(SKU):
        return
    sku, made_up = table.column(SKU), pl.col("item id")
    is_first = made_up == made_up.min().over(sku)
    if len(shared := table.rows.filter(sku.is_not_null() & ~is_first).select(sku, made_up)):
        table.notes.append(
            "variants that share a SKU stay apart: {1!r} has that id, since another is {0!r}".format(
                *shared.row(0)
            )
        )
    table.put("item id", pl.coalesce(pl.when(is_first.fill_null(True)).then(sku), made_up))


def _variants(source: Table, shop: Shop) -> Table:
    table = WholeTable(source)
    handle = table.column(HANDLE)
    by_product = bool(matching(table.find(HANDLE), shop.options.map.get("id", "")))
    without_apostrophes(table, f"{SKU}|(?:variant)?barcodes?")
    _keep_variant_rows(table, handle)
    values = [table.column(f"option{k}value").replace(NO_OPTIONS, None) for k in (1, 2, 3)]
    made_up = pl.when(handle.is_not_null()).then(
        pl.concat_str(handle, *values, separator=":", ignore_nulls=True)
    )
    table.put("item id", made_up)
    _use_skus(table)
    table.put("item group", handle)
    if len(fees := table.rows.filter(is_fee(table, "title")).select(table.column("title"))):
        table.notes.append(
            f"fees, such as {fees.item(0, 0)!r}, are stored as unavailable and so are in no list"
        )
    if table.find(PUBLISHED, POLICY, STOCK) or len(fees):
        table.put(FOR_SALE, _for_sale(table) & ~is_fee(table, "title"))
        if by_product:
            table.put(FOR_SALE, (pl.col(FOR_SALE) == "true").any().over(handle))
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
    fields=PRODUCT_FIELDS,
    flags={
        "title": "text attributes strings",
        "bodyhtml|description": "text",
        "vendor|(?:custom|standardized)?(?:product)?type|productcategory": "features strings",
        "googleshopping(?:googleproductcategory|gender|agegroup)": "features strings",
        "tags": "features lists",
        PRICE: "features",
        "images": "attributes lists",
        f"{HANDLE}|{SKU}|(?:variant)?barcodes?|option[1-3].*|seo.*|.*mpn": "attributes strings",
        "itemid|itemgroup|forsale|costperitem|imageposition|imagealttext": "ignore",
        ".*metafields.*": "",
        ".*": "attributes",
    },
    reshape=_variants,
)
