"""Whole `fit` calls on MovieLens 1M, beside LightFM and implicit, at equal AUC.

A peer trains for `--epochs`. foldin trains for as many, or for more if it needs them to come within
0.002 of the peer's AUC, and is timed for all of them. Compiling is not timed: it happens once and is cached.
"""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from lightfm import LightFM
from threadpoolctl import threadpool_limits

from benchmarks import datasets, report
from benchmarks.splits import against_unseen, warm_split
from foldin.arrays import Array
from foldin.trainer import Model
from foldin.trainer.matrix.checks import Matrix, entry_rows
from foldin.trainer.matrix.stopping import Pairs, mean_auc

LOSSES = ("logistic", "bpr", "warp", "warp-kos")
THREADS = [1, 2]
TOLERANCE = 0.002
LEARNING_RATE = 0.05


@dataclass(frozen=True)
class Case:
    loss: str
    interactions: Matrix
    features: Matrix | None
    dim: int
    threads: int
    test: Pairs

    def auc(self, users: Array, items: Array, biases: Array | float) -> float:
        return mean_auc(self.test, (users @ items.T + biases)[self.test.users, self.test.items])


@dataclass(frozen=True)
class Result:
    seconds: float
    auc: float
    epochs: int


def fit_lightfm(case: Case, epochs: int) -> Result:
    model = LightFM(case.dim, loss=case.loss, learning_rate=LEARNING_RATE, random_state=0)
    fit = partial(model.fit, case.interactions.tocoo(), item_features=case.features, num_threads=case.threads)
    seconds = report.timed(partial(fit, epochs=epochs))
    biases, items = model.get_item_representations(case.features)
    return Result(seconds, case.auc(model.user_embeddings, items, biases), epochs)


def fit_implicit(case: Case, epochs: int) -> Result:
    model = BayesianPersonalizedRanking(
        case.dim, LEARNING_RATE, iterations=epochs, num_threads=case.threads, random_state=0
    )
    seconds = report.timed(partial(model.fit, case.interactions, show_progress=False))
    return Result(seconds, case.auc(model.user_factors, model.item_factors, 0), epochs)


def fit_foldin(case: Case, peer: Result) -> Result:
    model = Model(case.dim, case.loss, LEARNING_RATE, case.threads)
    fit = partial(model.fit, case.interactions, case.features)

    def auc() -> float:
        return case.auc(model.user_representations().embeddings, *model.item_representations(case.features))

    fit(epochs=peer.epochs)
    while auc() < peer.auc - TOLERANCE and model.epochs_trained < 3 * peer.epochs:
        model.fit_partial(case.interactions, case.features)
    epochs = model.epochs_trained
    return Result(report.timed(partial(fit, epochs=epochs)), auc(), epochs)


def compare(case: Case, fit_peer: Callable[[Case, int], Result], epochs: int) -> dict[str, Any]:
    peer = fit_peer(case, epochs)
    ours = fit_foldin(case, peer)
    return {
        "loss": case.loss,
        "features": "ids" if case.features is None else "ids + tags",
        "dim": case.dim,
        "threads": case.threads,
        "peer s": peer.seconds,
        "foldin s": ours.seconds,
        "speed-up": peer.seconds / ours.seconds,
        "peer AUC": peer.auc,
        "foldin AUC": ours.auc,
        "foldin epochs": ours.epochs,
    }


def cases(data: Path, losses: list[str], dims: list[int], threads: list[int]) -> list[Case]:
    """The logistic loss has to tell likes from dislikes; the others, likes from unseen films."""
    films = datasets.movielens_1m(data)
    rng = np.random.default_rng(0)
    train, test = warm_split(films.interactions, rng)
    ranked = against_unseen(test.maximum(0), films.positives, rng, 1)
    tasks = {loss: (train, test) if loss == "logistic" else (train.maximum(0), ranked) for loss in losses}
    grid = itertools.product(tasks.items(), (None, datasets.with_ids(films.item_features)), dims, threads)
    return [
        Case(loss, seen, features, dim, cores, Pairs(entry_rows(held), held.indices, held.data > 0))
        for (loss, (seen, held)), features, dim, cores in grid
    ]


def summary(name: str, ratios: list[float]) -> dict[str, Any]:
    mean = statistics.geometric_mean(ratios)
    return {"speed-up": name, "geometric mean": mean, "lowest": min(ratios), "highest": max(ratios)}


def summaries(lightfm: list[dict[str, Any]], implicit: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = [
        summary("over LightFM", [row["speed-up"] for row in lightfm]),
        summary("over implicit, BPR on ids", [row["speed-up"] for row in implicit]),
    ]
    for features in ("ids", "ids + tags"):
        paces = [row["foldin s"] / row["foldin epochs"] for row in lightfm if row["features"] == features]
        gains = [one / two for one, two in zip(paces[::2], paces[1::2], strict=True)]
        rows.append(summary(f"two threads over one, {features}", gains))
    return rows


def draw(out: Path, rows: list[dict[str, Any]]) -> None:
    with report.plot(out, "training", len(LOSSES)) as panels:
        for panel, loss in zip(panels, LOSSES, strict=True):
            for features, threads in itertools.product(("ids", "ids + tags"), THREADS):
                line = [
                    r for r in rows if (r["loss"], r["features"], r["threads"]) == (loss, features, threads)
                ]
                style = ("C0" if features == "ids" else "C1") + ("o-" if threads == 1 else "s--")
                label = f"{features}, {threads} thread{'s' * (threads - 1)}"
                panel.plot([r["dim"] for r in line], [r["speed-up"] for r in line], style, label=label)
            panel.set(title=loss, xlabel="dimension", ylim=(0, 1.1 * max(r["speed-up"] for r in rows)))
        panels[0].set_ylabel("times LightFM's speed, at equal AUC")
        panels[-1].legend(frameon=False)


def main() -> None:
    parser = report.options(__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[20, 50, 64])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=list(LOSSES))
    parser.add_argument("--threads", type=int, nargs="+", default=THREADS)
    arguments = parser.parse_args()
    grid = cases(arguments.data, arguments.losses, arguments.dims, arguments.threads)
    # Idle BLAS threads spin for a while after scoring, on the cores that the next fit needs.
    with threadpool_limits(1, "blas"):
        lightfm = [compare(case, fit_lightfm, arguments.epochs) for case in grid]
        plain_bpr = [case for case in grid if case.loss == "bpr" and case.features is None]
        implicit = [compare(case, fit_implicit, 10) for case in plain_bpr]
    tables = {"Beside LightFM": lightfm} | ({"Beside implicit": implicit} if implicit else {})
    if (arguments.losses, arguments.threads) == (list(LOSSES), THREADS):  # The rest needs the whole grid.
        tables["Summary"] = summaries(lightfm, implicit)
        draw(arguments.out, lightfm)
    report.publish(arguments.out, "training", tables)


if __name__ == "__main__":
    main()
