"""What an interaction's type means: how much it counts, in which direction, and what it does to a basket."""

from collections.abc import Mapping
from enum import IntEnum

from foldin.errors import InvalidInput


class Action(IntEnum):
    """What an interaction does, beyond its weight."""

    OTHER = 0
    IMPRESSION = 1  # the item was only shown
    CART = 2
    PURCHASE = 3
    REMOVAL = 4  # takes back additions to the cart
    RETURN = 5  # takes back purchases


# Beside the common words are the e-commerce events of Google Analytics 4 and of Segment.
_KNOWN_TYPES = [
    (0.0, Action.IMPRESSION, "impression view_item_list view_promotion product_list_viewed promotion_viewed"),
    (0.0, Action.IMPRESSION, "product_list_filtered"),
    (1.0, Action.OTHER, "view pageview page_view detail visit click open read play listen watch"),
    (1.0, Action.OTHER, "view_item select_item select_promotion view_cart"),
    (1.0, Action.OTHER, "product_viewed product_clicked promotion_clicked cart_viewed"),
    (2.0, Action.OTHER, "comment download rate review share product_reviewed product_shared cart_shared"),
    (2.0, Action.OTHER, "begin_checkout add_shipping_info add_payment_info checkout_started order_updated"),
    (3.0, Action.OTHER, "like love upvote favorite favourite star bookmark save follow wishlist"),
    (3.0, Action.OTHER, "add_to_wishlist product_added_to_wishlist"),
    (0.0, Action.OTHER, "product_removed_from_wishlist"),
    (4.0, Action.CART, "cart addtocart basket add_to_cart product_added wishlist_product_added_to_cart"),
    (0.0, Action.REMOVAL, "remove_from_cart product_removed"),
    (5.0, Action.PURCHASE, "purchase buy order checkout transaction subscribe order_completed"),
    (0.0, Action.RETURN, "refund return cancel order_refunded order_cancelled"),
    (-1.0, Action.OTHER, "skip"),
    (-3.0, Action.OTHER, "dislike downvote hide not_interested"),
]
USUAL_WEIGHTS = {word: weight for weight, _, words in _KNOWN_TYPES for word in words.split()}
_ACTIONS = {word: action for _, action, words in _KNOWN_TYPES for word in words.split()}
IMPRESSION_TYPES = [word for word, action in _ACTIONS.items() if action is Action.IMPRESSION]


def type_name(word: str) -> str:
    """One spelling for a type: `Add to cart` and `add-to-cart` are `add_to_cart`."""
    return "_".join(word.lower().replace("-", " ").split())


def action_of(type: str | None, *, ordered: bool = False, negative: bool = False) -> Action:
    """`ordered` says that the interaction has a quantity or an order id; `negative`, a quantity below 0."""
    action = _ACTIONS.get(type_name(type or ""))
    if negative:
        return Action.REMOVAL if action in (Action.CART, Action.REMOVAL) else Action.RETURN
    if action is None:
        return Action.PURCHASE if ordered else Action.OTHER
    return action


class Weights:
    def __init__(self, by_type: Mapping[str, float], rating_threshold: float) -> None:
        self._by_type = USUAL_WEIGHTS | {type_name(word): weight for word, weight in by_type.items()}
        self._rating_threshold = rating_threshold

    def of(
        self, type: str | None, weight: float | None, rating: float | None, negative: bool = False
    ) -> float:
        """A given weight comes first, then the rating's sign, then the type's weight.

        `negative` says that the quantity is below 0. A return or removal never counts in the item's favour.
        """
        if weight is None and rating is not None:
            weight = 1.0 if rating >= self._rating_threshold else -1.0
        if weight is None:
            weight = 1.0 if type is None else self._by_type.get(type_name(type))
        if action_of(type, negative=negative) >= Action.REMOVAL:
            return min(weight or 0.0, 0.0)
        if weight is None:
            raise InvalidInput(
                f"type {type!r} has no weight; send a weight with it, or add it to the type_weights setting",
                "type",
            )
        return weight
