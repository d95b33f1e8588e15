"""The user encoder: a user is the weighted sum of their latest items' vectors and their own features."""

from abc import ABC, abstractmethod

import numpy as np

from foldin.arrays import Array, inverse_lengths
from foldin.arrays.jit import bare_helper, bare_kernel, kernel
from foldin.model.encoders.sums import ONE, ZERO, add_rows, dot, single

WINDOW = 256  # the most of a history's latest items that describe its user
LOOK_BACK = 16_384  # how many entries are searched for them, since impressions count for nothing
DISLIKE = 0.5  # a negative interaction's strength beside a positive one's
SESSION_SHARE = 0.5  # the least that a session weighs beside the user's history


def strength(weights: Array) -> Array:
    """What a summed weight counts for: 1 stays 1, and repeats saturate at 3."""
    signed = np.maximum(weights, single(DISLIKE) * weights)
    strengths: Array = single(3) * signed / (np.abs(weights) + single(2))
    return strengths


_strength = bare_helper(strength)


@bare_kernel
def list_past(
    history: tuple[Array, Array, int, int],
    session: Array,
    decay: float,
    window: int,
    past: tuple[Array, Array],
) -> tuple[int, float, float]:
    """Write the session's and then the history's items and weights into `past`, latest first.

    Returns their number, the sum of the weights' sizes, and the root of the sum of their squares.
    """
    (items, weights, start, stop), (past_items, past_weights) = history, past
    window = min(window, WINDOW)
    count = given = min(session.size, window)
    total, decay = ZERO, single(decay)
    for at in range(stop - 1, max(start, stop - LOOK_BACK) - 1, -1):
        if count == given + window:
            break
        if weights[at] != 0:
            weight = _strength(weights[at]) / (ONE + decay * single(count - given))
            past_items[count], past_weights[count] = items[at], weight
            total += abs(weight)
            count += 1
    lift = max(1.0, SESSION_SHARE * float(total) / max(given, 1))
    for k in range(given):
        past_items[k], past_weights[k] = session[session.size - 1 - k], lift / (1 + decay * k)
        total += past_weights[k]
    return count, total, np.sqrt(dot(past_weights, past_weights, count))


@kernel
def _add_items(vector: Array, vectors: Array, factors: Array, items: Array, weights: Array) -> float:
    """Add the items' vectors, each times its weight and its item's factor. Returns the new length."""
    products = np.empty(items.size, np.float32)
    for k in range(items.size):
        products[k] = weights[k] * factors[items[k]]
    add_rows(vector, vectors, items, products, 0, items.size, vector.size)
    return float(np.sqrt(dot(vector, vector, vector.size)))


class Geometry(ABC):
    """How the sums of a user and an item are scaled before their dot product is taken."""

    @abstractmethod
    def item_scales(self, sums: Array) -> Array: ...

    @abstractmethod
    def pooled(self, weights: Array) -> Array:
        """The weights with which past items enter a user's sum."""

    @abstractmethod
    def user_scale(self, length: float) -> float: ...

    def encode_user(
        self, vector: Array, vectors: Array, factors: Array, items: Array, weights: Array, scale: float = 1
    ) -> None:
        """Make `vector`, which holds the sum of a user's features, into the user's vector times `scale`."""
        vector *= scale * self.user_scale(_add_items(vector, vectors, factors, items, self.pooled(weights)))


class Cosine(Geometry):
    """The default model: both sums are scaled to length one."""

    def item_scales(self, sums: Array) -> Array:
        return inverse_lengths(sums)

    def pooled(self, weights: Array) -> Array:
        return weights

    def user_scale(self, length: float) -> float:
        return 1 / length if length > 1e-10 else 0.0


class DotProduct(Geometry):
    """The paper's model. A user has a row of their own, to which the mean of their items is added."""

    def item_scales(self, sums: Array) -> Array:
        return np.ones(len(sums), np.float32)

    def pooled(self, weights: Array) -> Array:
        mean: Array = weights / np.abs(weights).sum()
        return mean

    def user_scale(self, length: float) -> float:
        return 1.0


COSINE, DOT_PRODUCT = Cosine(), DotProduct()


def geometry_of(loss: str) -> Geometry:
    return COSINE if loss == "softmax" else DOT_PRODUCT
