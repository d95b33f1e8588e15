"""Everything that a process needs in order to answer, at one position in the change log."""

from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import NO_ROWS, packing
from foldin.data.catalogue import Catalogue
from foldin.data.changes import DeleteInteractions, DeleteUser, Entry, Learned, Position
from foldin.data.corpus import Corpus
from foldin.model import Patch, Scorer
from foldin.model.shopping import Shopping
from foldin.retrieval.indexes import ItemIndexes
from foldin.retrieval.picking import Ceilings
from foldin.retrieval.windows import Windows


@dataclass
class Snapshot:
    corpus: Corpus
    catalogue: Catalogue
    scorer: Scorer
    indexes: ItemIndexes
    generation: int = 0  # 0: nothing is trained yet
    position: Position = field(default_factory=Position)
    learned_at: int = 0  # the last entry that changed the weights
    shopping: Shopping = field(default_factory=Shopping, kw_only=True)
    id: str | None = field(default=None, init=False)  # of the published snapshot that this one began as
    windows: Windows = field(default_factory=Windows, init=False, repr=False)
    popularity_ceilings: Ceilings = field(default_factory=Ceilings, init=False, repr=False)

    def __post_init__(self) -> None:
        if len(self.shopping.counts.items) < len(self.corpus.items):  # it was given no counts
            self.shopping = Shopping.build(self.corpus, self.shopping.networks)
        self.popularity_ceilings.follow(self.scorer.popularity, NO_ROWS)

    @classmethod
    def empty(cls) -> "Snapshot":
        corpus = Corpus()
        return cls(corpus, Catalogue(), Scorer.untrained(corpus), ItemIndexes())

    @property
    def version(self) -> str:
        return f"{self.generation}.{self.learned_at}"

    def apply(self, entry: Entry) -> None:
        """Move on by one entry, in place. No query may run meanwhile."""
        change = entry.change
        if isinstance(change, Learned):
            if change.generation == self.generation and len(change.patch):
                moved = self.scorer.apply(self.corpus, packing.loads(Patch, change.patch.data))
                self.indexes.update(self.scorer, moved, self.corpus)
                self.learned_at = entry.position.seq
        else:
            described = self.corpus.apply(change)
            self.catalogue.apply(self.corpus, change)
            self.shopping.follow(self.corpus, change, described)
            self.windows.follow(self.corpus, change)
            if isinstance(change, DeleteInteractions):  # no patch will come to lower these items' biases
                described = np.union1d(described, self.corpus.recounted)
            self.scorer.refresh(self.corpus, described)
            self.indexes.update(self.scorer, described, self.corpus)
            self.scorer.count(self.corpus, self.corpus.recounted)
            self.popularity_ceilings.follow(self.scorer.popularity, self.corpus.recounted)
            if isinstance(change, DeleteUser):
                self.scorer.forget(self.corpus, change.user_keys)
        self.position = entry.position
