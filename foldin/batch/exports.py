"""Rankings for every item or user, and the embeddings, as batches of columns."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.arrays.keytable import MISSING
from foldin.batch.scheduling import mapper
from foldin.batch.tasks import ExportJob, rank_each, rank_in_blocks, subject_of
from foldin.data.catalogue.language import Parser
from foldin.data.catalogue.selections import select
from foldin.data.corpus import AVAILABLE, UNAVAILABLE, Corpus
from foldin.errors import InvalidInput
from foldin.progress import Progress, quiet
from foldin.ranking.features import described_features
from foldin.ranking.rules.parsing import ItemFields
from foldin.ranking.subjects.subject import Notes
from foldin.retrieval.exhaustive import Tops
from foldin.retrieval.indexes import ItemIndexes
from foldin.schemas.queries import ITEM_QUERIES, ItemQuery, RankingName
from foldin.schemas.records import validate_record
from foldin.snapshot import Snapshot

QUERIES_PER_TASK = 1_024
EMBEDDINGS_PER_BATCH = 20_000
# Items. The index catches up with exact products at about 30,000 in benchmarks/exports.py, and misses a few.
INDEX_FROM = 50_000
# The columns that name a row's subject and its result. A ranking that is for nobody has no subject.
ID_COLUMNS: dict[RankingName, tuple[str | None, str]] = {
    "recommend": ("user_id", "item_id"),
    "again": ("user_id", "item_id"),
    "similar": ("item_id", "similar_id"),
    "together": ("item_id", "together_id"),
    "popular": (None, "item_id"),
    "trending": (None, "item_id"),
}

Columns = dict[str, Any]


def _check(snapshot: Snapshot, ranking: RankingName, query: ItemQuery) -> bool:
    """Refuse what the service would warn of. Returns whether the filter depends on each subject.

    A file has no place for a warning, and a misspelt field would give an empty file after a long wait.
    """
    item_fields = ItemFields()
    parser = Parser(item_fields) if ID_COLUMNS[ranking][0] == "item_id" else Parser()
    notes, condition = Notes(snapshot.corpus), parser.parse(query.filter or {})
    notes.warnings += (
        f"filter: {w}" for w in select(snapshot.corpus, snapshot.catalogue, condition).warnings
    )
    notes.check_types("types", vars(query).get("types") or ())
    if notes.warnings:
        raise InvalidInput(notes.warnings[0], notes.warnings[0].partition(":")[0])
    return bool(item_fields.names)


def _suits_blocks(snapshot: Snapshot, ranking: RankingName, query: ItemQuery) -> bool:
    """Whether the model's plain scores and a filter are all that decides this ranking."""
    rules = query.model_dump(exclude_defaults=True).keys() - {"n", "filter", "exact", "user_id", "item_id"}
    by_index = snapshot.indexes.dot is not None and len(snapshot.catalogue) >= INDEX_FROM and not query.exact
    if rules or by_index or snapshot.catalogue.variant_count:
        return False
    shown = ranking == "recommend" and snapshot.corpus.has_impressions
    return ranking in ("recommend", "similar") and not shown


def _long_form(corpus: Corpus, ranking: RankingName, ids: list[str], tops: Tops) -> Columns:
    (subject, result), (rows, scores, answered) = ID_COLUMNS[ranking], tops
    queries, ranks = np.nonzero(rows != MISSING)
    distinct, codes = np.unique(rows[queries, ranks], return_inverse=True)
    return ({subject: np.array(ids, object)[queries].tolist()} if subject else {}) | {
        "rank": ranks + 1,
        result: np.array(corpus.item_ids.take(distinct), object)[codes].tolist(),
        "score": scores[queries, ranks],
        "source": np.array(["popular", "model"], object)[answered[queries].view(np.uint8)].tolist(),
    }


def _listed_items(corpus: Corpus) -> Array:
    status = corpus.item_status
    listed = (status == AVAILABLE) | (status == UNAVAILABLE) | corpus.eligible.view(np.bool_)
    return np.flatnonzero(listed).astype(np.int32)


def _in_batches(rows: Array, size: int) -> list[Array]:
    return np.split(rows, range(size, len(rows), size))


def _subjects(
    corpus: Corpus, ranking: RankingName, user_id_batches: Iterable[list[str]]
) -> tuple[Iterable[list[str]], int]:
    """The subjects' ids in batches, and about how many there are."""

    def known(ids: list[str]) -> list[str]:
        return [ids[at] for at in np.flatnonzero(corpus.users.find(USERS.keys(ids)) != MISSING).tolist()]

    match ID_COLUMNS[ranking][0]:
        case "user_id":
            return map(known, user_id_batches), corpus.count_users()
        case "item_id":
            items = _listed_items(corpus)
            return map(corpus.item_ids.take, _in_batches(items, QUERIES_PER_TASK)), len(items)
    return [[""]], 1


def ranked(
    snapshot: Snapshot,
    ranking: RankingName,
    params: dict[str, Any],
    user_id_batches: Iterable[list[str]] = (),
    scheduler: str | None = None,
    threads: int = 1,
    progress: Progress = quiet,
) -> Iterator[Columns]:
    """A ranking for each item, for each of these users, or for nobody, with its route's own parameters.

    The columns are those of ID_COLUMNS, with rank, score and source. Users who are newer than the snapshot
    are left out. The first batch is empty, so that a file has its columns even if it has no rows.
    """
    query = validate_record(TypeAdapter(ITEM_QUERIES[ranking]), params | subject_of(ranking, "any"))
    in_blocks = not _check(snapshot, ranking, query) and _suits_blocks(snapshot, ranking, query)
    if in_blocks or query.exact:
        snapshot = replace(snapshot, indexes=ItemIndexes())  # a cluster need not be sent them
    # On a cluster, each of a worker's own threads takes a task.
    job = ExportJob(snapshot, ranking, params, 1 if scheduler else threads)
    (batches, total), done = _subjects(snapshot.corpus, ranking, user_id_batches), 0
    waiting: deque[list[str]] = deque()

    def tasks() -> Iterator[list[str]]:
        for ids in batches:
            for start in range(0, len(ids), QUERIES_PER_TASK):
                waiting.append(ids[start : start + QUERIES_PER_TASK])
                yield waiting[-1]

    nothing = Tops(np.zeros((0, 0), np.int32), np.zeros((0, 0), np.float32), np.zeros(0, np.bool_))
    progress("ranking", 0, total)
    yield _long_form(snapshot.corpus, ranking, [], nothing)
    # Matrix products use threads. Ranking one subject at a time holds the GIL too much for that.
    with mapper(scheduler, 1 if in_blocks else threads) as run:
        for tops in run(rank_in_blocks if in_blocks else rank_each, job, tasks()):
            ids = waiting.popleft()
            progress("ranking", done := done + len(ids), max(total, done))
            yield _long_form(snapshot.corpus, ranking, ids, tops)


def embeddings(snapshot: Snapshot, progress: Progress = quiet) -> Iterator[Columns]:
    """Each item's vector, then each item feature's embedding: kind, id, bias and embedding."""
    corpus, scorer = snapshot.corpus, snapshot.scorer
    if not scorer.trained:
        raise InvalidInput("there is no model yet; run `foldin train --once` first")
    items, features = _listed_items(corpus), described_features(corpus)
    done = 0
    for kind, every_row, names, vectors, biases in (
        ("item", items, corpus.item_ids, scorer.vectors[:, : scorer.dim], scorer.biases),
        (
            "feature",
            features,
            corpus.feature_names,
            scorer.embeddings,
            scorer.weights.features[:, scorer.dim],
        ),
    ):
        for rows in _in_batches(every_row, EMBEDDINGS_PER_BATCH):
            progress("exporting embeddings", done := done + len(rows), len(items) + len(features))
            yield {
                "kind": [kind] * len(rows),
                "id": names.take(rows),
                "bias": biases[rows],
                "embedding": vectors[rows],
            }
