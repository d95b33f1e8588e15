"""The two small networks that turn signals into log odds, and the priors that they start from."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import kernel
from foldin.model.shopping.signals import ALL_SIGNALS, CART_SIGNALS, NAMES

assert CART_SIGNALS % 6 == ALL_SIGNALS % 6 == 0, (
    "`_forward` reads six signals at a time, and checks no bounds"
)


@kernel
def _forward(linear: Array, hidden: Array, output: Array, signals: Array, count: int) -> Array:
    height, width = signals.shape
    scores, sums = np.zeros(width, np.float32), np.empty(width, np.float32)
    for unit in range(output.size + 1):
        weights = hidden[unit] if unit < output.size else linear
        for at in range(width):
            sums[at] = weights[height]
        # Six signals at a time save most loads and stores of `sums`.
        for s in range(0, height, 6):
            w, x = weights[s : s + 6], signals[s : s + 6]
            w0, w1, w2, w3, w4, w5 = w[0], w[1], w[2], w[3], w[4], w[5]
            for at in range(width):
                sums[at] += (
                    w0 * x[0, at]
                    + w1 * x[1, at]
                    + w2 * x[2, at]
                    + w3 * x[3, at]
                    + w4 * x[4, at]
                    + w5 * x[5, at]
                )
        factor = output[unit] if unit < output.size else np.float32(1)
        least = np.float32(0 if unit < output.size else -1e30)
        for at in range(width):
            scores[at] += factor * max(sums[at], least)
    return scores[:count]


class Network(NamedTuple):
    """`linear @ x + output @ relu(hidden @ x)`, where x is the signals and then a 1."""

    linear: Array
    hidden: Array
    output: Array

    @classmethod
    def prior(cls, signals: int, bias: float, **weights: float) -> "Network":
        linear = np.array([*(weights.get(name, 0) for name in NAMES[:signals]), bias], np.float32)
        return cls(linear, np.zeros((0, signals + 1), np.float32), np.zeros(0, np.float32))

    @property
    def is_fitted(self) -> bool:
        return len(self.output) > 0

    def with_prior(self, signal: str, weight: float) -> "Network":
        """The network with this weight on a signal, unless training showed what the signal is worth."""
        at = NAMES.index(signal)
        if self.hidden[:, at].any():
            return self
        linear = self.linear.copy()
        linear[at] = weight
        return Network(linear, self.hidden, self.output)

    def score(self, signals: Array, count: int) -> Array:
        """The log odds of the first `count` columns of `signals`."""
        return _forward(self.linear, self.hidden, self.output, signals, count)


def together_prior() -> Network:
    """Ranks mainly by the chance of sharing a basket, over the root of the item's sales."""
    return Network.prior(CART_SIGNALS, -7, affinity=0.7, complement=0.3, like_cart=0.2, recent_sales=0.02)


def repeats_prior(had: float = 1.5) -> Network:
    """Ranks by how often and how lately the user had an item. `had` is what having had it at all is worth."""
    return Network.prior(
        ALL_SIGNALS,
        -7,
        had=had,
        visits_of_last_8=0.4,
        visits_by_month=0.25,
        repeat_rate=0.3,
        recent_sales=0.15,
        chance=0.2,
        returns=-1,
    )


@dataclass
class ShoppingNetworks:
    """They are fitted once for each generation. With too little data, the priors stand."""

    together: Network = field(default_factory=together_prior)  # for a cart
    repeats: Network = field(default_factory=repeats_prior)  # for a user, with or without a cart
