"""Shards of a large corpus's users. Training holds one at a time, so its memory does not grow with them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldin.arrays.spill import release_pages
from foldin.data.corpus import Corpus

SHARD_EVENTS = 10_000_000
# Users are dealt out in stripes of consecutive rows. Then a shard reads few pages of the others' events, and
# still has old users and new ones alike.
STRIPES_PER_SHARD = 64


@dataclass
class Shards:
    corpus: Corpus

    def __post_init__(self) -> None:
        lengths = self.corpus.sequences.lengths
        total = max(int(lengths.sum()), 1)
        self.count = -(-total // SHARD_EVENTS)
        stripes = (np.cumsum(lengths) - lengths) * (self.count * STRIPES_PER_SHARD) // total
        self._numbers = (stripes % self.count).astype(np.int16)

    def shard(self, number: int) -> Corpus:
        release_pages()
        return self.corpus if self.count == 1 else self.corpus.with_users(self._numbers == number)

    def all_but(self, number: int) -> Corpus:
        return self.corpus.with_users(self._numbers != number)

    def passes(self, count: int, random: np.random.Generator) -> Iterator[tuple[Corpus, range]]:
        """Shards in turn, with the numbers of the passes to make over each, `count` passes in all."""
        if self.count == 1:
            yield self.corpus, range(count)
        else:
            turns = random.permutation(self.count)
            for number in range(count):
                yield self.shard(turns[number % self.count]), range(number, number + 1)
        release_pages()
