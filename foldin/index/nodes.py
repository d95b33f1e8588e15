"""Trees as flat arrays, and the kernels that write to them.

A node owns a run of slots, one for each child: a row if the node is a leaf, otherwise another node.
A slot holds the child's offset from the node's own position, as int8 codes times a scale, so a position is
the sum of the offsets down from the root. Offsets are short, which makes eight bits enough even among
near duplicates. A *point* is a vector with one more coordinate, its bias times a weight.
"""

import math
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, grow_to
from foldin.arrays.jit import bare_kernel, helper

LANES = 16  # codes are padded to a multiple of this, so the search needs no remainder loop
LEAF_LIMIT = 64
# There are two roots. One is over the trees that were built. The other is over the "late" trees, which hold
# the rows that were added afterwards and fit no built leaf.
BUILT, LATE = 0, 1
# A radius is the root mean square distance of a node's points, or this share of the largest distance.
FARTHEST_SHARE = 0.7


class Slots(NamedTuple):
    codes: Array
    scales: Array
    biases: Array  # the offset of the weighted bias, exactly
    radii: Array
    children: Array
    owners: Array


class Nodes(NamedTuple):
    starts: Array
    sizes: Array
    capacities: Array  # slots reserved from `starts`
    heights: Array  # 0 for a leaf
    bound_factors: Array  # how far above its mean a child's best row may score, in radii
    slots: Array  # the slot that describes the node; -1 for a root


def no_slots(dim: int) -> Slots:
    codes = np.zeros((0, -(-dim // LANES) * LANES), np.int8)
    return Slots(codes, *(np.zeros(0, kind) for kind in ("f4", "f4", "f4", "i4", "i4")))


def no_nodes() -> Nodes:
    return Nodes(*(np.zeros(0, kind) for kind in ("i4", "i4", "i4", "i4", "f4", "i4")))


def reserve(slots: Slots, nodes: Nodes, which: Array, capacities: Array) -> Slots:
    """Give each of the nodes `which` a run of fresh slots. Use the result in place of `slots`."""
    known = len(slots.owners)
    nodes.starts[which], nodes.capacities[which] = known + np.cumsum(capacities) - capacities, capacities
    slots = Slots(*(grow_to(array, known + int(capacities.sum())) for array in slots))
    slots.owners[known:] = np.repeat(which.astype(np.int32), capacities)
    return slots


def decode(slots: Slots, which: Array, dim: int) -> Array:
    """The offsets in the slots `which`, as points."""
    return np.column_stack([slots.codes[which, :dim] * slots.scales[which, None], slots.biases[which]])


@helper
def _encode(slots: Slots, slot: int, offset: Array) -> None:
    dim = len(offset) - 1
    largest = np.float32(0)
    for d in range(dim):
        largest = max(largest, abs(offset[d]))
    steps = np.float32(127 / largest if largest > 1e-30 else 0)
    for d in range(dim):
        slots.codes[slot, d] = np.int32(np.rint(offset[d] * steps))
    slots.scales[slot], slots.biases[slot] = largest / 127, offset[dim]


@helper
def _subtract(slots: Slots, slot: int, point: Array) -> float:
    """Take a slot's offset from `point`, and return the squared length of what is left."""
    dim, scale = len(point) - 1, slots.scales[slot]
    point[dim] -= slots.biases[slot]
    total = point[dim] * point[dim]
    for d in range(dim):
        point[d] -= scale * np.float32(slots.codes[slot, d])
        total += point[d] * point[d]
    return total  # type: ignore[no-any-return]


@bare_kernel
def encode_means(slots: Slots, targets: Array, points: Array, bounds: Array, mean: Array) -> None:
    """Write each part's mean and radius to its target slot, and make its points offsets from that mean."""
    for part in range(len(targets)):
        start, stop, slot = bounds[part], bounds[part + 1], targets[part]
        share = np.float32(1 / (stop - start))
        for d in range(len(mean)):
            mean[d] = points[start, d]
        for at in range(start + 1, stop):  # relative to the first point, so that equal points sum exactly
            for d in range(len(mean)):
                mean[d] += share * (points[at, d] - points[start, d])
        _encode(slots, slot, mean)
        total = farthest = 0.0
        for at in range(start, stop):
            square = _subtract(slots, slot, points[at])
            total, farthest = total + square, max(farthest, square)
        slots.radii[slot] = math.sqrt(max(total / (stop - start), FARTHEST_SHARE**2 * farthest))


@bare_kernel
def correct_lengths(slots: Slots, nodes: Nodes, row_slots: Array, position: Array) -> None:
    """Give unit vectors the bias that makes up for their rounded length, so that they rank by distance.

    Cosines of close neighbours differ by less than rounding changes a length.
    """
    for row_slot in row_slots:
        for d in range(len(position)):
            position[d] = 0
        slot, square = row_slot, 0.0
        while slot >= 0:
            square = _subtract(slots, slot, position) - position[-1] ** 2
            slot = nodes.slots[slots.owners[slot]]
        if row_slot >= 0:
            slots.biases[row_slot] = (1 - square) / 2 if square > 0.5 else 0  # a zero vector stays as it is


@helper
def _nearest_slot(slots: Slots, start: int, size: int, point: Array) -> int:
    dim, nearest, least = len(point) - 1, start, math.inf
    for slot in range(start, start + size):
        scale, gap = slots.scales[slot], point[dim] - slots.biases[slot]
        square = gap * gap
        for d in range(dim):
            gap = point[d] - scale * np.float32(slots.codes[slot, d])
            square += gap * gap
        if square < least:
            nearest, least = slot, square
    return nearest


@helper
def _offset_from(slots: Slots, nodes: Nodes, leaf: int, point: Array, offset: Array) -> float:
    """Write `point`'s offset from `leaf`, and return the radius that the leaf needs to cover it."""
    for d in range(len(point)):
        offset[d] = point[d]
    slot, square = nodes.slots[leaf], 0.0
    while slot >= 0:
        square = _subtract(slots, slot, offset)
        slot = nodes.slots[slots.owners[slot]]
    return FARTHEST_SHARE * math.sqrt(square)


@helper
def _descend(slots: Slots, nodes: Nodes, node: int, point: Array, offset: Array, path: Array) -> int:
    """Follow the nearest means to a leaf. Writes the offset from it, and the radius needed at each height."""
    for d in range(len(point)):
        offset[d] = point[d]
    while nodes.heights[node]:
        slot = _nearest_slot(slots, nodes.starts[node], nodes.sizes[node], offset)
        node = slots.children[slot]
        path[nodes.heights[node]] = FARTHEST_SHARE * math.sqrt(_subtract(slots, slot, offset))
    return node


@helper
def _remove(slots: Slots, nodes: Nodes, row_slots: Array, row: int) -> None:
    slot = row_slots[row]
    leaf = slots.owners[slot]
    nodes.sizes[leaf] -= 1
    last = nodes.starts[leaf] + nodes.sizes[leaf]
    for d in range(slots.codes.shape[1]):
        slots.codes[slot, d] = slots.codes[last, d]
    slots.scales[slot], slots.biases[slot] = slots.scales[last], slots.biases[last]
    slots.children[slot] = slots.children[last]
    row_slots[slots.children[last]] = slot
    row_slots[row] = -1


@bare_kernel
def place(
    slots: Slots,
    nodes: Nodes,
    row_slots: Array,
    rows: Array,
    points: Array,
    outlier_distance: float,
    scratch: Array,
) -> tuple[int, int]:
    """Put each row where its point belongs. Stops at a full leaf, and returns the rows done and that leaf.

    No built leaf takes a point further than `outlier_distance` from its mean.
    """
    offset, path = scratch[: points.shape[1]], scratch[points.shape[1] :]
    for done in range(len(rows)):
        row, point = rows[done], points[done]
        if row_slots[row] >= 0:
            leaf = slots.owners[row_slots[row]]
            if _offset_from(slots, nodes, leaf, point, offset) <= slots.radii[nodes.slots[leaf]]:
                _encode(slots, row_slots[row], offset)
                continue
            _remove(slots, nodes, row_slots, row)
        # Rows of a new kind stay together in the late trees. Strewn over built leaves, they would be missed.
        leaf = _descend(slots, nodes, LATE, point, offset, path)
        if nodes.sizes[BUILT]:
            worst_fit = min(path[0], FARTHEST_SHARE * outlier_distance)
            leaf = _descend(slots, nodes, BUILT, point, offset, path)
            if path[0] > worst_fit:
                leaf = _descend(slots, nodes, LATE, point, offset, path)
        if nodes.sizes[leaf] == nodes.capacities[leaf]:
            return done, leaf
        slot = nodes.starts[leaf] + nodes.sizes[leaf]
        nodes.sizes[leaf] += 1
        _encode(slots, slot, offset)
        slots.children[slot], row_slots[row] = row, slot
        slot = nodes.slots[leaf]
        while slot >= 0:
            slots.radii[slot] = max(slots.radii[slot], path[nodes.heights[slots.children[slot]]])
            slot = nodes.slots[slots.owners[slot]]
    return len(rows), -1
