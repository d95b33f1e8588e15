"""Search the few settings that matter, a group at a time, on the split that `evaluate` uses."""

from collections.abc import Iterator
from typing import Any

from foldin.batch.mapping import Mapper, run_here
from foldin.corpus import Corpus
from foldin.errors import RejectedModel
from foldin.model_settings import ModelSettings
from foldin.progress import Progress, quiet
from foldin.trainer.evaluation import QUESTIONS, set_aside
from foldin.trainer.holdout import Holdout
from foldin.trainer.learner import Learner
from foldin.trainer.metrics import Exam, measure

# Each round tries these, one change at a time, on the best settings so far.
ROUNDS: tuple[dict[str, tuple[Any, ...]], ...] = (
    {"loss": ("softmax", "warp", "bpr", "logistic")},
    {"dim": (32, 64, 128, 256)},
    {"temperature": (0.08, 0.15, 0.3), "l2": (1e-4, 1e-2)},
    {"learning_rate": (0.02, 0.05, 0.2)},
)
MARGIN = 1.01  # training twice with the same settings differs by about this much

Trial = dict[str, Any]


def _try(holdout: Holdout, settings: dict[str, Any]) -> Trial:
    """On one thread, so that a cluster's result equals the local one."""
    try:
        learner = Learner.fit(holdout.corpus, ModelSettings(**settings))
    except RejectedModel as error:
        return {"settings": settings, "score": 0.0, "ndcg": {}, "rejected": str(error)}
    ndcg = {case: of["model"]["ndcg"] for case, of in measure(Exam(holdout, learner.scorer(), 10)).items()}
    counts = {case: len(holdout.cases()[case][0]) for case in ndcg}
    score = sum(ndcg[case] * count for case, count in counts.items()) / sum(counts.values())
    return {"settings": settings, "score": score, "ndcg": ndcg}


def _variants(settings: dict[str, Any], choices: dict[str, tuple[Any, ...]]) -> Iterator[dict[str, Any]]:
    idle = "l2" if settings["loss"] == "softmax" else "temperature"
    return (settings | {name: value} for name, values in choices.items() if name != idle for value in values)


def tune(
    corpus: Corpus,
    settings: ModelSettings,
    *,
    questions: int = QUESTIONS,
    progress: Progress = quiet,
    mapper: Mapper = run_here,
) -> dict[str, Any]:
    """Every trial, scored by mean NDCG@10 over all questions, and the winner. `settings` go first."""
    holdout, trials = set_aside(corpus, questions, settings.seed), list[Trial]()
    best: Trial = {"settings": settings.model_dump()}
    for choices in ROUNDS:
        tried = [trial["settings"] for trial in trials]
        tasks = [
            task for task in _variants(best["settings"], choices) if task not in [*tried, best["settings"]]
        ]
        tasks = tasks if trials else [best["settings"], *tasks]
        stage = (
            f"trying {' and '.join(name for name in choices if tasks[-1][name] != best['settings'][name])}"
        )
        progress(stage, 0, len(tasks))
        for done, trial in enumerate(mapper(_try, holdout, tasks), 1):
            trials.append(trial)
            progress(stage, done, len(tasks))
        best = best if "score" in best else trials[0]
        if (leader := max(trials, key=lambda trial: trial["score"]))["score"] > MARGIN * best["score"]:
            best = leader
    if "rejected" in best:
        raise RejectedModel(f"every trial was rejected: {best['rejected']}")
    changes = {name: value for name, value in best["settings"].items() if value != getattr(settings, name)}
    return {"trials": trials, "best": best, "changes": changes}
