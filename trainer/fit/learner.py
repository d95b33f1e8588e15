"""One generation of the model: trained from scratch, then kept up to date."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from foldin.arrays import Array, grow_to
from foldin.arrays.jit import kernel
from foldin.arrays.keys import USERS
from foldin.arrays.keytable import MISSING
from foldin.data.changes import NewInteractions, PutItems
from foldin.data.corpus import Corpus
from foldin.model import ModelConfig, Patch, Rows, Scorer
from foldin.progress import Progress, quiet
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.assembly import assemble
from foldin.trainer.fit.objectives import objective_of
from foldin.trainer.fit.online import OnlineStep
from foldin.trainer.fit.parameters import SALTS, Parameters
from foldin.trainer.fit.training import FEWEST_VALIDATED, Training
from foldin.trainer.fit.weighting import idf_by_row

ITEMS_PER_PATCH = 32  # a patch is applied between two requests
# A feature's items are summed again whenever its update count has grown by this factor. Doing so after every
# step would be most of a service's work on the log, for ever smaller moves.
UPDATE_GROWTH = 1.3
MOST_STALE_ITEMS = 5_000  # the items of a commoner feature move with the next snapshot
NO_KEYS = np.zeros(0, np.int64)


def _pieces(keys: Array) -> list[Array]:
    return [keys[start : start + ITEMS_PER_PATCH] for start in range(0, len(keys), ITEMS_PER_PATCH)]


def _stage(update_counts: Array) -> Array:
    stages: Array = np.log1p(update_counts) // np.log(UPDATE_GROWTH)
    return stages


class Learner:
    """All its state is in the config, the rows and the corpus, so restoring it is bit-exact."""

    def __init__(self, corpus: Corpus, config: ModelConfig, parameters: Parameters) -> None:
        self.corpus, self.config, self.parameters = corpus, config, parameters
        self.report: dict[str, Any] = {}
        self._idf = idf_by_row(corpus, config.weighting)
        self.provisional = False  # whether a full training would add the order encoder
        self._unsaved = False
        self._changed: list[Array] = []
        self._grown: list[Array] = []  # those of the changed slots whose items are due to be summed again
        self._recounted: list[Array] = []  # the rows of items whose popularity has changed

    @classmethod
    def fit(
        cls,
        corpus: Corpus,
        settings: ModelSettings,
        threads: int = 1,
        progress: Progress = quiet,
        quick: bool = False,
        folder: Path | None = None,
    ) -> "Learner":
        """Train from scratch, choosing from the data whatever the settings leave open."""
        with threadpool_limits(1):  # the threads are our own, and each has only small matrix products
            training = Training(corpus, settings, threads, progress, quick, folder)
            report = training.run()
        learner = cls(corpus, training.config, training.parameters)
        learner.report, learner.provisional, learner._unsaved = report, training.provisional, True
        return learner

    @classmethod
    def restore(cls, corpus: Corpus, config: ModelConfig, chunks: Iterable[tuple[Array, Array]]) -> "Learner":
        """From the keys and rows that `take_changes` gave. Of two rows with one key, the later stands."""
        parameters = objective_of(config.settings["loss"]).blank_parameters(config.dim)
        for keys, rows in chunks:
            if len(keys):
                parameters.unpack(keys, rows)
        return cls(corpus, config, parameters)

    def scorer(self, threads: int = 1) -> Scorer:
        return assemble(self.corpus, self.config, self.parameters, threads)

    def learn(self, user_rows: Array, item_rows: Array, weights: Array, seed: int) -> None:
        """Fold in interactions that the corpus already holds."""
        self._idf = grow_to(self._idf, len(self.corpus.features), self.config.weighting.unseen)
        step = OnlineStep(self.corpus, self.config, self._idf, self.parameters, np.random.default_rng(seed))
        step.run(user_rows, item_rows, weights)
        self._recounted.append(item_rows[weights != 0])
        for changed, before in zip(step.changed, step.counts_before, strict=True):
            self._changed.append(changed)
            self._grown.append(changed[_stage(self.parameters.update_counts[changed]) > _stage(before)])

    def forget(self, user_keys: Array) -> None:
        """Erase these users' own rows, which only the paper's losses have."""
        slots = self.parameters.keys.find(user_keys)
        slots = slots[slots != MISSING]
        self.parameters.table[slots] = self.parameters.update_counts[slots] = 0
        self._changed = [np.setdiff1d(changed, slots) for changed in self._changed]

    def take_changes(self) -> tuple[Array, Array, list[Patch]]:
        """The keys and rows to store since the last call, and the patches that update a Scorer."""
        parameters = self.parameters
        changed = np.unique(np.concatenate([NO_KEYS, *self._changed]))
        stored = np.arange(len(parameters.keys)) if self._unsaved else changed
        due = np.concatenate([NO_KEYS, *self._grown])
        recounted = self.corpus.items.keys[np.concatenate([NO_KEYS, *self._recounted])]
        self._unsaved, self._changed, self._grown, self._recounted = False, [], [], []
        return (
            parameters.keys.keys[stored],
            parameters.pack(stored),
            self._patches(parameters.keys.keys[changed], parameters.keys.keys[due], recounted),
        )

    def _patches(self, keys: Array, due: Array, recounted: Array) -> list[Patch]:
        """Features go first, so that each item is summed from the new ones."""
        corpus, none = self.corpus, Rows(NO_KEYS, self.parameters.values(NO_KEYS))
        patches, stale, summed = [], [recounted], NO_KEYS
        for encoder in list(SALTS)[: 2 if self.config.order else 1]:
            salt = SALTS[encoder]
            features, users, items = (
                keys[table.find(keys ^ salt) != MISSING]
                for table in (corpus.features, corpus.users, corpus.items)
            )
            patches += [Patch(none, rows, none, NO_KEYS, encoder) for rows in self._rows(features, salt)]
            patches += [Patch(none, none, rows, NO_KEYS, encoder) for rows in self._rows(users, salt)]
            patches += [Patch(rows, none, none, NO_KEYS, encoder) for rows in self._rows(items, salt)]
            features = corpus.features.find(due ^ salt)
            stale.append(self._items_having(features[features != MISSING]))
            summed = items ^ salt
        # The last encoder's items are patched after every feature, so they need not be summed again.
        stale_keys = np.setdiff1d(np.concatenate(stale), summed)
        return patches + [Patch(none, none, none, piece) for piece in _pieces(stale_keys)]

    def _rows(self, keys: Array, salt: int) -> list[Rows]:
        return [Rows(piece ^ salt, self.parameters.values(piece)) for piece in _pieces(keys)]

    def _items_having(self, features: Array) -> Array:
        """The keys of the items that have any of these features."""
        records, features = (
            self.corpus.item_features,
            features[self.corpus.feature_counts[features] <= MOST_STALE_ITEMS],
        )
        if not len(features):
            return NO_KEYS
        wanted = np.zeros(len(self.corpus.features), np.bool_)
        wanted[features] = True
        keys: Array = self.corpus.items.keys[_having(records.starts, records.stops, records.indices, wanted)]
        return keys


@kernel
def _having(starts: Array, stops: Array, features: Array, wanted: Array) -> Array:
    found = np.zeros(starts.size, np.bool_)
    for row in range(starts.size):
        for at in range(starts[row], stops[row]):
            found[row] |= wanted[features[at]]
    return found


def warm_up() -> None:
    """Compile the kernels of the default model's training, by training on a few made-up interactions."""
    corpus, events = Corpus(), np.arange(FEWEST_VALIDATED + 200, dtype=np.int32)
    ids, weights = [str(item) for item in range(41)], np.ones(len(events), np.float32)
    corpus.apply(PutItems([{"id": name, "features": {"digit": name[-1]}} for name in ids]))
    users = USERS.keys(map(str, events // 10))
    change = NewInteractions(
        users, ids, events % len(ids), [""], 0 * events, weights, events.astype(np.float64)
    )
    corpus.apply(change)
    learner = Learner.fit(corpus, ModelSettings(epochs=1))
    learner.learn(*corpus.rows_of(change), weights, 0)
    learner.take_changes()
