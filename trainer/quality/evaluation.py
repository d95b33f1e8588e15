"""Test foldin on a corpus's own latest interactions. Nothing stored or served is touched."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from foldin.batch.mapping import Mapper, run_here
from foldin.data.corpus import Corpus
from foldin.errors import InvalidInput
from foldin.model.events import is_timed
from foldin.progress import Progress, quiet
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.learner import Learner
from foldin.trainer.fit.validation.holdout import Holdout, hold_out
from foldin.trainer.fit.validation.metrics import Evaluation, measure

LATE_SHARE, NEW_SHARE, VISITOR_SHARE = 0.2, 0.1, 0.1
QUESTIONS = 2_000  # of each case, at most


def set_aside(corpus: Corpus, questions: int, seed: int) -> Holdout:
    random = np.random.default_rng(seed)
    holdout = hold_out(corpus, is_timed(corpus.histories), LATE_SHARE, NEW_SHARE, VISITOR_SHARE, random)
    if not any(len(asked) for asked, _ in holdout.cases().values()):
        raise InvalidInput("there are too few interactions to hold any out; it takes users with several each")
    return holdout.sample(questions, random)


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
    learner = Learner.fit(holdout.corpus, settings, threads, progress)
    return {
        "evaluated_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "n": n,
        "held_out": "latest" if is_timed(corpus.histories) else "random",
        "settings": settings.model_dump(),
        "questions": {case: len(asked) for case, (asked, _) in holdout.cases().items()},
        "results": measure(Evaluation(holdout, learner.scorer(threads), n), progress, mapper),
    }
