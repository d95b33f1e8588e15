"""One task of an export: the rankings of some users or items."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.language import Parser
from foldin.data.catalogue.selections import select
from foldin.ranking.ranker import Ranker
from foldin.retrieval.exhaustive import Tops, tops_for_items, tops_for_users
from foldin.schemas.queries import ITEM_QUERIES, ItemQuery, RankingName
from foldin.snapshot import Snapshot


@dataclass
class ExportJob:
    """What every task of one export needs."""

    snapshot: Snapshot
    ranking: RankingName
    params: dict[str, Any]
    threads: int


def subject_of(ranking: RankingName, subject_id: str) -> dict[str, Any]:
    """The parameters that say which user or item a ranking is for."""
    match ranking:
        case "recommend" | "again":
            return {"user_id": subject_id}
        case "similar":
            return {"item_id": subject_id}
        case "together":
            return {"item_ids": [subject_id]}
    return {}


def _query(job: ExportJob, subject_id: str) -> ItemQuery:
    return ITEM_QUERIES[job.ranking].model_validate(job.params | subject_of(job.ranking, subject_id))


def rank_each(job: ExportJob, ids: list[str]) -> Tops:
    """Put each subject through the service's own pipeline."""
    query = _query(job, ids[0])
    shape = len(ids), query.n
    tops = Tops(np.full(shape, MISSING, np.int32), np.zeros(shape, np.float32), np.zeros(len(ids), np.bool_))
    for at, subject_id in enumerate(ids):
        ranker = Ranker(job.snapshot, query.model_copy(update=subject_of(job.ranking, subject_id)))
        rows, scores = ranker.page(query.offset, query.n)
        tops.rows[at, : len(rows)], tops.scores[at, : len(rows)] = rows, scores
        tops.answered[at] = ranker.source == "model"
    return tops


def rank_in_blocks(job: ExportJob, ids: list[str]) -> Tops:
    """Score all the subjects in blocked matrix products. It follows no rule but a filter."""
    corpus, scorer, query = job.snapshot.corpus, job.snapshot.scorer, _query(job, ids[0])
    allowed = select(corpus, job.snapshot.catalogue, Parser().parse(query.filter or {})).to_mask()
    if job.ranking == "similar":
        return tops_for_items(corpus, scorer, corpus.item_rows(ids), query.n, allowed, job.threads)
    users = np.array([corpus.user_row(user_id) for user_id in ids], np.int32)
    return tops_for_users(corpus, scorer, users, query.n, allowed, job.threads)
