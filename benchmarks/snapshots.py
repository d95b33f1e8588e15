"""Trained snapshots made in memory, for benchmarks that need no database."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks import generated
from foldin.arrays.keys import USERS
from foldin.cli.demo_data import data_folder
from foldin.data.catalogue import Catalogue
from foldin.data.changes import Change, NewInteractions, PutItems, factorize
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder
from foldin.retrieval.indexes import ItemIndexes
from foldin.schemas.records import Record
from foldin.settings import Settings
from foldin.snapshot import Snapshot
from foldin.trainer.fit.learner import Learner

Shop = tuple[pl.DataFrame, pl.DataFrame]  # items, and interactions: user_id, item_id and epoch seconds
BATCH = 50_000


def complete_journey() -> Shop:
    """84.51°'s grocery data: 92,331 products and 2,469 households."""
    items = pl.read_parquet(data_folder() / "products.parquet").select(
        "department",
        "product_type",
        "brand",
        id=pl.col("product_id").cast(pl.String),
        category="product_category",
        manufacturer=pl.format("M{}", "manufacturer_id"),
        text="product_type",
    )
    purchases = pl.read_parquet(data_folder() / "transactions.parquet").select(
        user_id=pl.col("household_id").cast(pl.String),
        item_id=pl.col("product_id").cast(pl.String),
        timestamp=pl.col("transaction_timestamp").dt.epoch("s"),
    )
    return items, purchases


def generated_shop(items: int, events: int) -> Shop:
    rng = np.random.default_rng(0)
    return generated.item_table(items, rng), generated.interaction_table(items, events, rng)


def _records(items: pl.DataFrame) -> list[Record]:
    return [
        {
            "id": row.pop("id"),
            "text": row.pop("text", None),
            "attributes": {"sold": row.pop("sold", None)},
            "features": row,
        }
        for row in items.to_dicts()
    ]


def _changes(shop: Shop) -> Iterator[Change]:
    items = shop[0].with_columns(sold=pl.col("id").is_in(shop[1]["item_id"].unique().implode()))
    yield from (PutItems(_records(some)) for some in items.iter_slices(BATCH))
    for events in shop[1].iter_slices(10 * BATCH):
        users, codes = factorize(events["user_id"].to_list())
        yield NewInteractions(
            USERS.keys(users)[codes],
            *factorize(events["item_id"].to_list()),
            *factorize([""] * len(events)),
            np.ones(len(events), np.float32),
            events["timestamp"].to_numpy().astype(np.float64),
        )


def trained_snapshot(shop: Shop, settings: Settings) -> Snapshot:
    corpus, catalogue = Corpus(Encoder.fit(_records(shop[0].head(BATCH)))), Catalogue()
    for change in _changes(shop):
        corpus.apply(change)
        catalogue.apply(corpus, change)
    corpus.sequences.compact()
    corpus.histories.compact()
    scorer = Learner.fit(corpus, settings.model, settings.threads).scorer(settings.threads)
    return Snapshot(corpus, catalogue, scorer, ItemIndexes.build(corpus, scorer, settings), generation=1)
