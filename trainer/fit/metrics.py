"""How well a scorer answers held-out questions, beside what is popular lately."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.batch.mapping import Mapper, run_here
from foldin.index import top_n
from foldin.model import Batch, Scorer
from foldin.progress import Progress, quiet
from foldin.trainer.fit.holdout import Holdout

METRICS = ("ndcg", "precision", "recall", "mrr", "auc")
RANKERS = ("model", "popularity")
AUC_RIVALS = 1_000  # drawn evenly, so the estimate is unbiased; a smaller catalogue is used whole
QUESTIONS_PER_TASK = 256

Results = dict[str, dict[str, dict[str, float]]]  # by case, ranker and metric


@dataclass
class Exam:
    holdout: Holdout
    scorer: Scorer  # trained on `holdout.corpus`
    n: int


class Marks(NamedTuple):
    """One ranker's, for some questions."""

    values: Array  # questions by METRICS
    recommended: Array


def list_metrics(hits: Array, wanted: Array) -> Array:
    """NDCG, precision, recall and MRR, from which places hold a wanted item and how many are wanted."""
    places = np.arange(1, hits.shape[1] + 1)
    gains = 1 / np.log2(1 + places)
    ideal, found = np.cumsum(gains)[np.minimum(wanted, len(places)) - 1], hits.sum(axis=1)
    return np.column_stack(
        (hits @ gains / ideal, found / len(places), found / wanted, (hits / places).max(axis=1))
    )


def auc(wanted: Array, others: Array) -> float:
    """The chance that a wanted item outscores another. Ties count half."""
    others = np.sort(others)
    wins = np.searchsorted(others, wanted, "left") + np.searchsorted(others, wanted, "right")
    return float(wins.mean() / (2 * len(others))) if len(others) else 0.5


def _mark(exam: Exam, task: tuple[str, int]) -> tuple[Marks, Marks]:
    (case, first), scorer, corpus = task, exam.scorer, exam.holdout.corpus
    questions, allowed = exam.holdout.cases()[case]
    questions = questions.take(np.arange(first, min(first + QUESTIONS_PER_TASK, len(questions))))
    seen, candidates = questions.seen(corpus), np.flatnonzero(allowed)
    rivals = np.random.default_rng(first).choice(candidates, min(AUC_RIVALS, len(candidates)), replace=False)
    others = np.broadcast_to(rivals, (len(questions), len(rivals)))
    fair = ~(seen.hold(others) | questions.wanted.hold(others))
    queries, aucs = questions.queries(scorer, corpus), np.zeros((2, len(questions)))
    for at, query in enumerate(queries):
        rows, count = np.append(questions.wanted[at], rivals[fair[at]]), len(questions.wanted[at])
        popular = scorer.popularity[rows]
        for ranker, scores in enumerate((query.score(rows) if query.answered else popular, popular)):
            aucs[ranker, at] = auc(scores[:count], scores[count:])

    batch, excluded = Batch(scorer.tables(corpus), queries), (seen.bounds, seen.items)
    best, _ = top_n(
        batch.vectors,
        scorer.vectors,
        exam.n,
        biases=scorer.biases,
        allowed=allowed,
        excluded=excluded,
        adjust=batch.adjust,
    )
    popular, _ = top_n(
        np.ones((len(questions), 1)), scorer.popularity[:, None], exam.n, allowed=allowed, excluded=excluded
    )
    best[~batch.answered] = popular[~batch.answered]
    wanted = np.diff(questions.wanted.bounds)
    model, baseline = (
        Marks(
            np.column_stack((list_metrics(questions.wanted.hold(rows), wanted), areas)),
            np.unique(rows[rows >= 0]),
        )
        for rows, areas in zip((best, popular), aucs, strict=True)
    )
    return model, baseline


def mark(exam: Exam, progress: Progress = quiet, mapper: Mapper = run_here) -> dict[str, list[Marks]]:
    """For each case that has questions, the marks of each of RANKERS."""
    tasks = [
        (case, first)
        for case, (questions, _) in exam.holdout.cases().items()
        for first in range(0, len(questions), QUESTIONS_PER_TASK)
    ]
    parts: dict[str, list[tuple[Marks, Marks]]] = {}
    for done, ((case, _), marks) in enumerate(zip(tasks, mapper(_mark, exam, tasks), strict=True), 1):
        parts.setdefault(case, []).append(marks)
        progress("measuring", done, len(tasks))
    return {
        case: [Marks(*map(np.concatenate, zip(*ranker, strict=True))) for ranker in zip(*found, strict=True)]
        for case, found in parts.items()
    }


def measure(exam: Exam, progress: Progress = quiet, mapper: Mapper = run_here) -> Results:
    """Means over each case's questions. Coverage is the share of its items that are ever recommended."""
    results: Results = {}
    for case, rankers in mark(exam, progress, mapper).items():
        items = int(np.count_nonzero(exam.holdout.cases()[case][1]))
        for name, (values, recommended) in zip(RANKERS, rankers, strict=True):
            means = dict(zip(METRICS, values.mean(axis=0).tolist(), strict=True))
            results.setdefault(case, {})[name] = means | {"coverage": len(np.unique(recommended)) / items}
    return results
