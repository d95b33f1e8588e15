"""The interface between one kind of ranking and the pipeline that all kinds share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.arrays.rowset import RowSet
from foldin.data.corpus import Corpus
from foldin.data.seen import seen_rows
from foldin.retrieval.picking import Ceilings
from foldin.schemas.queries import Explanation, UserQuery
from foldin.schemas.records import Record
from foldin.schemas.weights import USUAL_WEIGHTS, type_name
from foldin.snapshot import Snapshot

FEW_IDS = 8  # are quicker to look up one by one


class Scores:
    """Gives every item a score, which depends only on the query and on that item."""

    source: Literal["model", "popular"] = "model"
    are_log_odds = True
    has_shortlists = False
    is_precomputed = False  # whether `scan` costs nothing
    ceilings: Ceilings | None = None  # of what `scan` gives

    def score(self, rows: Array) -> Array:
        raise NotImplementedError

    def scan(self) -> Array:
        """The scores of all items."""
        raise NotImplementedError

    def shortlist(self, depth: int, band: RowSet, banned: Array, filtered: bool) -> Array | None:
        """Distinct rows of the band that are likely to include its `depth` best; None to score them all."""
        return None

    def explain(self, rows: Array) -> list[Explanation]:
        raise NotImplementedError


class PrecomputedScores(Scores):
    """Counts of users, which are the same for every query."""

    source = "popular"
    are_log_odds = False
    is_precomputed = True

    def __init__(self, scores: Array, ceilings: Ceilings, term: str = "popularity") -> None:
        self._scores, self.ceilings, self._term = scores, ceilings, term

    def score(self, rows: Array) -> Array:
        scores: Array = self._scores[rows]
        return scores

    def scan(self) -> Array:
        return self._scores

    def explain(self, rows: Array) -> list[Explanation]:
        scores = self._scores[rows].tolist()
        return [{"terms": {self._term: score}, "features": [], "items": []} for score in scores]


def popularity(snapshot: Snapshot) -> Scores:
    """Recent popularity, for a query with nothing else to go by."""
    return PrecomputedScores(snapshot.scorer.popularity, snapshot.popularity_ceilings)


class Subject(NamedTuple):
    """Whom or what a ranking is for."""

    scores: Scores
    items: Array = NO_ROWS  # what the ranking is about; these and their variants are left out
    user: int = MISSING
    seen: Array = NO_ROWS  # the user's past items that are left out
    record: Record | None = None  # an inline item that the ranking is about
    only: Array | None = None  # if given, no other item is ranked


class Notes:
    """Looks up the names in a query, and collects what the answer should say about them."""

    __slots__ = ("corpus", "skipped", "warnings")

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.skipped: list[str] = []
        self.warnings: list[str] = []

    def item_rows(self, ids: list[str] | None) -> Array:
        """The rows of the known ids. The others are skipped."""
        if not ids:
            return NO_ROWS
        corpus = self.corpus
        rows = list(map(corpus.item_row, ids)) if len(ids) <= FEW_IDS else corpus.item_rows(ids).tolist()
        if MISSING in rows:
            self.skipped += [item_id for item_id, row in zip(ids, rows, strict=True) if row == MISSING]
            rows = [row for row in rows if row != MISSING]
        return np.array(rows, np.int32)

    def check_types(self, parameter: str, types: Sequence[str]) -> None:
        for word in types:
            if type_name(word) not in USUAL_WEIGHTS and not self.corpus.type_codes([word]):
                self.warnings.append(f'{parameter}: no interaction has the type "{word}"')

    def user_and_items(self, query: UserQuery) -> tuple[Array, int, Array]:
        """A subject's `items`, `user` and `seen`."""
        user = MISSING if query.user_id is None else self.corpus.user_row(query.user_id)
        if isinstance(query.exclude_seen, list):
            self.check_types("exclude_seen", query.exclude_seen)
        seen = NO_ROWS if user == MISSING else seen_rows(self.corpus, user, query.exclude_seen)
        return self.item_rows(query.item_ids), user, seen
