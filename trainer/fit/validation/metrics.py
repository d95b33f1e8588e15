"""How well a scorer answers held-out queries, beside what is popular lately."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.batch.mapping import Mapper, run_here
from foldin.index import top_n
from foldin.model import Batch, Scorer
from foldin.progress import Progress, quiet
from foldin.trainer.fit.validation.holdout import Holdout

METRICS = ("ndcg", "precision", "recall", "mrr", "auc")
RANKERS = ("model", "popularity")
AUC_NEGATIVES = 1_000  # drawn evenly, so the estimate is unbiased; a smaller catalogue is used whole
QUERIES_PER_TASK = 256

Results = dict[str, dict[str, dict[str, float]]]  # by case, ranker and metric


@dataclass
class Evaluation:
    holdout: Holdout
    scorer: Scorer  # trained on `holdout.corpus`
    n: int


class QueryMetrics(NamedTuple):
    """One ranker's results on some queries."""

    values: Array  # queries by METRICS
    recommended: Array


def list_metrics(hits: Array, relevant: Array) -> Array:
    """NDCG, precision, recall and MRR, from which places hold a relevant item and how many are relevant."""
    places = np.arange(1, hits.shape[1] + 1)
    gains = 1 / np.log2(1 + places)
    ideal, found = np.cumsum(gains)[np.minimum(relevant, len(places)) - 1], hits.sum(axis=1)
    return np.column_stack(
        (hits @ gains / ideal, found / len(places), found / relevant, (hits / places).max(axis=1))
    )


def auc(relevant: Array, others: Array) -> float:
    """The chance that a relevant item outscores another. Ties count half."""
    others = np.sort(others)
    wins = np.searchsorted(others, relevant, "left") + np.searchsorted(others, relevant, "right")
    return float(wins.mean() / (2 * len(others))) if len(others) else 0.5


def _run_task(evaluation: Evaluation, task: tuple[str, int]) -> tuple[QueryMetrics, QueryMetrics]:
    (case, first), scorer, corpus = task, evaluation.scorer, evaluation.holdout.corpus
    queries, allowed = evaluation.holdout.cases()[case]
    queries = queries.take(np.arange(first, min(first + QUERIES_PER_TASK, len(queries))))
    seen, candidates = queries.seen(corpus), np.flatnonzero(allowed)
    negatives = np.random.default_rng(first).choice(
        candidates, min(AUC_NEGATIVES, len(candidates)), replace=False
    )
    others = np.broadcast_to(negatives, (len(queries), len(negatives)))
    fair = ~(seen.contains(others) | queries.relevant.contains(others))
    scored = [scorer.query(corpus, subject) for subject in queries.subjects(scorer, corpus)]
    aucs = np.zeros((2, len(queries)))
    for at, query in enumerate(scored):
        rows, count = np.append(queries.relevant.row(at), negatives[fair[at]]), len(queries.relevant.row(at))
        popular = scorer.popularity[rows]
        for ranker, scores in enumerate((query.score(rows) if query.answered else popular, popular)):
            aucs[ranker, at] = auc(scores[:count], scores[count:])

    batch, excluded = Batch(scorer, corpus, scored), seen[:2]
    best, _ = batch.top_n(evaluation.n, allowed, excluded)
    popular, _ = top_n(
        np.ones((len(queries), 1)),
        scorer.popularity[:, None],
        evaluation.n,
        allowed=allowed,
        excluded=excluded,
    )
    best[~batch.answered] = popular[~batch.answered]
    relevant = queries.relevant.lengths
    model, baseline = (
        QueryMetrics(
            np.column_stack((list_metrics(queries.relevant.contains(rows), relevant), areas)),
            np.unique(rows[rows >= 0]),
        )
        for rows, areas in zip((best, popular), aucs, strict=True)
    )
    return model, baseline


def query_metrics(
    evaluation: Evaluation, progress: Progress = quiet, mapper: Mapper = run_here
) -> dict[str, list[QueryMetrics]]:
    """For each case that has queries, the metrics of each of RANKERS."""
    tasks = [
        (case, first)
        for case, (queries, _) in evaluation.holdout.cases().items()
        for first in range(0, len(queries), QUERIES_PER_TASK)
    ]
    parts: dict[str, list[tuple[QueryMetrics, QueryMetrics]]] = {}
    for done, ((case, _), metrics) in enumerate(
        zip(tasks, mapper(_run_task, evaluation, tasks), strict=True), 1
    ):
        parts.setdefault(case, []).append(metrics)
        progress("measuring", done, len(tasks))
    return {
        case: [
            QueryMetrics(*map(np.concatenate, zip(*ranker, strict=True)))
            for ranker in zip(*found, strict=True)
        ]
        for case, found in parts.items()
    }


def measure(evaluation: Evaluation, progress: Progress = quiet, mapper: Mapper = run_here) -> Results:
    """Means over each case's queries. Coverage is the share of its items that are ever recommended."""
    results: Results = {}
    for case, rankers in query_metrics(evaluation, progress, mapper).items():
        items = int(np.count_nonzero(evaluation.holdout.cases()[case][1]))
        for name, (values, recommended) in zip(RANKERS, rankers, strict=True):
            means = dict(zip(METRICS, values.mean(axis=0).tolist(), strict=True))
            results.setdefault(case, {})[name] = means | {"coverage": len(np.unique(recommended)) / items}
    return results
