"""The terms of a score. A new one is a file in this package and a field of `Terms`."""

from dataclasses import dataclass, field
from typing import Self

from foldin.model.config import TermWeight
from foldin.model.terms.base import Term, TermSource
from foldin.model.terms.content import ContentTerm
from foldin.model.terms.embedding import EmbeddingTerm
from foldin.model.terms.intent import IntentTerm
from foldin.model.terms.neighbours import NeighbourTerm
from foldin.model.terms.order import OrderTerm
from foldin.model.terms.transitions import TransitionTerm


@dataclass
class Terms:
    """A field's name is the term's name in blends, reports and explanations."""

    embedding: EmbeddingTerm = field(default_factory=EmbeddingTerm)
    neighbours: NeighbourTerm = field(default_factory=NeighbourTerm)
    content: ContentTerm = field(default_factory=ContentTerm)
    intent: IntentTerm = field(default_factory=IntentTerm)
    transitions: TransitionTerm = field(default_factory=TransitionTerm)
    order: OrderTerm = field(default_factory=OrderTerm)

    def __getitem__(self, name: str) -> Term:
        term: Term = getattr(self, name)
        return term

    @classmethod
    def default_weights(cls, ordered: bool = False) -> dict[str, TermWeight]:
        return {
            name: term.default_weight for name, term in vars(cls()).items() if ordered or not term.needs_order
        }

    @classmethod
    def build(cls, source: TermSource) -> Self:
        terms = cls()
        for name in source.config.blend.terms:
            setattr(terms, name, terms[name].build(source))
        return terms
