"""Tasks that ask what comes next: in a history, in a session and in a basket.

Amazon Beauty: McAuley et al. MovieLens 1M: GroupLens. Diginetica: CIKM Cup 2016. Complete Journey: 84.51°.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import shops
from benchmarks.datasets import online_retail
from benchmarks.relevance.tasks import Case, Query, Task, sample
from foldin.cli.demo_data import data_folder
from foldin.schemas.records import Record

START, DAY, YEAR = 1_600_000_000, 86_400, 365 * 86_400


def _some(queries: list[Query], most: int) -> list[Query]:
    return sample(queries, most, np.random.default_rng(0))


def _events(rows: list[tuple[str, str, int]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    return frame.sort_values("timestamp", kind="stable", ignore_index=True)


def _sequences(path: Path) -> list[list[str]]:
    return [line.split() for line in gzip.decompress(path.read_bytes()).decode().splitlines()]


def _leave_one_out(histories: list[list[str]], tags: dict[str, list[int]]) -> Task:
    """As in the literature: train without each user's last two items, show the first, and ask for the last.

    The files have order but no times, so each history is spread over one year.
    """
    ids = sorted({item for history in histories for item in history})
    items = [{"id": item, "features": {"tags": [f"t{tag}" for tag in tags.get(item, [])]}} for item in ids]
    events = [
        (f"u{user}", item, START + YEAR * (at + 1) // (len(history) - 1))
        for user, history in enumerate(histories)
        for at, item in enumerate(history[:-2])
    ]
    queries = [Query(f"u{user}", history[-2:-1], {history[-1]: 1}) for user, history in enumerate(histories)]
    return Task(items, _events(events), {"next item": Case(_some(queries, 10_000))})


def _baskets(items: list[Record], lines: pd.DataFrame) -> Task:
    """Train on the first 90% of the order lines, and ask about each known customer's next order.

    Best-sellers are in every basket, and make a useless "bought together". So a hit of `/together` gains one
    over the root of the item's sales (popularity-stratified, after Steck 2011).
    """
    rng = np.random.default_rng(0)
    lines = lines.drop_duplicates(["order_id", "item_id"]).sort_values("timestamp", kind="stable")
    early = lines.timestamp < lines.timestamp.quantile(0.9)
    train, late = lines[early].assign(type="purchase"), lines[~early]
    first = late[late.order_id == late.groupby("user_id").order_id.transform("first")]
    bought = first[first.user_id.isin(set(train.user_id))].groupby("user_id").item_id.agg(list)
    orders = [(user, rng.permutation(order).tolist()) for user, order in bought.items()]
    carts = [(user, order[:cut], order[cut:]) for user, order in orders if (cut := min(3, len(order) // 2))]
    sales = train.item_id.value_counts().to_dict()

    def by_rarity(order: list[str]) -> dict[str, float]:
        return {item: (sales.get(item, 0) + 5) ** -0.5 for item in order}

    def with_repeats(queries: list[Query]) -> Case:
        return Case(_some(queries, 4_000), rules={"exclude_seen": False})

    singles = [
        Query(None, [item], by_rarity(order[:at] + order[at + 1 :]))
        for _, order in orders
        for at, item in enumerate(order[:4])
        if len(order) > 1
    ]
    strangers = [Query(None, cart, by_rarity(rest)) for _, cart, rest in carts]
    cases = {
        "next basket": with_repeats([Query(user, [], dict.fromkeys(order, 1)) for user, order in orders]),
        "cart, customer": with_repeats(
            [Query(user, cart, dict.fromkeys(rest, 1)) for user, cart, rest in carts]
        ),
        "with one item": Case(_some(singles, 4_000), "/together"),
        "cart, stranger": Case(_some(strangers, 4_000), "/together"),
    }
    return Task(items, train, cases)


def beauty(data: Path) -> Task:
    tags = json.loads(gzip.decompress((data / "amazon-beauty/tags.json.gz").read_bytes()))
    return _leave_one_out(_sequences(data / "amazon-beauty/sequences.txt.gz"), tags)


def movielens(data: Path) -> Task:
    return _leave_one_out(_sequences(data / "movielens-1m/sequences.txt.gz"), {})


def diginetica(data: Path) -> Task:
    """A stranger's clicks so far, and the next one, if that is an item that they have not clicked yet.

    The sessions are in order of time. They are spread over five months, with a click every 30 seconds.
    """
    train, test = (_sequences(data / f"diginetica/{part}.txt.gz") for part in ("train", "test"))
    events = [
        (f"s{number}", item, START + 150 * DAY * number // len(train) + 30 * at)
        for number, session in enumerate(train)
        for at, item in enumerate(session)
    ]
    queries = [Query(None, clicks[:-1], {clicks[-1]: 1}) for clicks in test if clicks[-1] not in clicks[:-1]]
    items = [{"id": item} for item in sorted({item for _, item, _ in events})]
    return Task(items, _events(events), {"session": Case(_some(queries, 8_000))})


def _seconds(times: pd.Series) -> pd.Series:
    return times.dt.as_unit("s").astype("int64")


def retail(data: Path) -> Task:
    lines = online_retail(data).to_pandas()
    lines = lines[["user_id", "item_id", "order_id"]].assign(timestamp=_seconds(lines.timestamp))
    return _baskets(shops.retail(data).items, lines)


def grocer(_data: Path) -> Task:
    products = pd.read_parquet(data_folder() / "products.parquet").fillna("none").astype(str)
    features = products.set_index("product_id").to_dict("index")
    rows = pd.read_parquet(data_folder() / "transactions.parquet")
    rows = rows[(rows.quantity > 0) & rows.product_id.astype(str).isin(features)]
    lines = rows[["household_id", "product_id", "basket_id"]].astype(str)
    lines.columns = ["user_id", "item_id", "order_id"]
    items = [{"id": id, "features": described} for id, described in features.items()]
    return _baskets(items, lines.assign(timestamp=_seconds(rows.transaction_timestamp)))


TASKS = {
    "Beauty": beauty,
    "MovieLens 1M": movielens,
    "Diginetica": diginetica,
    "Online Retail, orders": retail,
    "Complete Journey": grocer,
}
