"""Building the trees: rows divided level by level, then laid out so that siblings are adjacent."""

from functools import partial
from itertools import chain, pairwise

import numpy as np

from foldin.arrays import Array, grow_to, spans
from foldin.index.exact import run_in_threads
from foldin.index.nodes import (
    BUILT,
    LATE,
    LEAF_LIMIT,
    Nodes,
    Slots,
    encode_means,
    no_nodes,
    no_slots,
    reserve,
    set_positions,
)
from foldin.index.splits import Points, divide

LEAF_SIZE = 96
FAN_OUT = 8
TOP_KMEANS_ROUNDS = 8  # of the division into trees; more than the usual 3 save a third of a search
MOST_TREES = 1024  # Every search scores each tree's mean, but with fewer trees it reads far more rows.
LATE_NODES = 3  # the late root, with one tree of one leaf
FIRST_NODE = LATE + LATE_NODES

Levels = list[list[int]]  # for each level of one tree, from its top, the number of rows under each node


def build_trees(points_of: Points, rows: Array, dim: int, threads: int, seed: int) -> tuple[Slots, Nodes]:
    """Trees over `rows` with all leaves at one depth. The result does not depend on `threads`."""
    sizes = _part_sizes(len(rows))
    random, run = np.random.default_rng(seed), partial(run_in_threads, threads=threads)
    trees = (
        divide(points_of, rows, sizes[0], _largest(sizes, 0), random, TOP_KMEANS_ROUNDS, run)
        if len(rows)
        else []
    )
    shapes: list[Levels] = [[] for _ in trees]

    def grow(tree: int) -> None:
        trees[tree], shapes[tree] = _grow(points_of, trees[tree], sizes, np.random.default_rng([seed, tree]))

    run(grow, range(len(trees)))
    levels = [
        np.fromiter(chain.from_iterable(shape[level] for shape in shapes), np.int64)
        for level in range(len(sizes))
    ]
    slots, nodes = _lay_out(levels, dim)
    # Nodes are numbered level by level, so each tree has one run of numbers on each level.
    widths = np.array([[len(level) for level in shape] for shape in shapes], int).reshape(-1, len(sizes))
    firsts = FIRST_NODE + (np.cumsum(widths.T) - widths.T.ravel()).reshape(widths.T.shape).T

    def encode(tree: int) -> None:
        points, mean = points_of(trees[tree]), np.empty(dim + 1, np.float32)
        for first, counts in zip(firsts[tree], shapes[tree], strict=True):
            level = slice(first, first + len(counts))
            encode_means(slots, nodes.slots[level], points, np.cumsum([0, *counts]), mean)
        targets = spans(nodes.starts[level], nodes.starts[level] + nodes.sizes[level]).astype(np.int32)
        encode_means(slots, targets, points, np.arange(len(points) + 1), mean)
        slots.children[targets] = trees[tree]

    run(encode, range(len(trees)))
    for first, stop in pairwise(FIRST_NODE + np.cumsum([0, *map(len, levels)])):
        set_positions(slots, nodes, np.arange(first, stop))
    return slots, nodes


def _part_sizes(count: int) -> list[float]:
    """The rows to aim for under a node, on each level from a whole tree down to a leaf."""
    per_tree, sizes = count / MOST_TREES + 1, [float(LEAF_SIZE)]
    if per_tree <= LEAF_LIMIT:  # so few rows need no branches under the root
        return [max(sizes[0], per_tree)]
    while per_tree > 3 * FAN_OUT * sizes[0]:
        sizes.insert(0, sizes[0] * FAN_OUT)
    return [per_tree, *sizes]


def _largest(sizes: list[float], level: int) -> int:
    """The most rows that a node on this level may have."""
    return LEAF_LIMIT if level == len(sizes) - 1 else 3 * int(sizes[level])


def _grow(
    points_of: Points, rows: Array, sizes: list[float], random: np.random.Generator
) -> tuple[Array, Levels]:
    """One tree's rows in the order of its leaves, and its shape."""
    parts, shape = [rows], [[len(rows)]]
    for level in range(1, len(sizes)):
        size, largest = sizes[level], _largest(sizes, level)
        parts = [child for part in parts for child in divide(points_of, part, size, largest, random)]
        shape.append([len(part) for part in parts])
    return np.concatenate(parts), shape


def _lay_out(levels: list[Array], dim: int) -> tuple[Slots, Nodes]:
    """Linked nodes with empty slots, given the number of rows under each node of each level."""
    fan_outs = [
        np.diff(np.searchsorted(np.cumsum(below), np.cumsum(above), side="right"), prepend=0)
        for above, below in pairwise(levels)
    ]
    nodes = Nodes(*(grow_to(array, FIRST_NODE + sum(map(len, levels))) for array in no_nodes(dim)))
    nodes.sizes[:] = np.concatenate([[len(levels[0]), 1, 1, 0], *fan_outs, levels[-1]])
    heights = np.repeat(np.arange(len(levels))[::-1], [len(level) for level in levels])
    nodes.heights[:] = np.concatenate([[len(levels), 2, 1, 0], heights])
    capacities = (
        nodes.sizes + nodes.sizes // 16 + 1
    )  # With the rest of the last block, there is room for some more.
    capacities = np.where(nodes.heights == 0, np.minimum(capacities, LEAF_LIMIT), capacities)
    # Branches come first and stay together: every search reads many of them.
    slots = reserve(no_slots(dim), nodes, np.arange(len(capacities)), capacities)
    parents = np.flatnonzero(nodes.heights)
    parents = np.concatenate([parents[1:LATE_NODES], [BUILT], parents[LATE_NODES:]])
    links = spans(nodes.starts[parents], nodes.starts[parents] + nodes.sizes[parents])
    slots.children[links] = np.arange(LATE + 1, len(capacities))
    nodes.slots[:] = np.concatenate([[-1, -1], links])
    slots.radii[nodes.slots[LATE + 1 : FIRST_NODE]] = 1e18  # always read, until a split gives them a mean
    nodes.sizes[LATE] = 0  # Searches pass the late trees by until the first update.
    return slots, nodes
