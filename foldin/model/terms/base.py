"""What a term of the score has to provide."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

from foldin.arrays import Array
from foldin.data.corpus import Corpus
from foldin.model.config import ModelConfig, TermWeight
from foldin.model.context import Context


class TermSource(NamedTuple):
    corpus: Corpus
    config: ModelConfig
    threads: int


class Term(ABC):
    """A term is a dataclass, and its fields are stored in each snapshot."""

    # The prior of the fitted weight, which stands where there is too little data. `new` is fitted only if
    # it is not 1 here.
    default_weight: ClassVar[TermWeight]
    needs_order: ClassVar[bool] = False  # if so, it is used only where validation shows that order matters

    @classmethod
    def build(cls, source: TermSource) -> Self:
        """Compute the term's fields, for a snapshot or for validation."""
        return cls()

    @abstractmethod
    def add(self, context: Context, weight: float) -> None:
        """Add the term, times its weight, to the context's `vector`, `profile` or `item_scores`."""

    @abstractmethod
    def sources(self, context: Context, row: int) -> Array:
        """Each past item's part in the term's value for an item, up to a common factor.

        The array may stop short. An entry after the last item is the part of the user's own features.
        """
