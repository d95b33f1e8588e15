"""The paper's model on SciPy matrices: Kula 2015, "Metadata Embeddings for User and Item Cold-start
Recommendations". A user or an item is the weighted sum of its features' embeddings and biases."""

import json
from collections.abc import Callable
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from foldin.arrays import NO_ROWS, Array, append_rows, grow_to
from foldin.arrays.rowset import RowSet
from foldin.errors import InvalidInput
from foldin.index import top_n
from foldin.progress import Progress, quiet
from foldin.retrieval.picking import best_allowed
from foldin.trainer.kernels import softmax_passes
from foldin.trainer.kernels.descent import LOSSES, Descent, Objective, row_width, vectors
from foldin.trainer.matrix.checks import Matrix, as_csr, as_features, check_shape, entry_rows, pad_to
from foldin.trainer.matrix.evaluation import ranking_metrics
from foldin.trainer.matrix.feature_table import FeatureTable
from foldin.trainer.matrix.rows import readable, take_rows
from foldin.trainer.matrix.softmax import softmax_epoch, softmax_vectors
from foldin.trainer.matrix.stopping import Pairs, mean_auc, validation_pairs

FORMAT = 1  # of a saved model
PAIRS_AT_ONCE = 2048  # their vectors stay in the processor's cache
FEW_ITEMS = 0.1  # A smaller share of the items is quicker to score one by one.


class Representations(NamedTuple):
    """A pair's score is the dot product of its embeddings plus both biases."""

    embeddings: Array
    biases: Array


def _check_number(name: str, value: Any, kind: type, low: float, high: float) -> None:
    if not isinstance(value, kind) or not low <= value <= high:  # type: ignore[operator]
        noun = "an integer" if kind is Integral else "a number"
        raise InvalidInput(f"{name} must be {noun} from {low:g} to {high:g}, not {value!r}")


class Model:
    """Learns embeddings of features from interactions, by Adagrad on `threads` Hogwild threads.

    `loss` is "logistic", "bpr", "warp", "warp-kos", "climf" or "softmax".
    `l2` shrinks a feature each time that it is updated.
    `negatives` is how many unseen items the logistic loss draws for each positive: by default 3 when nearly
    all interactions are positive, and otherwise none. On one thread, a `seed` always gives the same model.
    """

    def __init__(
        self,
        dim: int = 64,
        loss: str = "warp",
        learning_rate: float = 0.05,
        threads: int = 1,
        seed: int = 0,
        l2: float = 0.0,
        negatives: int | None = None,
    ) -> None:
        if loss not in (*LOSSES, "softmax"):
            raise InvalidInput(f"loss must be {', '.join(LOSSES)} or softmax, not {loss!r}")
        _check_number("dim", dim, Integral, 1, 1024)
        _check_number("learning_rate", learning_rate, Real, 1e-9, 10)
        _check_number("threads", threads, Integral, 1, 1024)
        _check_number("seed", seed, Integral, 0, np.inf)
        _check_number("l2", l2, Real, 0, 1e6)
        _check_number("negatives", 0 if negatives is None else negatives, Integral, 0, 100)
        self.objective = Objective(loss, int(dim), float(learning_rate), float(l2), negatives)
        self.threads, self.seed = int(threads), int(seed)
        self.epochs_trained = 0
        self.validation_aucs: list[float] = []  # after each epoch of the latest call
        self._sides: tuple[FeatureTable, FeatureTable] | None = None

    def fit(
        self,
        interactions: Matrix,
        item_features: Matrix | None = None,
        user_features: Matrix | None = None,
        epochs: int = 10,
        **options: Any,
    ) -> Self:
        """Train from scratch. Takes the arguments of `fit_partial`."""
        earlier = self._sides, self.epochs_trained
        self._sides, self.epochs_trained = None, 0
        try:
            return self.fit_partial(interactions, item_features, user_features, epochs, **options)
        except (InvalidInput, TypeError):
            self._sides, self.epochs_trained = earlier
            raise

    def fit_partial(
        self,
        interactions: Matrix,
        item_features: Matrix | None = None,
        user_features: Matrix | None = None,
        epochs: int = 1,
        *,
        sample_weight: Matrix | None = None,
        validation: Matrix | None = None,
        patience: int = 2,
        progress: Progress = quiet,
    ) -> Self:
        """Resume training. The matrices may have more rows and columns than before.

        `interactions` is users by items. A value's sign says whether it is positive, and its size, times
        `sample_weight` at the same place, is its weight, which counts up to 100. A feature matrix is rows by
        features; None means one feature for each row. Given `validation`, shaped like `interactions`,
        training stops after `patience` epochs without a better AUC on it, and the best epoch's model is kept.
        """
        _check_number("epochs", epochs, Integral, 0, np.inf)
        _check_number("patience", patience, Integral, 1, np.inf)
        matrix = as_csr(interactions, "interactions")
        features = (
            as_features(user_features, "user_features", matrix.shape[0]),
            as_features(item_features, "item_features", matrix.shape[1]),
        )
        pairs = None
        if validation is not None:
            pairs = validation_pairs(as_csr(validation, "validation"), matrix, self.seed)
        if sample_weight is not None:
            matrix = _weighted(matrix, as_csr(sample_weight, "sample_weight"))
        self._grow(features, matrix.shape)
        self._train(self._prepare(matrix, *features), epochs, pairs, features, patience, progress)
        return self

    def predict(
        self,
        user_rows: Any,
        item_rows: Any,
        item_features: Matrix | None = None,
        user_features: Matrix | None = None,
    ) -> Array:
        """Scores of pairs, before any sigmoid. Rows broadcast, so one user may go with many items."""
        features = readable(user_features, "user_features"), readable(item_features, "item_features")
        return self._scores((user_rows, item_rows), features)

    def recommend(
        self,
        user_rows: Any,
        n: int = 10,
        exclude: Matrix | None = None,
        item_features: Matrix | None = None,
        user_features: Matrix | None = None,
    ) -> tuple[Array, Array]:
        """Each user's `n` best item rows and their scores, best first. Both have shape `user_rows` by `n`.

        `exclude` is users by items, such as the training matrix: an item with a value there is left out.
        If fewer than `n` items remain, the rest of the list is row -1 with the score -inf.
        """
        _check_number("n", n, Integral, 0, np.inf)
        of_users, of_items = (
            readable(user_features, "user_features"),
            readable(item_features, "item_features"),
        )
        rows, count = self._learned[0].known_rows(user_rows, of_users), self._learned[1].count(of_items)
        users, excluded = self._represent(0, of_users, rows.ravel()), None
        if (exclude := readable(exclude, "exclude")) is not None:
            check_shape(exclude, "exclude", self._learned[0].count(of_users), count)
            excluded = take_rows(exclude, "exclude", rows.ravel())[:2]
        if rows.size == 1:  # Copying the items' vectors for a matrix product would cost more than the rest.
            best, scores = _best(self._matches(users.embeddings[0], of_items), n, excluded)
        else:
            items, biases = self._represent(1, of_items)
            best, scores = top_n(
                users.embeddings, items, n, biases=biases, excluded=excluded, threads=self.threads
            )
        return best.reshape(*rows.shape, n), (scores + users.biases[:, None]).reshape(*rows.shape, n)

    def evaluate(
        self,
        test: Matrix,
        train: Matrix | None = None,
        n: int = 10,
        item_features: Matrix | None = None,
        user_features: Matrix | None = None,
        *,
        per_user: bool = False,
    ) -> dict[str, Any]:
        """Mean precision, recall and NDCG at `n`, MRR and AUC, over the users with a positive in `test`.

        Each user's ranking has all the items but those that they have in `train`. With `per_user`, each
        metric is an array with a value for each user, which is NaN for one who has no positive in `test`.
        """
        _check_number("n", n, Integral, 1, np.inf)
        users, items = self.user_representations(user_features), self.item_representations(item_features)
        shape = len(users.biases), len(items.biases)
        seen = None if train is None else pad_to(train, "train", *shape)
        found = ranking_metrics(users.embeddings, *items, pad_to(test, "test", *shape), seen, n, self.threads)
        return found if per_user else {name: float(np.nanmean(values)) for name, values in found.items()}

    def user_representations(self, user_features: Matrix | None = None) -> Representations:
        """For each row of `user_features`. An identity matrix gives those of the features themselves."""
        return Representations(*map(np.copy, self._represent(0, readable(user_features, "user_features"))))

    def item_representations(self, item_features: Matrix | None = None) -> Representations:
        """For each row of `item_features`. An identity matrix gives those of the features themselves."""
        return Representations(*map(np.copy, self._represent(1, readable(item_features, "item_features"))))

    def save(self, path: str | Path) -> None:
        """Write everything that `load` needs to predict and to resume. The file holds no pickle."""
        users, items = self._learned
        settings = {**self.objective._asdict(), "threads": self.threads, "seed": self.seed}
        state = [FORMAT, settings, self.epochs_trained, users.described, items.described]
        with open(path, "wb") as file:
            np.savez(file, state=json.dumps(state, default=int), users=users.table, items=items.table)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            with np.load(path) as file:
                version, settings, epochs, *described = json.loads(file["state"].item())
                stored = file["users"], file["items"]
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise InvalidInput(f"{path} is not a whole file that Model.save wrote") from error
        if version != FORMAT:
            raise InvalidInput(f"{path} is a model of format {version}; this version reads {FORMAT}")
        model = cls(**settings)
        tables = (append_rows(model._empty_table(), table) for table in stored)
        users, items = map(FeatureTable, ("user", "item"), tables, described)
        model._sides, model.epochs_trained = (users, items), epochs
        return model

    def _empty_table(self) -> Array:
        width_of = softmax_passes.row_width if self.objective.loss == "softmax" else row_width
        return np.zeros((0, width_of(self.objective.dim)), np.float32)

    @property
    def _learned(self) -> tuple[FeatureTable, FeatureTable]:
        if self._sides is None:
            raise InvalidInput("the model is not trained yet; call fit first")
        return self._sides

    def _grow(self, features: tuple[Matrix, Matrix], shape: tuple[int, int]) -> None:
        sides = self._sides or (
            FeatureTable("user", self._empty_table()),
            FeatureTable("item", self._empty_table()),
        )
        widths = [side.width(given, rows) for side, given, rows in zip(sides, features, shape, strict=True)]
        for side, given, width in zip(sides, features, widths, strict=True):
            side.table, side.described = grow_to(side.table, width), given is not None
        self._sides = sides

    def _prepare(self, matrix: Matrix, user_features: Matrix, item_features: Matrix) -> Callable[[int], None]:
        """A function that runs one epoch from a seed."""
        if not matrix.nnz:
            return lambda _seed: None
        if self.objective.loss == "softmax":
            tables = self._learned[0].table, self._learned[1].table
            return softmax_epoch(self.objective, tables, (user_features, item_features), matrix, self.threads)
        users, items = self._learned[0].side(user_features), self._learned[1].side(item_features)
        samples = entry_rows(matrix), matrix.indices, matrix.data
        return Descent(self.objective, users, items, *samples, matrix.shape[1], threads=self.threads).epoch

    def _train(
        self,
        epoch: Callable[[int], None],
        epochs: int,
        pairs: Pairs | None,
        features: tuple[Matrix, Matrix],
        patience: int,
        progress: Progress,
    ) -> None:
        aucs = self.validation_aucs = []
        best: list[Array] = []
        for done in range(1, epochs + 1):
            # Counting epochs across calls makes resuming the same as not stopping.
            epoch(self.seed << 32 | self.epochs_trained)
            self.epochs_trained += 1
            progress("training", done, epochs)
            if pairs is None:
                continue
            aucs.append(mean_auc(pairs, self._scores((pairs.users, pairs.items), features)))
            stale = len(aucs) - 1 - int(np.argmax(aucs))
            if not stale:
                best = [side.table.copy() for side in self._learned]
            elif stale == patience or done == epochs:
                for side, table in zip(self._learned, best, strict=True):
                    side.table[:] = table
                self.epochs_trained -= stale
                return

    def _represent(self, side: int, features: Matrix | None, rows: Array | None = None) -> Representations:
        """The result may be a view of the model's own table."""
        self._learned[side].check(features)
        sums = self._learned[side].sums(features, rows)
        loss, dim, *_ = self.objective
        parts = softmax_vectors(sums, dim, of_users=side == 0) if loss == "softmax" else vectors(sums, dim)
        return Representations(*parts)

    def _matches(self, user: Array, features: Matrix | None, rows: Array | None = None) -> Array:
        """The items' scores for one user's embedding, less that user's bias."""
        learned = self._learned[1]
        few = rows is not None and rows.size < FEW_ITEMS * learned.count(features)
        if few or self.objective.loss == "softmax":
            embeddings, biases = self._represent(1, features, rows)
            return embeddings @ user + biases  # type: ignore[no-any-return]
        # A score is linear in the item's features, so each feature is scored once.
        learned.check(features)
        embeddings, biases = vectors(learned.table, self.objective.dim)
        scores = learned.sums(features, None, embeddings @ user + biases)
        return scores if rows is None else scores.take(rows)

    def _scores(self, rows: tuple[Any, Any], features: tuple[Matrix, Matrix]) -> Array:
        known = list(map(FeatureTable.known_rows, self._learned, rows, features))
        if known[0].size == 1:
            (user,), (bias,) = self._represent(0, features[0], known[0].ravel())
            scores: Array = self._matches(user, features[1], known[1].ravel()) + bias
            return scores.reshape(np.broadcast(*known).shape or 1)
        sides, places = [], []
        for side, (learned, given, wanted) in enumerate(zip(self._learned, features, known, strict=True)):
            few = wanted.size < learned.count(given)
            sides.append(self._represent(side, given, wanted.ravel() if few else None))
            places.append(np.arange(wanted.size).reshape(wanted.shape) if few else wanted)
        try:
            user_places, item_places = np.broadcast_arrays(*places)
        except ValueError as error:
            shapes = f"{places[0].shape} and {places[1].shape}"
            raise InvalidInput(f"user_rows and item_rows must pair up, but have shapes {shapes}") from error
        users, items = sides
        scores = np.empty(user_places.size, np.float32)
        for start in range(0, len(scores), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            user, item = user_places.flat[part], item_places.flat[part]
            matches = np.einsum("ij,ij->i", users.embeddings[user], items.embeddings[item])
            scores[part] = matches + users.biases[user] + items.biases[item]
        return scores.reshape(user_places.shape or 1)


def _best(scores: Array, n: int, excluded: tuple[Array, Array] | None) -> tuple[Array, Array]:
    """As `top_n`, for one query whose scores are known."""
    allowed, banned = RowSet.of_mask(np.ones(len(scores), np.bool_)), excluded[1] if excluded else NO_ROWS
    best, best_scores = np.full(n, -1, np.int32), np.full(n, -np.inf, np.float32)
    rows = best_allowed(allowed, banned.astype(np.int32), scores, np.arange(len(scores)), n)
    best[: len(rows)], best_scores[: len(rows)] = rows, scores[rows]
    return best, best_scores


def _weighted(interactions: Matrix, weights: Matrix) -> Matrix:
    if weights.shape != interactions.shape:
        raise InvalidInput(f"sample_weight has shape {weights.shape}, but interactions {interactions.shape}")
    if (weights.data < 0).any():
        raise InvalidInput("sample_weight must not be negative; make the interaction negative instead")
    return as_csr(interactions.astype(np.float64).multiply(weights), "sample_weight")
