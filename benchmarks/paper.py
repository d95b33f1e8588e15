"""The experiments of Kula 2015, "Metadata Embeddings for User and Item Cold-start Recommendations", on the
nearest public data; LightFM's documented CrossValidated split; and losses and features on MovieLens 100K."""

import itertools
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks import experiments, report
from benchmarks.experiments import MODELS, Trial
from foldin.trainer import Model

DIM = 64
DIMS = (4, 8, 16, 32, 64, 128, 256)
STARTS = ("warm", "cold")
# Table 1 of the paper, in the order of MODELS. Its MovieLens is the 10M set, with the Tag Genome.
PUBLISHED = {
    ("CrossValidated", "warm"): (0.662, 0.636, 0.541, 0.675, 0.682, 0.695),
    ("CrossValidated", "cold"): (0.660, 0.637, 0.508, 0.675, 0.674, 0.696),
    ("MovieLens", "warm"): (0.686, 0.687, 0.762, 0.744, 0.763),
    ("MovieLens", "cold"): (0.690, 0.681, 0.500, 0.707, 0.716),
}
PUBLISHED_DOCUMENTED_SPLIT = 0.703
TAGS = {"CrossValidated": ("regression", "mcmc", "survival"), "MovieLens": ("animation", "bond", "art house")}
COMPARED = (experiments.POPULARITY, *experiments.LOSSES)
LOSSES_TITLE = "Losses and features on MovieLens 100K"

Results = dict[Trial, dict[str, float]]


def aucs(results: Results, dataset: str, start: str, dim: int, model: str) -> list[float]:
    """One for each repetition."""
    chosen = (found for trial, found in results.items() if trial[:3] == (dataset, start, dim))
    return [found[model] for found in chosen if model in found]


def accuracy(results: Results) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{"model": model} for model in MODELS]
    for dataset, start in itertools.product(experiments.DATASETS, STARTS):
        published = PUBLISHED.get((dataset, start), ())
        for row, model, theirs in itertools.zip_longest(rows, MODELS, published):
            ours = aucs(results, dataset, start, DIM, model)
            cell = f"{np.mean(ours):.3f} ± {np.std(ours) / max(len(ours) - 1, 1) ** 0.5:.3f}" if ours else ""
            row[f"{dataset} {start}"] = f"{cell} ({theirs:.3f})".strip() if theirs else cell
    return rows


def reversals(results: Results) -> list[dict[str, Any]]:
    """Pairs of models that come out in the other order than in the paper."""
    rows = []
    for (dataset, start), published in PUBLISHED.items():
        measured = ((model, aucs(results, dataset, start, DIM, model)) for model in MODELS)
        scored = [
            (m, theirs, np.mean(ours)) for (m, ours), theirs in zip(measured, published, strict=False) if ours
        ]
        for (first, theirs, ours), (second, their_other, our_other) in itertools.permutations(scored, 2):
            if theirs > their_other and ours < our_other:
                leads = {"its lead there": theirs - their_other, "here": float(ours - our_other)}
                rows.append(
                    {"experiment": f"{dataset} {start}", "the paper's winner": first, "over": second} | leads
                )
    return rows


def draw(out: Path, results: Results, repetitions: int) -> None:
    with report.plot(out, "paper", len(TAGS)) as panels:
        for panel, dataset in zip(panels, TAGS, strict=True):
            for model in MODELS:
                line = [aucs(results, dataset, "cold", dim, model)[:repetitions] for dim in DIMS]
                if all(line) and model != "MF":
                    panel.plot(DIMS, np.mean(line, axis=1), "o-", label=model, markersize=4)
            panel.set_xscale("log", base=2)
            panel.set_xticks(DIMS, [str(dim) for dim in DIMS])
            panel.set(title=f"{dataset}, new items", xlabel="dimension")
        panels[0].set_ylabel("mean per-user AUC")
        panels[0].legend(frameon=False, fontsize="small")


def main() -> None:
    parser = report.options(__doc__)
    parser.add_argument(
        "--repetitions", type=int, default=10, help="the plot and MovieLens 100K take a fifth"
    )
    parser.add_argument("--users", type=int, default=1000, help="test users drawn for each repetition")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--losses", action="store_true", help="run only the comparison of losses")
    arguments = parser.parse_args()
    data, every, few = arguments.data, range(arguments.repetitions), range(-(-arguments.repetitions // 5))
    losses = partial(experiments.losses_on_100k, seeds=few)
    if arguments.losses:
        rows = [row for loss in COMPARED for row in losses(data, loss)]
        report.publish(arguments.out, "losses", {LOSSES_TITLE: rows})
        return
    for dim in DIMS:  # compiled here once, and not by every process
        Model(dim).fit(sparse.eye_array(2), epochs=1)
    trials = [Trial(*trial) for trial in itertools.product(experiments.DATASETS, STARTS, [DIM], every)]
    trials += [Trial(*trial) for trial in itertools.product(TAGS, ["cold"], DIMS, few) if trial not in trials]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.processes, spawn, threadpool_limits, (1,)) as pool:

        def run(name: str, task: Callable[..., Any], over: Iterable[Any]) -> list[Any]:
            work, console = list(over), Console(stderr=True)
            return list(track(pool.map(partial(task, data), work), name, len(work), console=console))

        found = run("The paper", partial(experiments.compare_models, users=arguments.users), trials)
        similar = run("Similar tags", experiments.similar_tags, TAGS.items())
        documented = run("The documented split", experiments.documented_split, every)
        slides = run("MovieLens 100K", losses, COMPARED)
    results = dict(zip(trials, found, strict=True))
    split = {"published": PUBLISHED_DOCUMENTED_SPLIT, "mean": np.mean(documented), "lowest": min(documented)}
    tables = {
        f"Mean per-user AUC ± its standard error at {DIM} dimensions (published)": accuracy(results),
        "Where the paper's order does not hold": reversals(results),
        "Similar tags": list(itertools.chain(*similar)),
        "AUC on LightFM's documented CrossValidated split": [split],
        LOSSES_TITLE: list(itertools.chain(*slides)),
    }
    report.publish(arguments.out, "paper", tables)
    draw(arguments.out, results, len(few))


if __name__ == "__main__":
    main()
