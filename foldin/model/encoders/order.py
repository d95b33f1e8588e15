"""The order encoder: four decayed sums of the latest items' vectors, through a small residual network.

The layers have no biases, so for a given pattern of active units the output is linear in the sums. That is
what lets `explain` split it exactly among the items.
"""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_helper, kernel
from foldin.model.encoders.sums import ONE, TINY, add_row, dot, normalize, scale, single

DECAYS = np.array([0.0, 0.5, 0.8, 0.95], np.float32)  # what each sum keeps of itself at a new step
HIDDEN = 256


class OrderNetwork(NamedTuple):
    """output = mixed + relu(mixed @ up) @ down, where mixed = sums @ mix."""

    mix: Array
    up: Array
    down: Array

    @classmethod
    def initial(cls, dim: int, random: np.random.Generator) -> "OrderNetwork":
        """It starts close to the mean of the sums."""
        mix = np.tile(np.eye(dim), (len(DECAYS), 1)) / len(DECAYS)
        up, down = (
            random.normal(0, dim**-0.5, (dim, HIDDEN)),
            random.normal(0, 0.3 * HIDDEN**-0.5, (HIDDEN, dim)),
        )
        return cls(*(layer.astype(np.float32) for layer in (mix, up, down)))

    def forward(self, sums: Array, kept: Array | float = 1.0) -> tuple[Array, Array, Array, Array]:
        """For rows of sums: the mixed input, the hidden units' gates and values, and the output.

        `kept` is dropout's factor for each hidden unit.
        """
        mixed = sums @ self.mix
        hidden = mixed @ self.up
        gates = (hidden > 0) * kept
        hidden *= gates
        return mixed, gates, hidden, mixed + hidden @ self.down

    def backward(self, gates: Array, gradients: Array) -> tuple[Array, Array, Array]:
        """From the output's gradients, those of the hidden units' input, the mixed input and the sums."""
        hidden = gradients @ self.down.T
        hidden *= gates
        mixed = gradients + hidden @ self.up.T
        return hidden, mixed, mixed @ self.mix.T


@bare_helper
def advance(sums: Array, begins_step: bool, weight: float, vectors: Array, row: int) -> None:
    """Take one more item into the decayed sums."""
    for k in range(sums.shape[0]):
        if begins_step:
            scale(sums[k], DECAYS[k], sums.shape[1])
        add_row(sums[k], weight, vectors, row, sums.shape[1])


@bare_helper
def _add_product(target: Array, vector: Array, matrix: Array, positive_only: bool) -> None:
    for k in range(vector.size):
        if vector[k] > 0 or not positive_only:
            add_row(target, vector[k], matrix, k, target.size)


@kernel
def decayed_sums(vectors: Array, items: Array, back: Array) -> Array:
    """The sums of the items' directions, which are in the second half of `vectors`' columns."""
    dim = vectors.shape[1] // 2
    sums, direction = np.zeros((DECAYS.size, dim), np.float32), np.empty((1, dim), np.float32)
    for k in range(items.size):
        for d in range(dim):
            direction[0, d] = vectors[items[k], np.uint64(dim + d)]
        inverse = ONE / np.sqrt(dot(direction[0], direction[0], dim) + TINY)
        advance(sums, k == 0 or back[k] != back[k - 1], inverse, direction, 0)
    return sums


@kernel
def encode(network: tuple[Array, Array, Array], sums: Array, length: float, output: Array) -> None:
    """`OrderNetwork.forward` for one query, scaled to a length. BLAS would wake its threads for this."""
    mix, up, down = network
    for k in range(sums.shape[0]):
        normalize(sums[k], ONE, sums.shape[1])
    hidden = np.zeros(up.shape[1], np.float32)
    _add_product(output, sums.reshape(-1), mix, False)
    _add_product(hidden, output, up, False)
    _add_product(output, hidden, down, True)
    normalize(output, single(length), output.size)
