"""Public data sets as sparse matrices. `data` is the folder that holds one subfolder for each.

MovieLens: GroupLens, with keywords from iai-group/UserSimCRS. CrossValidated and Quantum Computing: Stack
Exchange users (CC BY-SA), the former packed by Maciej Kula. Online Retail: Daqing Chen, UCI (CC BY 4.0).
"""

import gzip
import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import polars as pl
from scipy import sparse

LIKED_FROM = 4  # stars, as in the paper


@dataclass(frozen=True)
class Dataset:
    interactions: sparse.csr_matrix  # users by items: 1 is positive and -1 negative
    item_features: sparse.csr_matrix  # metadata alone; `with_ids` adds the ids
    item_feature_names: list[str]
    user_features: sparse.csr_matrix | None = None

    @property
    def positives(self) -> sparse.csr_matrix:
        return (self.interactions > 0).astype(np.float32)


def with_ids(features: sparse.csr_matrix) -> sparse.csr_matrix:
    """The same features, followed by one of its own for each row."""
    return sparse.hstack([features, sparse.identity(features.shape[0])], format="csr", dtype=np.float32)


def pairs(rows: Any, columns: Any, shape: tuple[int, int]) -> sparse.csr_matrix:
    """A matrix with 1 at each pair, however often it occurs."""
    counts = sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), shape=shape)
    return (counts > 0).astype(np.float32)


def indicators(rows: Sequence[Iterable[str]]) -> tuple[sparse.csr_matrix, list[str]]:
    """One column for each distinct name, and the names."""
    columns: dict[str, int] = {}
    cells = [
        (row, columns.setdefault(name, len(columns))) for row, names in enumerate(rows) for name in names
    ]
    return pairs(*np.array(cells).T, (len(rows), len(columns))), list(columns)


def words(text: str) -> list[str]:
    """The paper's bag of words: no HTML, letters only, lower case."""
    return re.findall("[a-z]+", html.unescape(re.sub("<[^>]*>", " ", text)).lower())


def _rows(ids: Any) -> tuple[Any, Any]:
    """The distinct ids in order, and the row of each given one."""
    return np.unique(np.asarray(ids), return_inverse=True)


def _fields(path: Path, separator: str) -> dict[int, list[str]]:
    lines = (line.split(separator) for line in path.read_text("latin-1").splitlines())
    return {int(first): rest for first, *rest in lines}


def _ratings(ratings: pl.DataFrame) -> tuple[sparse.csr_matrix, Any, Any]:
    """Columns of user, film and stars as signed interactions, with the ids of their rows and columns."""
    users, user_rows = _rows(ratings[:, 0])
    films, film_rows = _rows(ratings[:, 1])
    signs = np.where(ratings[:, 2].to_numpy() >= LIKED_FROM, 1, -1).astype(np.float32)
    return sparse.csr_matrix((signs, (user_rows, film_rows))), users, films


def movielens_1m(data: Path) -> Dataset:
    """A million ratings. Films have genres and up to five keywords."""
    folder = data / "movielens-1m"
    interactions, _, films = _ratings(pl.read_csv(folder / "ratings.csv.gz"))
    described = _fields(folder / "movies.dat", "::")
    keywords = dict(pl.read_csv(folder / "keywords.csv").select("movieId", "keywords").iter_rows())
    tags = [
        f"{described[film][1]}|{keywords.get(film) or ''}".lower().strip("|").split("|") for film in films
    ]
    return Dataset(interactions, *indicators(tags))


def movielens_100k(data: Path) -> Dataset:
    """100,000 ratings. Films have genres and a release date; users an age, sex, job and zip code."""
    folder = data / "movielens-100k"
    interactions, users, films = _ratings(pl.read_csv(folder / "u.data", separator="\t", has_header=False))
    genres = [line.split("|")[0] for line in (folder / "u.genre").read_text().split()]
    described, people = _fields(folder / "u.item", "|"), _fields(folder / "u.user", "|")
    tags = [
        [f"released:{date}", *(f"genre:{name}" for name, on in zip(genres, flags, strict=True) if on == "1")]
        for _, date, _, _, *flags in (described[film] for film in films)
    ]
    traits = [[f"{field}:{value}" for field, value in enumerate(people[user])] for user in users]
    return Dataset(interactions, *indicators(tags), indicators(traits)[0])


def _answers(data: Path) -> tuple[Any, Any, Any, sparse.csr_matrix, list[str]]:
    """CrossValidated's answers as user, question and Unix time; then the questions' tags and their names."""
    with np.load(data / "crossvalidated" / "data.npz") as file:
        tags = pairs(file["features_row"], file["features_col"], tuple(file["features_shape"][0]))
        answers = (file[f"interactions_{part}"] for part in ("row", "col", "data"))
        return (*answers, tags, file["labels"].tolist())


def crossvalidated(data: Path) -> Dataset:
    """Who answered which question. The cut comes closest to the paper's dump."""
    users, questions, times, tags, names = _answers(data)
    early = times < np.datetime64("2014-09-14", "s").astype(np.int64)
    distinct, user_rows = _rows(users[early])
    asked = questions[early].max() + 1  # questions are numbered in the order they were asked
    return Dataset(pairs(user_rows, questions[early], (len(distinct), asked)), tags[:asked], names)


def crossvalidated_by_time(data: Path) -> tuple[Dataset, sparse.csr_matrix]:
    """The split in LightFM's documentation: the training set, and the latest tenth of answers."""
    users, questions, times, tags, names = _answers(data)
    early = times < np.sort(times)[int(len(times) * 0.9)]
    active = np.bincount(users[early], minlength=users.max() + 1) > 1
    shape = (len(active), tags.shape[0])
    train, test = (pairs(users[part], questions[part], shape)[active] for part in (early, ~early))
    return Dataset(train, tags, names), test


def stackexchange_quantum(data: Path) -> Dataset:
    """A small site's answers. Questions have tags, and users the words of their "About Me"."""

    def read(name: str) -> list[dict[str, str]]:
        with gzip.open(data / "stackexchange-quantum" / f"{name}.xml.gz") as file:
            return [row.attrib for row in ElementTree.parse(file).getroot()]

    posts = read("Posts")
    questions = [post for post in posts if post["PostTypeId"] == "1"]
    question_rows = {post["Id"]: row for row, post in enumerate(questions)}
    answers = [post for post in posts if post.get("ParentId") in question_rows and "OwnerUserId" in post]
    users, user_rows = _rows([post["OwnerUserId"] for post in answers])
    answered = [question_rows[post["ParentId"]] for post in answers]
    about = {user["Id"]: user.get("AboutMe", "") for user in read("Users")}
    return Dataset(
        pairs(user_rows, answered, (len(users), len(questions))),
        *indicators([re.findall("<(.*?)>", post["Tags"]) for post in questions]),
        indicators([words(about.get(user, "")) for user in users])[0],
    )


def online_retail(data: Path) -> pl.DataFrame:
    """Known customers' purchases, oldest first: user_id, item_id, order_id, name, price and timestamp."""
    lines = pl.read_csv(data / "online-retail" / "online-retail.csv.gz", infer_schema=False)
    bought = lines.filter(pl.col("Quantity").cast(int) > 0, pl.col("CustomerID").is_not_null())
    return bought.select(
        user_id=pl.col("CustomerID").str.strip_suffix(".0"),
        item_id="StockCode",
        order_id="InvoiceNo",
        name="Description",
        price=pl.col("UnitPrice").cast(float),
        timestamp=pl.col("InvoiceDate").str.to_datetime(time_zone="UTC"),
    ).sort("timestamp", maintain_order=True)
