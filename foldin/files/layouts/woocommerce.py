"""WooCommerce's export of products. A variation names its parent, by SKU or as `id:44`."""

import polars as pl

from foldin.files.columns import matching, name_key
from foldin.files.infer.availability import FOR_SALE
from foldin.files.infer.lists import parse_list
from foldin.files.infer.numbers import POINT_ZERO
from foldin.files.layouts.layout import Layout, Shop
from foldin.files.layouts.whole_table import PRODUCT_FIELDS, WholeTable
from foldin.files.read.table import Table

SALE_COLUMNS = "published|instock|visibilityincatalog"
INHERITED = (
    "name|(?:short)?description|categories|tags|brands|images|shippingclass|"
    "(?:weight|length|width|height).*|meta.*"
)


def _inherit(table: WholeTable, ids: pl.Series) -> None:
    """Put each variation in its parent's group, and fill its blank cells from the parent."""
    rows = table.rows.with_columns(
        _id=table.column("id").str.replace(POINT_ZERO, "$1"),
        _sku=table.column("sku"),
        _parent=table.column("parent"),
    )
    by_name = {name: row for row, name in enumerate(rows["_sku"])} | {
        f"id:{id}": row for row, id in enumerate(rows["_id"])
    }
    parents = pl.Series([name and by_name.get(name) for name in rows["_parent"]], dtype=pl.Int64)
    for name in table.find(INHERITED):
        table.put(name, rows[name].fill_null(rows[name].gather(parents)))
    for name in table.find("stock"):
        table.put(name, rows[name].replace("parent", None).fill_null(rows[name].gather(parents)))
    # A parent that is not in the file is known only by the name that its variations give.
    groups = ids.gather(parents).fill_null(rows["_parent"].str.strip_prefix("id:"))
    is_parent = pl.int_range(pl.len()).is_in(parents.implode()) | table.column("type").str.contains(
        "variable"
    )
    table.put("item group", pl.coalesce(groups, pl.when(is_parent).then(ids)))
    # A variation takes its parent's cell where that forbids a sale, so that its own record shows the cause.
    for name in table.find(SALE_COLUMNS):
        allowed = rows.with_columns(_sale=table.allows_sale(name_key(name)))["_sale"].gather(parents)
        table.put(name, rows[name].zip_with(allowed.fill_null(True), rows[name].gather(parents)))


def _products(source: Table, shop: Shop) -> Table:
    table = WholeTable(source)
    table.put("item id", pl.coalesce(table.column("id"), table.column("sku")))
    mapped = shop.options.map.get("id", "item id")
    ids = table.rows[next(iter(matching(table.names, mapped)), "item id")]
    if table.find("parent"):
        _inherit(table, ids)
    if table.find(SALE_COLUMNS):
        table.put(FOR_SALE, table.allows_sale(SALE_COLUMNS))
    options: list[dict[str, object]] = [{} for _ in ids]
    for column in table.find("attribute[0-9]+name"):
        values = table.column(name_key(column).removesuffix("name") + "values")
        for row, (name, cell) in zip(
            options, table.rows.select(column, values=values).iter_rows(), strict=True
        ):
            row.update({name: parse_list(cell, ",")} if name and cell else {})
    if any(options):
        table.put_options(options)
    return table


PRODUCTS = Layout(
    "WooCommerce's products",
    "items",
    needs=("id|sku", "name", "regularprice|visibilityincatalog|isfeatured|attribute1values"),
    lacks=("itemid|productid",),
    fields=PRODUCT_FIELDS,
    flags={
        "name": "text attributes strings",
        "(?:short)?description": "text",
        "categories|tags|brands": "features lists",
        "regularprice": "features",
        "images|upsells|crosssells|groupedproducts": "attributes lists",
        "id|sku|parent|gtin.*|attribute[0-9]+(?:name|values)": "attributes strings",
        # A download's address is what the buyer pays for.
        "itemid|itemgroup|forsale|download.*|purchasenote|attribute[0-9]+.*|costofgoods.*": "ignore",
        "meta.*|type|published|isfeatured|visibility.*|date.*|tax.*|.*stock.*": "attributes",
        "soldindividually|(?:weight|length|width|height).*|allowcustomerreviews|saleprice": "attributes",
        "backorders.*|shippingclass|externalurl|buttontext|position": "attributes",
    },
    reshape=_products,
)
