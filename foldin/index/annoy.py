"""The Annoy back end. Annoy cannot filter or grow: it is asked for spare rows, and updated ones retire."""

import importlib
import math
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldin.arrays import Array
from foldin.arrays.rowset import RowSet
from foldin.errors import FoldinError
from foldin.index.calibration import COUNT, FEW_ROWS, least_passing, recall_checks
from foldin.index.inputs import BuildInput

TREES = 32


def _new_index(dim: int, cosine: bool) -> Any:
    try:
        annoy = importlib.import_module("annoy")
    except ImportError as error:
        raise FoldinError(
            'the "annoy" index needs the annoy package: install foldin[annoy], or choose the "forest" index'
        ) from error
    return annoy.AnnoyIndex(dim, "angular") if cosine else annoy.AnnoyIndex(dim + 1, "dot")


@dataclass
class AnnoyBackend:
    """For a dot product a bias is one more coordinate, over `query_length` to match the others' scale."""

    dim: int
    cosine: bool
    query_length: float
    file: Array
    rows: Array  # the row of each of Annoy's items, ascending
    current: Array  # false for an item whose row has been updated since
    search_k: float  # for COUNT rows
    loaded: Any = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.loaded = _new_index(self.dim, self.cosine)
        if len(self.rows):
            with (
                tempfile.NamedTemporaryFile() as file
            ):  # Annoy only maps files; the mapping outlives the name
                file.write(self.file.data)
                file.flush()
                self.loaded.load(file.name)

    @classmethod
    def build(cls, source: BuildInput) -> "AnnoyBackend":
        dim, cosine, length = source.vectors.shape[1], source.metric == "cosine", source.query_length
        index, file = _new_index(dim, cosine), np.zeros(0, np.uint8)
        index.set_seed(source.seed + 1)
        for item, row in enumerate(source.rows):
            bias = 0.0 if source.biases is None else source.biases[row] / length
            index.add_item(item, source.vectors[row].tolist() + ([] if cosine else [bias]))
        if len(source.rows):
            index.build(TREES, n_jobs=source.threads)
            with tempfile.TemporaryDirectory() as folder:
                index.save(str(Path(folder, "index")))
                file = np.fromfile(Path(folder, "index"), np.uint8)
        index.unload()
        everything = float(TREES * max(len(source.rows), COUNT))
        backend = cls(dim, cosine, length, file, source.rows, np.ones(len(source.rows), bool), everything)

        def search(search_k: float, query: Array, count: int, banned_rows: Array) -> Array:
            rows = backend.rows[backend._ask(query, count + 1, search_k)[0]]
            others: Array = rows[np.isin(rows, banned_rows, invert=True)][:count]
            return others

        if len(source.rows) > FEW_ROWS:
            settings = np.geomspace(TREES * COUNT, everything, 40)
            backend.search_k = least_passing(recall_checks(source), lambda k: partial(search, k), settings)
        return backend

    def retire(self, rows: Array) -> None:
        self.current[self._items_of(rows)] = False

    def best(
        self,
        query: Array,
        count: int,
        effort: float,
        allowed: RowSet | None,
        banned_rows: Array,
        budget: int,
        late: tuple[Array, Array],
    ) -> Array:
        """The best eligible rows among Annoy's and the `late` ones, which come with their scores."""
        banned = self._items_of(banned_rows)
        wanted = count + len(banned)
        while True:
            wanted = min(wanted, len(self.rows))
            if wanted > budget:
                return self.rows[:0]
            # The work needed grows more slowly than the rows wanted, but each row may turn up in every tree.
            search_k = max(self.search_k * effort * math.sqrt(max(wanted / COUNT, 1)), TREES * wanted)
            items, scores = self._ask(query, wanted, search_k)
            rows, eligible = self.rows[items], self.current[items] & ~np.isin(items, banned)
            if allowed is not None:
                eligible &= allowed.contains(rows)
            if eligible.sum() >= count or wanted == len(self.rows):
                break
            wanted *= 4
        rows, scores = np.concatenate([rows[eligible], late[0]]), np.concatenate([scores[eligible], late[1]])
        return rows[np.lexsort((rows, -scores))[:count]]

    def _ask(self, query: Array, count: int, search_k: float) -> tuple[Array, Array]:
        """Annoy's items with their scores, on the scale of the trees' scores."""
        if not count:
            return np.zeros(0, int), np.zeros(0)
        asked = query.tolist() + ([] if self.cosine else [self.query_length])
        items, distances = self.loaded.get_nns_by_vector(asked, count, int(min(search_k, 2**31 - 1)), True)
        scores = np.array(distances)
        return np.array(items, int), (1 - scores**2 / 2) * np.linalg.norm(query) if self.cosine else scores

    def _items_of(self, rows: Array) -> Array:
        items = np.searchsorted(self.rows, rows)
        held: Array = items[np.searchsorted(self.rows, rows, side="right") > items]
        return held
