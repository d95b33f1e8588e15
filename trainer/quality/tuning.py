"""Search the few settings that matter, a group at a time, on the split that `evaluate` uses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.batch.mapping import Mapper, run_here
from foldin.data.corpus import Corpus
from foldin.errors import RejectedModel
from foldin.progress import Progress, quiet
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.learner import Learner
from foldin.trainer.fit.validation.holdout import Holdout
from foldin.trainer.fit.validation.metrics import Evaluation, query_metrics
from foldin.trainer.quality.evaluation import QUESTIONS, set_aside

# Each round tries these, one change at a time, on the best settings so far.
ROUNDS: tuple[dict[str, tuple[Any, ...]], ...] = (
    {"loss": ("softmax", "warp", "bpr", "logistic")},
    {"dim": (32, 64, 128, 256)},
    {"temperature": (0.08, 0.15, 0.3), "l2": (1e-4, 1e-2)},
    {"learning_rate": (0.02, 0.05, 0.2)},
)
MARGIN = 0.01  # training twice with the same settings differs by about this share
STANDARD_ERRORS = 2  # of the gain over the same questions, that a change must also clear


class Trial(NamedTuple):
    settings: dict[str, Any]
    used: dict[str, Any]  # the same, with the dimension and learning rate that foldin chose
    ndcg: dict[str, Array]  # by case, each question's; no cases if the model was rejected

    @property
    def gains(self) -> Array:
        return np.concatenate(list(self.ndcg.values()) or [np.zeros(1)])

    def beats(self, other: "Trial") -> bool:
        if not self.ndcg or not other.ndcg:
            return bool(self.ndcg)
        gains = self.gains - other.gains
        noise = STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
        return bool(gains.mean() > max(noise, MARGIN * other.gains.mean()))

    def described(self) -> dict[str, Any]:
        ndcg = {case: float(gains.mean()) for case, gains in self.ndcg.items()}
        return {
            "settings": self.settings,
            "score": float(self.gains.mean()),
            "ndcg": ndcg,
            "rejected": not ndcg,
        }


def _try(holdout: Holdout, settings: dict[str, Any]) -> Trial:
    """On one thread, so that a cluster's result equals the local one."""
    try:
        learner = Learner.fit(holdout.corpus, ModelSettings(**settings))
    except RejectedModel:
        return Trial(settings, settings, {})
    used = settings | {"dim": learner.config.dim, "learning_rate": learner.config.learning_rate}
    marks = query_metrics(Evaluation(holdout, learner.scorer(), 10))
    return Trial(settings, used, {case: model.values[:, 0] for case, (model, _) in marks.items()})


def _variants(best: Trial, choices: dict[str, tuple[Any, ...]]) -> Iterator[dict[str, Any]]:
    idle = "l2" if best.settings["loss"] == "softmax" else "temperature"
    for name, values in choices.items():
        yield from (
            best.settings | {name: value} for value in values if name != idle and value != best.used[name]
        )


def tune(
    corpus: Corpus,
    settings: ModelSettings,
    *,
    questions: int = QUESTIONS,
    progress: Progress = quiet,
    mapper: Mapper = run_here,
) -> dict[str, Any]:
    """Every trial, scored by mean NDCG@10 over all questions, and the winner. `settings` go first."""
    holdout, given = set_aside(corpus, questions, settings.seed), settings.model_dump()
    trials: list[Trial] = []
    best = Trial(given, given, {})
    for number, choices in enumerate(ROUNDS, 1):
        tasks = [*([] if trials else [given]), *_variants(best, choices)]
        progress(stage := f"tuning, round {number} of {len(ROUNDS)}", 0, len(tasks))
        for done, trial in enumerate(mapper(_try, holdout, tasks), 1):
            trials.append(trial)
            progress(stage, done, len(tasks))
        best = best if best.ndcg else trials[0]
        better = [trial for trial in trials if trial.beats(best)]
        best = max(better, key=lambda trial: float(trial.gains.mean()), default=best)
    if not best.ndcg:
        raise RejectedModel("every trial diverged or collapsed; lower the learning_rate or l2 setting")
    changes = {name: value for name, value in best.settings.items() if value != given[name]}
    return {"trials": [trial.described() for trial in trials], "best": best.described(), "changes": changes}
