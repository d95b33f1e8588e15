"""Dividing points into compact parts: random-projection trees split at the median, then settled."""

from collections.abc import Callable

import numpy as np

from foldin.arrays import Array
from foldin.jit import helper, kernel

SETTLING_ROUNDS = 8
SAMPLE_PER_PART = 96
# The most rows whose points are held at once, which bounds the memory of a build.
CHUNK = 2**16

Points = Callable[[Array], Array]
Run = Callable[[Callable[[int], None], range], None]


def halve(points: Array, size: float, random: np.random.Generator) -> tuple[Array, Array]:
    """Split at the median of a projection until no part exceeds `size` (Dasgupta and Freund 2008).

    Returns an order of the points and the parts' bounds in it. Equal points are parted by position.
    """
    return _halve_parts(points, np.arange(len(points)), np.array([0, len(points)]), size, random)


def divide(
    points_of: Points, rows: Array, size: float, largest: int, random: np.random.Generator, run: Run
) -> list[Array]:
    """`rows` in parts of about `size`, and of `largest` at most.

    A median cuts through whatever cluster lies there, so the rows then settle: each moves to the part with
    the nearest mean. On trained product vectors a search then reads a tenth as many rows.
    """
    if len(rows) <= size:
        return [rows]
    wanted = int(len(rows) / size * SAMPLE_PER_PART)
    sample = points_of(rows if wanted >= len(rows) else np.sort(random.choice(rows, wanted, replace=False)))
    centre = sample.mean(axis=0)
    sample -= centre  # or a large common offset would swamp float32 distances
    order, bounds = halve(sample, size * len(sample) / len(rows), random)
    labels = np.empty(len(sample), np.int64)
    labels[order] = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    for _ in range(SETTLING_ROUNDS - 1):
        labels = _nearest(sample.__getitem__, len(sample), _means(sample, labels), run)
    means = _means(sample, labels)
    if len(sample) == len(rows):
        labels = _nearest(sample.__getitem__, len(rows), means, run)
        order, bounds = _halve_parts(sample, *_grouped(labels), largest, random)
        return np.split(rows[order], bounds[1:-1])
    order, bounds = _grouped(_nearest(lambda some: points_of(rows[some]) - centre, len(rows), means, run))
    parts = []
    for settled in np.split(rows[order], bounds[1:-1]):
        for part in np.array_split(settled, -(-len(settled) // CHUNK)):
            if len(part) <= largest:
                parts.append(part)
            else:
                order, bounds = halve(points_of(part), largest, random)
                parts += np.split(part[order], bounds[1:-1])
    return parts


def _halve_parts(
    points: Array, order: Array, bounds: Array, size: float, random: np.random.Generator
) -> tuple[Array, Array]:
    keys, scratch = np.empty(len(order)), np.empty((3, points.shape[1]), np.float32)
    while (large := np.diff(bounds) > size).any():
        _project(points, order, bounds, large, random.random((len(large), 2)), keys, scratch)
        order = order[np.argsort(keys, kind="stable")]
        bounds = np.sort(np.concatenate([bounds, (bounds[:-1] + bounds[1:])[large] // 2]))
    return order, bounds


def _grouped(labels: Array) -> tuple[Array, Array]:
    counts = np.bincount(labels)
    return np.argsort(labels, kind="stable"), np.concatenate([[0], np.cumsum(counts[counts > 0])])


def _means(points: Array, labels: Array) -> Array:
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), points.shape[1]), np.float32)
    _add_up(points, labels, sums)
    means: Array = sums[counts > 0] / counts[counts > 0, None].astype(np.float32)
    return means


def _nearest(points_at: Callable[[slice], Array], count: int, means: Array, run: Run) -> Array:
    labels = np.empty(count, np.int64)
    halves = np.einsum("ij,ij->i", means, means) / 2
    step = 1024

    def label(first: int) -> None:
        closeness = points_at(slice(first, first + step)) @ means.T
        closeness -= halves
        closeness.argmax(axis=1, out=labels[first : first + step])

    run(label, range(0, count, step))
    return labels


@kernel
def _add_up(points: Array, labels: Array, sums: Array) -> None:
    for point in range(len(points)):
        label = labels[point]
        for d in range(points.shape[1]):
            sums[label, d] += points[point, d]


@helper
def _along(points: Array, point: int, origin: Array, direction: Array) -> float:
    total = np.float32(0)
    for d in range(len(direction)):
        total += (points[point, d] - origin[d]) * direction[d]
    return total  # type: ignore[return-value]


@kernel
def _project(
    points: Array, order: Array, bounds: Array, large: Array, draws: Array, keys: Array, scratch: Array
) -> None:
    """Write keys that keep the parts in sequence and sort each large one along a random direction.

    The direction joins two random points, and is then turned once towards the part's longest axis.
    """
    mean, drawn, direction = scratch[0], scratch[1], scratch[2]
    for part in range(len(large)):
        start, stop = bounds[part], bounds[part + 1]
        for at in range(start, stop):
            keys[at] = part
        if not large[part]:
            continue
        one = order[start + int(draws[part, 0] * (stop - start))]
        other = order[start + int(draws[part, 1] * (stop - start))]
        for d in range(len(mean)):
            mean[d], drawn[d], direction[d] = 0, points[one, d] - points[other, d], 0
        share = np.float32(1 / (stop - start))
        for at in range(start, stop):
            point = order[at]
            for d in range(len(mean)):
                mean[d] += share * points[point, d]
        for at in range(start, stop):
            point = order[at]
            side = share if _along(points, point, mean, drawn) > 0 or point == one else -share
            for d in range(len(mean)):
                direction[d] += side * (points[point, d] - mean[d])
        farthest = 1e-300
        for at in range(start, stop):
            keys[at] = _along(points, order[at], mean, direction)
            farthest = max(farthest, abs(keys[at]))
        for at in range(start, stop):
            keys[at] = part + keys[at] / (4 * farthest)
