"""Dividing points into compact parts: splits at the median of a random projection, refined by k-means."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import helper, kernel

SAMPLE_PER_PART = 64
BLOCK = 1024  # points compared with the means at once
# The most rows whose points are held at once, which bounds the memory of a build.
CHUNK = 2**16

Points = Callable[[Array], Array]


def halve(points: Array, size: float, random: np.random.Generator) -> tuple[Array, Array]:
    """Split at the median of a projection until no part exceeds `size` (Dasgupta and Freund 2008).

    Returns an order of the points and the parts' bounds in it. Equal points are parted too.
    """
    order, bounds = np.arange(len(points)), np.array([0, len(points)])
    keys, scratch = np.empty(len(order)), np.empty((3, points.shape[1]), np.float32)
    while (large := bounds[1:] - bounds[:-1] > size).any():
        _project(points, order, bounds, large, random.random((len(large), 2)), keys, scratch)
        order = order[keys.argsort()]
        bounds = np.concatenate([bounds, (bounds[:-1] + bounds[1:])[large] // 2])
        bounds.sort()
    return order, bounds


def run_serially(work: Callable[[int], None], parts: range) -> None:
    for part in parts:
        work(part)


def divide(
    points_of: Points,
    rows: Array,
    size: float,
    largest: int,
    random: np.random.Generator,
    rounds: int = 3,
    run: Callable[[Callable[[int], None], range], None] = run_serially,
) -> list[Array]:
    """`rows` in parts of about `size`, and of `largest` at most.

    A median cuts through whatever cluster lies there, so a few `rounds` of k-means then move each row to the
    part with the nearest mean. On trained product vectors, a search then reads a tenth as many rows.
    """
    if len(rows) <= size:
        return [rows]
    wanted = int(len(rows) / size * SAMPLE_PER_PART)
    sample = points_of(rows if wanted >= len(rows) else np.sort(random.choice(rows, wanted, replace=False)))
    centre = sample[:: len(sample) // 32 + 1].mean(axis=0)
    sample -= centre  # or a large common offset would swamp float32 distances
    order, bounds = halve(sample, np.ceil(size * len(sample) / len(rows)), random)
    labels = np.empty(len(sample), np.int64)
    labels[order] = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    means, half_squares = (
        np.empty((len(bounds) - 1, len(centre)), np.float32),
        np.empty(len(bounds) - 1, np.float32),
    )

    def label(first: int) -> None:
        some = slice(first, first + BLOCK)
        closeness = (sample[some] if len(labels) == len(sample) else points_of(rows[some]) - centre) @ means.T
        closeness -= half_squares
        closeness.argmax(axis=1, out=labels[some])

    for rounds_left in reversed(range(rounds)):
        _average(sample, labels, means, half_squares)
        if not rounds_left:
            labels = np.empty(len(rows), np.int64)
        run(label, range(0, len(labels), BLOCK))
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    parts = []
    for part in _cut(rows[order], np.unique(np.cumsum([0, *counts]))):
        for chunk in [part] if len(part) <= CHUNK else np.array_split(part, len(part) // CHUNK + 1):
            if len(chunk) <= largest:
                parts.append(chunk)
            else:
                order, bounds = halve(points_of(chunk), largest, random)
                parts += _cut(chunk[order], bounds)
    return parts


def _cut(rows: Array, bounds: Array) -> list[Array]:
    return [rows[start:stop] for start, stop in pairwise(bounds.tolist())]


@kernel
def _average(points: Array, labels: Array, means: Array, half_squares: Array) -> None:
    """Write each label's mean, and half its squared length: infinity if no point has the label."""
    for label in range(len(means)):
        half_squares[label] = 0
        for d in range(means.shape[1]):
            means[label, d] = 0
    for point in range(len(points)):
        label = labels[point]
        half_squares[label] += 1
        for d in range(means.shape[1]):
            means[label, d] += points[point, d]
    for label in range(len(means)):
        count, square = half_squares[label], np.float32(0)
        for d in range(means.shape[1]):
            means[label, d] /= max(count, np.float32(1))
            square += means[label, d] * means[label, d]
        half_squares[label] = square / 2 if count else np.inf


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
