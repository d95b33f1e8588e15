"""The softmax loss for `Model`, whose users are sums of their features alone."""

from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from foldin.arrays import Array, inverse_lengths
from foldin.arrays.csr import Csr, bounds_of
from foldin.trainer.kernels import softmax_passes
from foldin.trainer.kernels.descent import MAX_WEIGHT, Objective
from foldin.trainer.kernels.item_updates import ItemData
from foldin.trainer.kernels.softmax import SoftmaxData
from foldin.trainer.matrix.checks import Matrix

INVERSE_TEMPERATURE = 6.0


def _features(matrix: Matrix | None, rows: int, first_slot: int) -> Csr:
    if matrix is None:
        return Csr.of(np.arange(rows + 1), first_slot + np.arange(rows), np.ones(rows))
    bounds = matrix.indptr[: rows + 1]
    return Csr.of(bounds, first_slot + matrix.indices[: bounds[-1]], matrix.data[: bounds[-1]])


def softmax_epoch(
    objective: Objective,
    tables: tuple[Array, Array],
    features: tuple[Matrix | None, Matrix | None],
    interactions: Matrix,
    threads: int,
) -> Callable[[int], None]:
    """A function that runs one epoch from a seed. Pairs are the users' and then the items'.

    The tables have `softmax_passes.row_width` columns. Only items that have interactions are trained,
    as negatives too.
    """
    first_item = len(tables[0])
    items, places = np.unique(interactions.indices, return_inverse=True)
    users = _features(features[0], interactions.shape[0], 0)
    if features[1] is None:
        described = Csr.of(np.arange(len(items) + 1), first_item + items, np.ones(len(items)))
    else:
        described = _features(features[1][items], len(items), first_item)
    bounds = bounds_of(np.diff(interactions.indptr))
    strengths = np.clip(interactions.data, -MAX_WEIGHT, MAX_WEIGHT).astype(np.float32)
    plan, visits = softmax_passes.plan_batches(bounds, INVERSE_TEMPERATURE, objective.l2)
    plan = plan._replace(splits=0)
    rates = np.full(first_item + len(tables[1]), objective.learning_rate, np.float32)
    no_ids, no_dense = np.full(len(items), -1, np.int32), np.zeros((0, 0), np.float32)
    data = SoftmaxData(
        ItemData(no_ids, described, no_ids, no_dense, no_ids[:0], rates),
        user_features=users,
        bounds=bounds,
        items=places.astype(np.int32),
        strengths=strengths,
        targets=np.maximum(strengths, 0),
        corrections=softmax_passes.corrections(plan, visits, bounds, places, len(items)),
    )
    active = np.repeat(np.diff(bounds) > 0, np.diff(users.bounds))
    trained = np.union1d(users.indices[active], described.indices)

    def epoch(seed: int) -> None:
        table = np.concatenate(tables)
        softmax_passes.start_fresh(
            table, trained, np.full(len(trained), softmax_passes.START), np.random.default_rng(seed)
        )
        with threadpool_limits(1):
            softmax_passes.Softmax(table, data, plan, visits, threads).epoch(seed)
        tables[0][:], tables[1][:] = table[:first_item], table[first_item:]

    return epoch


def softmax_vectors(sums: Array, dim: int, of_users: bool) -> tuple[Array, Array]:
    """Embeddings and biases from sums of rows. Their dot product is the cosine over the temperature."""
    scales = inverse_lengths(sums[:, :dim]) * np.float32(INVERSE_TEMPERATURE if of_users else 1)
    return sums[:, :dim] * scales[:, None], sums[:, dim]
