"""The forest back end: trees over int8 codes, which take new and moved rows in place."""

from dataclasses import dataclass

import numpy as np

from foldin.arrays import NO_ROWS, Array, grow_to, inverse_lengths, spans
from foldin.arrays.rowset import RowSet
from foldin.index.building import FIRST_NODE, build_trees
from foldin.index.calibration import (
    COUNT,
    FEW_ROWS,
    SPARE,
    RecallCheck,
    SearchFunction,
    least_passing,
    recall_checks,
)
from foldin.index.checks import LARGEST_VALUE
from foldin.index.inputs import BuildInput
from foldin.index.nodes import (
    BLOCK,
    BUILT,
    LATE,
    LEAF_LIMIT,
    Nodes,
    Slots,
    correct_lengths,
    decode,
    encode_means,
    place,
    reserve,
    set_positions,
)
from foldin.index.scratch import PerThread
from foldin.index.search import BAD_QUERY, OVER_BUDGET, SMALL_SCRATCH, compiled_search
from foldin.index.splits import halve

# A bias counts in full for every query, and a vector only as far as it points the query's way. Weighing
# the bias this much more gathers popular rows in the same leaves, and a search reads a third as many.
BIAS_WEIGHT = 3.0
BOUND_FACTOR_RANGE = (0.2, 4.0)
# Calibration tries these multiples of the estimated bound factors. Searches open more nodes than the estimate
# assumes, so under 1 often passes; but under 0.8, recall falls once rows are updated.
SCALES = np.geomspace(0.8, 1.5, 17)
UNCALIBRATED_FACTOR = 1.0
# The least bound factors of the late trees, from their root down. Those trees get no k-means or calibration.
LATE_FACTORS = (1.0, 0.8, 0.8)
# The share of the recall budget for inner nodes. It is small because pruning one can drop a whole cluster.
BRANCH_LOSS = 0.2
# Every search reads at least this many rows, which takes a microsecond. Calibration runs without this
# safety margin.
FEWEST_ROWS = 192
NO_BUDGET = 2**62
Cutoff = tuple[int, float]  # a place in the list, and the most by which a row may score below the row there
NO_CUTOFF = (0, 0.0)
EVERY_ROW = np.zeros(0, np.int64)
# A filter is narrow if it passes at most this many rows, and this share of them. If those rows lie far from
# the query, a search starts again, marks the nodes that hold them, and opens no others.
NARROW_ROWS, NARROW_SHARE = 100_000, 1 / 16
NO_VECTORS = np.zeros((0, 0), np.float32)
_thread = PerThread()


@dataclass
class Trees:
    """Arguments are checked by `Index` and `Forest`."""

    dim: int
    cosine: bool
    query_length: float
    biased: bool
    outlier_distance: float  # a distance from a leaf's mean that few built rows exceed
    slots: Slots
    nodes: Nodes
    row_slots: Array  # -1 for a row that is not held
    fewest_rows: int = 0

    @classmethod
    def build(cls, source: BuildInput) -> "Trees":
        dim, cosine, length = source.vectors.shape[1], source.metric == "cosine", source.query_length

        def points_of(rows: Array) -> Array:
            return _points(
                source.vectors[rows], None if source.biases is None else source.biases[rows], cosine, length
            )

        slots, nodes = build_trees(points_of, source.rows, dim, source.threads, source.seed)
        leaves = FIRST_NODE + np.flatnonzero(nodes.heights[FIRST_NODE:] == 0)
        held = spans(nodes.starts[leaves], nodes.starts[leaves] + nodes.sizes[leaves])
        row_slots = np.full(len(source.vectors), -1, np.int32)
        row_slots[slots.children[held]] = held
        outlier_distance = (
            1.15 * float(np.quantile(slots.radii[nodes.slots[leaves]], 0.9)) if len(leaves) else 0.0
        )
        biased = source.biases is not None and bool(source.biases.any())
        trees = cls(dim, cosine, length, biased, outlier_distance, slots, nodes, row_slots)
        trees._correct(held.astype(np.int32))
        trees._calibrate(source)
        trees.fewest_rows = FEWEST_ROWS
        return trees

    def _calibrate(self, source: BuildInput) -> None:
        """Estimate the bound factors from the true answers, then scale them until real searches pass."""
        factors = self.nodes.bound_factors
        factors[:] = UNCALIBRATED_FACTOR
        if len(source.rows) <= FEW_ROWS:
            return
        checks = recall_checks(source)
        leaf, branch = np.clip(
            np.max([self._bound_factors_for(check) for check in checks], axis=0), *BOUND_FACTOR_RANGE
        )

        def search_at(scale: float) -> SearchFunction:
            factors[:] = scale * np.where(self.nodes.heights > 1, max(branch, leaf), leaf)
            return lambda query, count, banned_rows: self.best(query, count, 1.0, None, banned_rows)[0]

        least_passing([*checks, checks[0].deeper()], search_at, SCALES)
        factors[LATE:FIRST_NODE] = np.maximum(factors[LATE:FIRST_NODE], LATE_FACTORS)

    def _bound_factors_for(self, check: RecallCheck) -> tuple[float, float]:
        """The bound factors of leaves and of inner nodes at which just the allowed share is missed."""
        path = [self.row_slots[check.best.ravel()]]
        for _ in range(self.nodes.heights[BUILT]):
            path.append(self.nodes.slots[self.slots.owners[path[-1] // BLOCK]])
        queries, gaps = (
            np.repeat(check.queries, COUNT, axis=0),
            np.repeat(check.thresholds, COUNT).astype(float),
        )
        lengths = np.maximum(np.linalg.norm(queries, axis=1), self.query_length * self.biased, dtype=float)
        points = np.pad(queries, [(0, 0), (0, 1)], constant_values=self.query_length / BIAS_WEIGHT)
        needs = []
        for slots in path[:0:-1]:
            gaps -= np.einsum("qd,qd->q", decode(self.slots, slots, self.dim), points, dtype=float)
            needs.append(gaps / np.maximum(lengths * self.slots.radii[slots], 1e-100))
        loss = 1 - check.recall
        leaf = np.quantile(needs[-1], 1 - loss * (1 - BRANCH_LOSS))
        branch = np.quantile(
            np.max(needs[:-1], axis=0, initial=0) * (needs[-1] <= leaf), 1 - loss * BRANCH_LOSS
        )
        return float(leaf), float(branch)

    def best(
        self,
        query: Array,
        count: int,
        effort: float,
        allowed: RowSet | None = None,
        banned_rows: Array = NO_ROWS,
        budget: int = NO_BUDGET,
        vectors: Array = NO_VECTORS,
        cutoff: Cutoff = NO_CUTOFF,
        members: Array = NO_ROWS,
    ) -> tuple[Array, Array]:
        """Rows and scores, best first. `members` are the allowed rows, if only their nodes are to be opened.

        Without `vectors`, scores are approximate, and cosines are times the length of the query.
        """
        held, bits, spacing = len(self.row_slots), EVERY_ROW, 0
        count = kept = count if count < held else held
        if len(vectors):
            kept += SPARE if effort <= 1 else int(SPARE * min(effort, 32))
        if allowed is not None:
            bits = allowed.bits
            if 0 < allowed.count <= min(NARROW_ROWS, NARROW_SHARE * held) and not len(members):
                spacing = held // allowed.count
        rows, scores = results = np.empty(count, np.int32), np.empty(count, np.float32)
        found = compiled_search()(
            (self.slots, self.nodes, self.row_slots),
            (kept or 1, budget, spacing),
            (effort, self.fewest_rows, BIAS_WEIGHT / self.query_length, self.query_length * self.biased),
            cutoff,
            query,
            (bits, members, banned_rows),
            (vectors, self.cosine),
            _thread.scratch,
            results,
        )
        if found == OVER_BUDGET:
            found = 0
        if found >= 0:
            return results if found == count else (rows[:found], scores[:found])
        if found == BAD_QUERY:
            raise ValueError(f"the query's values must be finite, within ±{LARGEST_VALUE:g}")
        if found == SMALL_SCRATCH:
            sizes = 2 * self.slots.codes.shape[1], len(self.slots.scales), len(self.nodes.starts) + 1
            _thread.enlarge(*sizes, held, kept + cutoff[0] + 1)
        elif allowed is not None:
            members = allowed.rows
        return self.best(query, count, effort, allowed, banned_rows, budget, vectors, cutoff, members)

    def update(self, rows: Array, vectors: Array, biases: Array | None) -> None:
        self.nodes.sizes[LATE] = max(self.nodes.sizes[LATE], 1)
        self.row_slots = grow_to(self.row_slots, int(rows.max()) + 1, fill=-1)
        self.biased = self.biased or (biases is not None and bool(biases.any()))
        points = _points(vectors, biases, self.cosine, self.query_length)
        scratch = np.empty(self.dim + 1 + max(self.nodes.heights[BUILT], 2), np.float32)
        while len(rows):
            done, full = place(
                self.slots, self.nodes, self.row_slots, rows, points, self.outlier_distance, scratch
            )
            self._correct(self.row_slots[rows[:done]])
            rows, points = rows[done:], points[done:]
            if len(rows):
                self._make_room(full)

    def _make_room(self, node: int) -> None:
        """Split a full node at the median, as a B-tree does. A small node or a root moves to a longer run."""
        size, slot = int(self.nodes.sizes[node]), int(self.nodes.slots[node])
        held = self._held(node)
        if slot < 0 or size < LEAF_LIMIT // 2:
            self.slots = reserve(self.slots, self.nodes, np.array([node]), np.array([2 * size]))
            (codes, *by_slot, _), moved = self.slots, self._held(node)
            codes[moved[::BLOCK] // BLOCK] = codes[held[::BLOCK] // BLOCK]
            for array in by_slot:
                array[moved] = array[held]
            self._link(node)
            return
        parent = int(self.slots.owners[slot // BLOCK])
        if self.nodes.sizes[parent] == self.nodes.capacities[parent]:
            self._make_room(parent)
            return  # the node may have a new parent now; `place` will ask again
        sibling = len(self.nodes.starts)
        self.nodes = Nodes(*(grow_to(array, sibling + 1) for array in self.nodes))
        for array in self.nodes:
            array[sibling] = array[node]
        positions = self.nodes.positions
        points = decode(self.slots, held, self.dim) + (positions[node] - positions[parent])
        points[:, -1] *= not self.cosine  # there a bias only corrects rounding
        order, bounds = halve(points, size - 1, np.random.default_rng(sibling))
        points, children, radii = (
            points[order],
            self.slots.children[held[order]],
            self.slots.radii[held[order]],
        )
        halves = np.array([node, sibling])
        self.nodes.sizes[halves] = np.diff(bounds)
        self.slots = reserve(self.slots, self.nodes, halves[1:], 2 * self.nodes.sizes[halves[1:]])
        self.nodes.sizes[parent] += 1
        self.nodes.slots[sibling] = self._held(parent)[-1]
        self.slots.children[self.nodes.slots[sibling]] = sibling

        mean, targets = (
            np.empty(self.dim + 1, np.float32),
            np.concatenate([self._held(node), self._held(sibling)]),
        )
        encode_means(self.slots, self.nodes.slots[halves], points, bounds, mean)
        set_positions(self.slots, self.nodes, halves)
        encode_means(self.slots, targets, points, np.arange(size + 1), mean)
        self.slots.children[targets], self.slots.radii[targets] = children, radii
        for half, inner in zip(halves, np.split(radii, bounds[1:2]), strict=True):
            self._link(half)
            if self.nodes.heights[half]:  # its rows lie around its children's means, not on them
                own = self.nodes.slots[half]
                self.slots.radii[own] = np.hypot(self.slots.radii[own], inner.mean())
            else:
                self._correct(self._held(half))

    def _correct(self, row_slots: Array) -> None:
        if self.cosine:
            correct_lengths(self.slots, self.nodes, row_slots, np.empty(self.dim + 1, np.float32))

    def _held(self, node: int) -> Array:
        start = self.nodes.starts[node]
        return np.arange(start, start + self.nodes.sizes[node], dtype=np.int32)

    def _link(self, node: int) -> None:
        """Tell a node's children which slots they are in."""
        held = self._held(node)
        (self.nodes.slots if self.nodes.heights[node] else self.row_slots)[self.slots.children[held]] = held


def _points(vectors: Array, biases: Array | None, cosine: bool, query_length: float) -> Array:
    points = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
    np.multiply(vectors, inverse_lengths(vectors)[:, None] if cosine else 1, out=points[:, :-1])
    points[:, -1] = 0 if biases is None else biases * (BIAS_WEIGHT / query_length)
    return points
