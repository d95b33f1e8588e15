"""Public data sets as foldin's own records: a catalogue, and who liked what.

MovieLens: GroupLens. Online Retail: Daqing Chen, UCI (CC BY 4.0). citeulike-a: Wang, Chen and Li, IJCAI 2013.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks.datasets import LIKED_FROM, online_retail
from foldin.arrays.keys import USERS
from foldin.data.changes import NewInteractions, PutItems, factorize
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder
from foldin.schemas.records import Record


class Shop(NamedTuple):
    items: list[Record]
    likes: pl.DataFrame  # user_id and item_id as text, and `seconds` where the times are used

    def corpus(self) -> Corpus:
        corpus, count = Corpus(Encoder.fit(self.items)), len(self.likes)
        corpus.apply(PutItems(self.items))
        times = self.likes["seconds"].to_numpy() if "seconds" in self.likes else np.zeros(count)
        users, items = USERS.keys(self.likes["user_id"]), factorize(self.likes["item_id"].to_list())
        untyped = [""], np.zeros(count, np.int32)
        corpus.apply(
            NewInteractions(users, *items, *untyped, np.ones(count, np.float32), times.astype(float))
        )
        return corpus


def feature_matrix(corpus: Corpus) -> sparse.csr_matrix:
    """Items by the features that foldin made of their records, for a peer."""
    held = corpus.item_features
    positions, bounds = (
        held.positions(np.arange(len(held))),
        np.append(0, np.cumsum(held.stops - held.starts)),
    )
    shape = len(held), len(corpus.features)
    return sparse.csr_matrix((held.weights[positions], held.indices[positions], bounds), shape)


def movielens(data: Path) -> Shop:
    folder = data / "movielens-100k"
    genres = np.array([line.split("|")[0] for line in (folder / "u.genre").read_text().split()])
    items = []
    for line in (folder / "u.item").read_text("latin-1").splitlines():
        cells = line.split("|")
        features = {"genres": genres[np.array(cells[5:]) == "1"].tolist()}
        if year := cells[2][-4:]:
            features |= {"year": year, "decade": f"{year[:3]}0s"}
        items.append({"id": cells[0], "text": cells[1], "features": features})
    columns = ["user_id", "item_id", "stars", "time"]
    ratings = pl.read_csv(folder / "u.data", separator="\t", has_header=False, new_columns=columns)
    return Shop(
        items, ratings.filter(pl.col("stars") >= LIKED_FROM).select(pl.col("user_id", "item_id").cast(str))
    )


def retail(data: Path) -> Shop:
    """Each customer's first purchase of each product."""
    lines = online_retail(data)
    products = lines.group_by("item_id").agg(pl.first("name"), pl.median("price")).sort("item_id")
    items = [
        {"id": code, "text": name, "features": {"price": price}} for code, name, price in products.rows()
    ]
    firsts = lines.unique(["user_id", "item_id"], keep="first", maintain_order=True)
    return Shop(items, firsts.select("user_id", "item_id", seconds=pl.col("timestamp").dt.epoch("s")))


def citeulike(data: Path) -> Shop:
    def lists(name: str) -> list[list[str]]:
        return [line.split()[1:] for line in (data / "citeulike-a" / name).read_text().splitlines()]

    names = (data / "citeulike-a" / "tags.dat").read_text().splitlines()
    tagged = [[names[int(tag)] for tag in tags] for tags in lists("item-tag.dat")]
    items = [{"id": str(row), "features": {"tags": tags}} for row, tags in enumerate(tagged)]
    saved = pl.DataFrame({"item_id": lists("users.dat")}).with_row_index("user_id")
    return Shop(items, saved.explode("item_id").cast(pl.String))


SHOPS = {"MovieLens 100K": movielens, "Online Retail": retail, "citeulike-a": citeulike}
