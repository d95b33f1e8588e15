"""How much an interaction counts, and in which direction."""

from collections.abc import Mapping

from foldin.errors import InvalidInput

_WORDS = {
    0.0: "impression",
    1.0: "view pageview page_view view_item detail visit click open read play listen watch",
    2.0: "comment download rate review share",
    3.0: "like love upvote favorite favourite star bookmark save follow wishlist add_to_wishlist",
    4.0: "cart add_to_cart addtocart basket",
    5.0: "purchase buy order checkout transaction subscribe",
    -1.0: "skip remove_from_cart",
    -3.0: "dislike downvote hide not_interested refund return cancel",
}
USUAL_WEIGHTS = {word: weight for weight, words in _WORDS.items() for word in words.split()}


def type_name(word: str) -> str:
    """One spelling for a type: `Add to cart` and `add-to-cart` are `add_to_cart`."""
    return "_".join(word.lower().replace("-", " ").split())


class Weights:
    def __init__(self, by_type: Mapping[str, float], rating_threshold: float) -> None:
        self._by_type = USUAL_WEIGHTS | {type_name(word): weight for word, weight in by_type.items()}
        self._rating_threshold = rating_threshold

    def of(self, type: str | None, weight: float | None, rating: float | None) -> float:
        """A given weight comes first, then the rating's sign, then the type's weight."""
        if weight is not None:
            return weight
        if rating is not None:
            return 1.0 if rating >= self._rating_threshold else -1.0
        if type is None:
            return 1.0
        if (usual := self._by_type.get(type_name(type))) is None:
            raise InvalidInput(
                f"type {type!r} has no weight; send a weight with it, or add it to the type_weights setting",
                "type",
            )
        return usual
