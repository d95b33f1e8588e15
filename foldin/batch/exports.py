"""Exact rankings for every item or user, and the embeddings, as batches of columns."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import orjson

from foldin import limits
from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.arrays.keytable import MISSING
from foldin.batch.scheduling import mapper
from foldin.data.catalogue.language import Parser
from foldin.data.catalogue.selections import select
from foldin.data.corpus import AVAILABLE, UNAVAILABLE, Corpus
from foldin.errors import InvalidInput
from foldin.progress import Progress, quiet
from foldin.ranking.features import described_features
from foldin.retrieval.exhaustive import Tops, tops_for_items, tops_for_users
from foldin.retrieval.indexes import ItemIndexes
from foldin.snapshot import Snapshot

QUERIES_PER_TASK = 1_024
EMBEDDINGS_PER_BATCH = 20_000

Columns = dict[str, Any]


@dataclass
class ExportJob:
    """What every task of one export needs."""

    snapshot: Snapshot
    n: int
    filter: str  # JSON
    threads: int
    exclude_seen: bool = True

    def allowed(self) -> Array:
        condition = Parser().parse(orjson.loads(self.filter))
        return select(self.snapshot.corpus, self.snapshot.catalogue, condition).mask


def _make_job(snapshot: Snapshot, n: int, filter: dict[str, Any] | None, threads: int) -> ExportJob:
    if not 1 <= n <= limits.RANKING_LENGTH:
        raise InvalidInput(f"n: must be from 1 to {limits.RANKING_LENGTH:,}", "n")
    filter = {} if filter is None else filter
    # A file has no place for a warning, and a misspelt field would give an empty file after a long wait.
    if absent := select(snapshot.corpus, snapshot.catalogue, Parser().parse(filter)).absent_fields:
        raise InvalidInput(f'filter: no item has the field "{absent[0]}"', "filter")
    return ExportJob(replace(snapshot, indexes=ItemIndexes()), n, orjson.dumps(filter).decode(), threads)


def _similar_task(job: ExportJob, items: Array) -> Tops:
    return tops_for_items(job.snapshot.corpus, job.snapshot.scorer, items, job.n, job.allowed(), job.threads)


def _recommend_task(job: ExportJob, users: Array) -> Tops:
    corpus, scorer = job.snapshot.corpus, job.snapshot.scorer
    return tops_for_users(corpus, scorer, users, job.n, job.allowed(), job.threads, job.exclude_seen)


def _long_form(corpus: Corpus, subject: str, result: str, ids: list[str], tops: Tops) -> Columns:
    rows, scores, answered = tops
    queries, ranks = np.nonzero(rows != MISSING)
    distinct, codes = np.unique(rows[queries, ranks], return_inverse=True)
    return {
        subject: np.array(ids, object)[queries].tolist(),
        "rank": ranks + 1,
        result: np.array(corpus.item_ids.take(distinct), object)[codes].tolist(),
        "score": scores[queries, ranks],
        "source": np.array(["popular", "model"], object)[answered[queries].view(np.uint8)].tolist(),
    }


def _run_tasks(
    function: Callable[[ExportJob, Array], Tops],
    job: ExportJob,
    subjects: Iterable[tuple[list[str], Array]],
    scheduler: str | None,
) -> Iterator[tuple[list[str], Tops]]:
    """Subjects come as ids and rows. Only the rows travel. There is always at least one result."""
    waiting: deque[list[str]] = deque()

    def tasks() -> Iterator[Array]:
        for ids, rows in subjects:
            for start in range(0, len(rows), QUERIES_PER_TASK):
                waiting.append(ids[start : start + QUERIES_PER_TASK])
                yield rows[start : start + QUERIES_PER_TASK]

    yield [], Tops(np.zeros((0, 0), np.int32), np.zeros((0, 0), np.float32), np.zeros(0, np.bool_))
    # A worker's own threads each take a task.
    with mapper(scheduler) as run:
        for tops in run(function, replace(job, threads=1) if scheduler else job, tasks()):
            yield waiting.popleft(), tops


def _listed_items(corpus: Corpus) -> Array:
    status = corpus.item_status
    listed = (status == AVAILABLE) | (status == UNAVAILABLE) | corpus.eligible.view(np.bool_)
    return np.flatnonzero(listed).astype(np.int32)


def _in_batches(rows: Array, size: int) -> list[Array]:
    return np.split(rows, range(size, len(rows), size))


def similar(
    snapshot: Snapshot,
    n: int = 10,
    filter: dict[str, Any] | None = None,
    scheduler: str | None = None,
    threads: int = 1,
    progress: Progress = quiet,
) -> Iterator[Columns]:
    """Every item's `n` nearest eligible items: item_id, rank, similar_id, score and source."""
    corpus, job = snapshot.corpus, _make_job(snapshot, n, filter, threads)
    items, done = _listed_items(corpus), 0
    subjects = ((corpus.item_ids.take(rows), rows) for rows in _in_batches(items, QUERIES_PER_TASK))
    for ids, tops in _run_tasks(_similar_task, job, subjects, scheduler):
        progress("finding neighbours", done := done + len(ids), len(items))
        yield _long_form(corpus, "item_id", "similar_id", ids, tops)


def recommendations(
    snapshot: Snapshot,
    user_id_batches: Iterable[list[str]],
    n: int = 10,
    filter: dict[str, Any] | None = None,
    exclude_seen: bool = True,
    scheduler: str | None = None,
    threads: int = 1,
    progress: Progress = quiet,
) -> Iterator[Columns]:
    """The users' `n` best eligible items: user_id, rank, item_id, score and source.

    Users who are newer than the snapshot are left out.
    """
    corpus, job = snapshot.corpus, _make_job(snapshot, n, filter, threads)
    job.exclude_seen = exclude_seen

    def known(ids: list[str]) -> tuple[list[str], Array]:
        rows = corpus.users.find(USERS.keys(ids))
        found = np.flatnonzero(rows != MISSING)
        return [ids[at] for at in found.tolist()], corpus.user_owners[rows[found]]

    total, done = corpus.count_users(), 0
    for ids, tops in _run_tasks(_recommend_task, job, map(known, user_id_batches), scheduler):
        progress("recommending", done := done + len(ids), max(total, done))
        yield _long_form(corpus, "user_id", "item_id", ids, tops)


def embeddings(snapshot: Snapshot, progress: Progress = quiet) -> Iterator[Columns]:
    """Each item's vector, then each item feature's embedding: kind, id, bias and embedding."""
    corpus, scorer = snapshot.corpus, snapshot.scorer
    if not scorer.trained:
        raise InvalidInput("there is no model yet; run `foldin train --once` first")
    items, features = _listed_items(corpus), described_features(corpus)
    done = 0
    for kind, every_row, names, vectors, biases in (
        ("item", items, corpus.item_ids, scorer.vectors, scorer.biases),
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
