"""Test foldin on a corpus's own latest interactions. Nothing stored or served is touched."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from foldin.arrays import Array
from foldin.batch.mapping import Mapper, run_here
from foldin.data.corpus import Corpus
from foldin.errors import InvalidInput
from foldin.model.events import is_timed
from foldin.model.shopping import Shopping
from foldin.progress import Progress, quiet
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.learner import Learner
from foldin.trainer.fit.shopping import fit_shopping
from foldin.trainer.fit.validation.holdout import Holdout, hold_out
from foldin.trainer.fit.validation.metrics import METRICS, RANKERS, Evaluation, QueryMetrics, query_metrics
from foldin.trainer.quality.asking import ask
from foldin.trainer.quality.intervals import gain, interval
from foldin.trainer.quality.next_actions import NextActions

LATE_SHARE, NEW_SHARE, VISITOR_SHARE = 0.2, 0.1, 0.1
QUESTIONS = 2_000  # of each case, at most


def set_aside(corpus: Corpus, questions: int, seed: int) -> Holdout:
    random = np.random.default_rng(seed)
    holdout = hold_out(corpus, is_timed(corpus.histories), LATE_SHARE, NEW_SHARE, VISITOR_SHARE, random)
    if not any(len(asked) for asked, _ in holdout.cases().values()):
        raise InvalidInput("there are too few interactions to hold any out; it takes users with several each")
    return holdout.sample(questions, random)


def _add_case(report: dict[str, Any], case: str, rankers: dict[str, QueryMetrics], allowed: Array) -> None:
    """`rankers` holds the model, then its baseline. Coverage is a share of the `allowed` items."""
    results, intervals = {}, {}
    for ranker, (values, recommended) in rankers.items():
        columns = dict(zip(METRICS, values.T, strict=False))  # some cases have no AUC, which comes last
        coverage = len(np.unique(recommended)) / int(np.count_nonzero(allowed))
        results[ranker] = {name: float(column.mean()) for name, column in columns.items()} | {
            "coverage": coverage
        }
        intervals[ranker] = {name: interval(column) for name, column in columns.items()}
    model, baseline = (metrics.values[:, METRICS.index("ndcg")] for metrics in rankers.values())
    parts = {
        "questions": len(model),
        "results": results,
        "intervals": intervals,
        "gains": gain(model, baseline),
    }
    for part, value in parts.items():
        report.setdefault(part, {})[case] = value


def evaluate(
    corpus: Corpus,
    settings: ModelSettings,
    *,
    n: int = 10,
    questions: int = QUESTIONS,
    threads: int = 1,
    progress: Progress = quiet,
    mapper: Mapper = run_here,
) -> dict[str, Any]:
    """Train without the latest interactions, some items and some users; then ask for what was left out."""
    holdout = set_aside(corpus, questions, settings.seed)
    scorer = Learner.fit(holdout.corpus, settings, threads, progress).scorer(threads)
    timed = is_timed(corpus.histories)
    report: dict[str, Any] = {
        "evaluated_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "n": n,
        "held_out": "latest" if timed else "random",
        "settings": settings.model_dump(),
    }
    for name, metrics in query_metrics(Evaluation(holdout, scorer, n), progress, mapper).items():
        _add_case(report, name, dict(zip(RANKERS, metrics, strict=True)), holdout.cases()[name][1])
    if timed:
        shopping = Shopping.build(holdout.corpus, fit_shopping(holdout.corpus, settings.seed))
        actions = NextActions(corpus, holdout, questions, np.random.default_rng(settings.seed))
        for name, case in actions.cases():
            model, rule = ask(case, scorer, shopping, actions.allowed, n, progress, mapper)
            _add_case(report, name, {"model": model, case.rule_name: rule}, actions.allowed)
    return report
