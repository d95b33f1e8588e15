"""The part of a snapshot that knows about baskets and repeats."""

from dataclasses import dataclass, field

from foldin.arrays import Array
from foldin.data.changes import Change, NewInteractions
from foldin.data.corpus import Corpus
from foldin.model.shopping.baskets import read_baskets
from foldin.model.shopping.counts import BasketCounts
from foldin.model.shopping.network import ShoppingNetworks


@dataclass
class Shopping:
    counts: BasketCounts = field(default_factory=BasketCounts)
    networks: ShoppingNetworks = field(default_factory=ShoppingNetworks)

    @classmethod
    def build(cls, corpus: Corpus, networks: ShoppingNetworks) -> "Shopping":
        return cls(BasketCounts.build(corpus, read_baskets(corpus)), networks)

    @property
    def is_fitted_on_orders(self) -> bool:
        return self.counts.by_orders and self.networks.repeats.is_fitted

    def follow(self, corpus: Corpus, change: Change, described: Array) -> None:
        """Take in a change that `corpus` has taken in, and that described these items anew."""
        self.counts.follow_items(corpus, described)
        if isinstance(change, NewInteractions):
            self.counts.follow_events(corpus, change)
