"""Trees as flat arrays, and the kernels that write to them.

A node owns a run of slots, one for each child: a row if the node is a leaf, otherwise another node.
A slot holds the child's offset from the node's own position, as int8 codes times a scale. Offsets are short,
which makes eight bits enough even among near duplicates. A *point* is a vector with one more coordinate, its
bias times a weight.

Slots come in blocks of sixteen, whose codes are interleaved so that a search scores them all together.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from foldin.arrays import Array, grow_to
from foldin.arrays.jit import bare_kernel, helper

BLOCK = 16
PAIRS_PER_LINE = 2  # A cache line holds this many pairs of coordinates for a whole block.
LEAF_LIMIT = 128
# There are two roots. One is over the trees that were built. The other is over the "late" trees, which hold
# the rows that were added afterwards and fit no built leaf.
BUILT, LATE = 0, 1
# A radius is the root mean square distance of a node's points, or this share of the largest distance.
FARTHEST_SHARE = 0.7


class Slots(NamedTuple):
    codes: Array  # by block, pair of coordinates, slot in the block, and coordinate in the pair
    scales: Array
    biases: Array  # the offset of the weighted bias, exactly
    radii: Array
    children: Array
    owners: Array  # by block


class Nodes(NamedTuple):
    starts: Array
    sizes: Array
    capacities: Array  # slots reserved from `starts`
    heights: Array  # 0 for a leaf
    bound_factors: Array  # how far above its mean a child's best row may score, in radii
    slots: Array  # the slot that describes the node; -1 for a root
    positions: Array  # each is its parent's position plus its slot's offset


def no_slots(dim: int) -> Slots:
    pairs = -(-dim // (2 * PAIRS_PER_LINE)) * PAIRS_PER_LINE
    codes = np.zeros((0, pairs, BLOCK, 2), np.int8)
    return Slots(codes, *(np.zeros(0, kind) for kind in ("f4", "f4", "f4", "i4", "i4")))


def no_nodes(dim: int) -> Nodes:
    columns = (np.zeros(0, kind) for kind in ("i4", "i4", "i4", "i4", "f4", "i4"))
    return Nodes(*columns, np.zeros((0, dim + 1), np.float32))  # type: ignore[call-arg]


def reserve(slots: Slots, nodes: Nodes, which: Array, capacities: Array) -> Slots:
    """Give each of the nodes `which` a run of fresh blocks. Use the result in place of `slots`."""
    known, blocks = len(slots.owners), -(-capacities // BLOCK)
    nodes.starts[which], nodes.capacities[which] = (
        BLOCK * (known + np.cumsum(blocks) - blocks),
        BLOCK * blocks,
    )
    end = known + int(blocks.sum())
    codes, *by_slot, owners = slots
    slots = Slots(
        grow_to(codes, end), *(grow_to(array, BLOCK * end) for array in by_slot), grow_to(owners, end)
    )  # type: ignore[call-arg]
    slots.owners[known:] = np.repeat(which.astype(np.int32), blocks)
    return slots


def decode(slots: Slots, which: Array, dim: int) -> Array:
    """The offsets in the slots `which`, as points."""
    codes = slots.codes[which // BLOCK, :, which % BLOCK].reshape(len(which), 2 * slots.codes.shape[1])
    return np.column_stack([codes[:, :dim] * slots.scales[which, None], slots.biases[which]])


def set_positions(slots: Slots, nodes: Nodes, which: Array) -> None:
    """Work out the positions of the nodes `which` from their slots. Their parents' must be right already."""
    own = nodes.slots[which]
    offsets = decode(slots, own, nodes.positions.shape[1] - 1)
    nodes.positions[which] = nodes.positions[slots.owners[own // BLOCK]] + offsets


@helper
def owner_of(slots: Slots, slot: int) -> int:
    return slots.owners[np.uint64(slot) // np.uint64(BLOCK)]  # type: ignore[no-any-return]


@helper
def _code_at(slot: int, d: int) -> tuple[Any, Any, Any, Any]:
    """Where coordinate `d` of a slot is in `codes`."""
    block, lane = divmod(np.uint64(slot), np.uint64(BLOCK))
    return block, np.uint64(d >> 1), lane, np.uint64(d & 1)


@helper
def _encode(slots: Slots, slot: int, offset: Array) -> None:
    dim = len(offset) - 1
    largest = np.float32(0)
    for d in range(dim):
        largest = max(largest, abs(offset[d]))
    steps = np.float32(127 / largest if largest > 1e-30 else 0)
    for d in range(dim):
        slots.codes[_code_at(slot, d)] = np.int32(np.rint(offset[d] * steps))
    slots.scales[slot], slots.biases[slot] = largest / 127, offset[dim]


@helper
def _decode(slots: Slots, slot: int, offset: Array) -> None:
    for d in range(len(offset) - 1):
        offset[d] = slots.scales[slot] * np.float32(slots.codes[_code_at(slot, d)])
    offset[-1] = slots.biases[slot]


@helper
def _offset_from(origin: Array, point: Array, offset: Array) -> float:
    """Write `point`'s offset from `origin`, and return the offset's length."""
    total = np.float32(0)
    for d in range(len(point)):
        gap = offset[d] = point[d] - origin[d]
        total += gap * gap
    return math.sqrt(total)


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
        _decode(slots, slot, mean)
        total = farthest = 0.0
        for at in range(start, stop):
            distance = _offset_from(mean, points[at], points[at])
            total, farthest = total + distance**2, max(farthest, distance)
        slots.radii[slot] = max(math.sqrt(total / (stop - start)), FARTHEST_SHARE * farthest)


@bare_kernel
def correct_lengths(slots: Slots, nodes: Nodes, row_slots: Array, offset: Array) -> None:
    """Give unit vectors the bias that makes up for their rounded length, so that they rank by distance.

    Cosines of close neighbours differ by less than rounding changes a length.
    """
    for slot in row_slots:
        if slot >= 0:
            _decode(slots, slot, offset)
            position, square = nodes.positions[owner_of(slots, slot)], 0.0
            for d in range(len(offset) - 1):
                square += (np.float64(position[d]) + offset[d]) ** 2
            slots.biases[slot] = (1 - square) / 2 if square > 0.5 else 0  # a zero vector stays as it is


@helper
def _nearest_child(slots: Slots, nodes: Nodes, node: int, point: Array) -> int:
    nearest, least = slots.children[nodes.starts[node]], np.float32(math.inf)
    for slot in range(nodes.starts[node], nodes.starts[node] + nodes.sizes[node]):
        position, square = nodes.positions[slots.children[slot]], np.float32(0)
        for d in range(len(point)):
            square += (point[d] - position[d]) * (point[d] - position[d])
        if square < least:
            nearest, least = slots.children[slot], square
    return nearest  # type: ignore[no-any-return]


@helper
def _descend(slots: Slots, nodes: Nodes, node: int, point: Array, offset: Array, path: Array) -> int:
    """Follow the nearest means to a leaf. Writes the offset from it, and the radius needed at each height."""
    while nodes.heights[node]:
        node = _nearest_child(slots, nodes, node, point)
        path[nodes.heights[node]] = FARTHEST_SHARE * _offset_from(nodes.positions[node], point, offset)
    return node


@helper
def _move(slots: Slots, source: int, target: int) -> None:
    for d in range(2 * slots.codes.shape[1]):
        slots.codes[_code_at(target, d)] = slots.codes[_code_at(source, d)]
    slots.scales[target], slots.biases[target] = slots.scales[source], slots.biases[source]
    slots.children[target] = slots.children[source]


@helper
def _remove(slots: Slots, nodes: Nodes, row_slots: Array, row: int) -> None:
    slot = row_slots[row]
    leaf = owner_of(slots, slot)
    nodes.sizes[leaf] -= 1
    _move(slots, nodes.starts[leaf] + nodes.sizes[leaf], slot)
    row_slots[slots.children[slot]] = slot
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
            leaf = owner_of(slots, row_slots[row])
            distance = _offset_from(nodes.positions[leaf], point, offset)
            if FARTHEST_SHARE * distance <= slots.radii[nodes.slots[leaf]]:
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
            slot = nodes.slots[owner_of(slots, slot)]
    return len(rows), -1
