"""The single runs that `benchmarks.paper` repeats. Test data never decides when training stops."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from benchmarks import baselines, datasets
from benchmarks.datasets import Dataset, with_ids
from benchmarks.splits import against_unseen, cold_split, warm_split
from foldin.arrays import Array
from foldin.trainer import Model
from foldin.trainer.matrix.checks import Matrix, entry_rows
from foldin.trainer.matrix.evaluation import ranking_metrics
from foldin.trainer.matrix.stopping import Pairs, mean_auc

DATASETS = {
    "CrossValidated": cache(datasets.crossvalidated),
    "MovieLens": cache(datasets.movielens_1m),
    "Quantum": cache(datasets.stackexchange_quantum),
}
MODELS = ("LSI-LR", "LSI-UP", "MF", "LightFM (tags)", "LightFM (tags + ids)", "LightFM (tags + about)")
LOSSES = ("logistic", "bpr", "warp", "warp-kos", "climf", "softmax")
POPULARITY = "popularity"
METRICS = {"auc": "AUC", "precision": "precision@10", "mrr": "MRR"}
MOST_EPOCHS = 100


class Trial(NamedTuple):
    dataset: str
    start: str
    dim: int
    seed: int


def _signed(dataset: Dataset, rng: np.random.Generator) -> Matrix:
    """As in the paper, an answer comes with three questions that its user left unanswered."""
    given = dataset.interactions
    return given if (given.data < 0).any() else against_unseen(given, given, rng, 3)


def _test_pairs(test: Matrix, users: int, rng: np.random.Generator) -> Pairs:
    """Those of a sample of the users who have an AUC, as LSI-LR fits a model for each."""
    rows, positive = entry_rows(test), test.data > 0
    kept = np.isin(rows, rng.permutation(np.intersect1d(rows[positive], rows[~positive]))[:users])
    return Pairs(rows[kept], test.indices[kept], positive[kept])


def compare_models(data: Path, trial: Trial, users: int) -> dict[str, float]:
    """Each model's AUC on one random split. All learn from the same data, less a tenth for validation."""
    dataset, rng = DATASETS[trial.dataset](data), np.random.default_rng(trial.seed)
    split = warm_split if trial.start == "warm" else cold_split
    rest, test = split(_signed(dataset, rng), rng)
    train, validation = split(rest, rng, 0.1)
    pairs, tags = _test_pairs(test, users, rng), dataset.item_features

    def products(user_vectors: Array, item_vectors: Array) -> Any:
        return np.einsum("ij,ij->i", user_vectors[pairs.users], item_vectors[pairs.items])

    def lightfm(*features: Matrix) -> Array:
        model = Model(trial.dim, "logistic", seed=trial.seed)
        model.fit(train, *features, epochs=MOST_EPOCHS, validation=validation, patience=3)
        return model.predict(pairs.users, pairs.items, *features)

    scores = [
        products(*baselines.lsi_lr(train, tags, trial.dim, np.unique(pairs.users))),
        products(*baselines.lsi_up(train, tags, trial.dim)),
        lightfm(),
        lightfm(tags),
        lightfm(with_ids(tags)),
    ]
    if dataset.user_features is not None:
        scores.append(lightfm(tags, with_ids(dataset.user_features)))
    return {model: mean_auc(pairs, found) for model, found in zip(MODELS, scores, strict=False)}


def similar_tags(data: Path, queries: tuple[str, Iterable[str]]) -> list[dict[str, str]]:
    """For some tags of a data set, the nearest by cosine among those on five items or more."""
    name, tags = queries
    dataset, rng = DATASETS[name](data), np.random.default_rng(0)
    train, validation = warm_split(_signed(dataset, rng), rng, 0.1)
    features, names = dataset.item_features, np.array(dataset.item_feature_names)
    model = Model(64, "logistic").fit(train, features, epochs=MOST_EPOCHS, validation=validation, patience=3)
    units = normalize(model.item_representations(sparse.eye_array(len(names))).embeddings)
    common = features.getnnz(axis=0) >= 5
    rows = []
    for tag in tags:
        others = common & (names != tag)
        nearest = names[others][np.argsort(-units[others] @ units[names == tag][0])[:5]]
        rows.append({"data": name, "tag": tag, "nearest": ", ".join(nearest)})
    return rows


def documented_split(data: Path, seed: int) -> float:
    """With the settings of LightFM's documentation: tags alone, WARP, 30 dimensions, 3 epochs."""
    train, test = datasets.crossvalidated_by_time(data)
    model = Model(30, "warp", l2=1e-6, seed=seed).fit(train.interactions, train.item_features, epochs=3)
    return float(model.evaluate(test, train.interactions, item_features=train.item_features)["auc"])


def _popularity_metrics(train: Matrix, test: Matrix) -> dict[str, Array]:
    """Everyone gets the items with the most users that they have not had."""
    users, items = (np.zeros((count, 1), np.float32) for count in train.shape)
    counts = train.getnnz(axis=0).astype(np.float32)
    return ranking_metrics(users, items, counts, sparse.csr_array(test), sparse.csr_array(train), 10, 1)


def losses_on_100k(data: Path, loss: str, seeds: Iterable[int]) -> list[dict[str, Any]]:
    """The comparison in Robert Kwieciński's lecture on LightFM (Adam Mickiewicz University, 2021).

    `loss` may also be POPULARITY, which counts the validation interactions too.
    """
    films = datasets.movielens_100k(data)
    metadata = films.item_features, films.user_features
    feature_sets = {"ids": (), "metadata": metadata, "metadata + ids": tuple(map(with_ids, metadata))}

    def measure(seed: int, *features: Matrix) -> dict[str, Any]:
        rng = np.random.default_rng(seed)
        rest, test = warm_split(films.positives, rng)
        if loss == POPULARITY:
            return _popularity_metrics(rest, test)
        train, validation = warm_split(rest, rng, 0.1)
        model = Model(10, loss, seed=seed)
        model.fit(train, *features, epochs=MOST_EPOCHS, validation=validation, patience=5)
        return model.evaluate(test, rest, 10, *features, per_user=True)

    rows = []
    for name, features in ({"": ()} if loss == POPULARITY else feature_sets).items():
        runs = [measure(seed, *features) for seed in seeds]
        means = {title: float(np.nanmean([run[metric] for run in runs])) for metric, title in METRICS.items()}
        rows.append({"loss": loss, "features": name} | means)
    return rows
