"""A query's arithmetic. `load` spreads a history over scratch arrays, from which `score` and `favour` read.

Nothing here costs in proportion to the catalogue. Callers check bounds.
"""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_helper, bare_kernel
from foldin.arrays.simd import prefetch

WINDOW = 256  # the most of a history's latest items that describe its user
LOOK_BACK = 16_384  # entries that are searched for them, since impressions count for nothing
DISLIKE = 0.5  # a negative interaction's strength beside a positive one's
SESSION_SHARE = 0.5  # the least that a session weighs beside the user's history
FEWEST_NEIGHBOURS = 16
LEADING_FEATURES = 8
AHEAD = 6  # items between a prefetch and its use
BAND = 2_048  # item rows whose votes a batch keeps together
LINE = 16  # floats in a cache line
# Stands for a sum that cancelled, because zero marks a scratch entry as unused.
TRACE = np.float32(1e-30)
ZERO, ONE = np.float32(0), np.float32(1)

# Columns of `Tables.traits`: factors that take an item's vector to length one and to what it adds to a
# user, and its raw features to length one and to their gated length.
TO_UNIT, TO_USER, FEATURES_TO_UNIT, FEATURES_GATED = range(4)
# Entries of `Tables.rules`, after the long and short weights of the embedding, neighbours and content.
DECAY, REACH, LATEST, UNIT = range(6, 10)
# Entries of `Scratch.used`.
PAST, FEATURES, NEIGHBOURS = range(3)
# Entries of a query's mix. COSINE is 0 for a user; for an item it is the weight of the cosine.
COSINE, NEIGHBOUR_WEIGHT, CONTENT_WEIGHT, BIAS_WEIGHT, SHORTNESS, VECTOR_SCALE, PROFILE_SCALE = range(7)
MIX = 7


class Tables(NamedTuple):
    vectors: Array
    biases: Array
    traits: Array
    starts: Array  # this and the next three: the corpus's item features
    stops: Array
    features: Array
    values: Array
    idf: Array
    neighbour_bounds: Array
    neighbour_items: Array
    neighbour_weights: Array
    rules: Array


class Scratch(NamedTuple):
    """One thread's. `profile` and `votes` are zero except where the lists beside them say."""

    used: Array
    past_items: Array
    past_weights: Array
    profile: Array
    profile_features: Array
    votes: Array
    voted_items: Array
    marks: Array  # by item; zero between calls


def strength(weights: Array) -> Array:
    """What a summed weight counts for: 1 stays 1, and repeats saturate at 3."""
    strengths: Array = 3 * weights / (np.abs(weights) + 2) * (1 - (1 - DISLIKE) * (weights < 0))
    return strengths


def damped(votes: Array) -> Array:
    """Close to log(1 + votes), and odd, at the price of two square roots."""
    result: Array = np.sign(votes) * (np.sqrt(np.sqrt(ONE + np.abs(votes + votes))) - ONE) * np.float32(2)
    return result


_strength, _damped = bare_helper(strength), bare_helper(damped)


@bare_helper
def _add(sums: Array, touched: Array, count: int, index: int, amount: float) -> int:
    """Add to a sparse sum whose first `count` entries are listed in `touched`. Returns the new count."""
    before = sums[np.uint32(index)]
    touched[np.uint64(count)] = index
    after = before + amount
    sums[np.uint32(index)] = after if after != 0 else TRACE
    return count + int(before == 0)


@bare_helper
def _prefetch_item(tables: Tables, item: int) -> None:
    dim = tables.vectors.shape[1]
    for d in range(0, dim, LINE):
        prefetch(tables.vectors, item * dim + d)
    prefetch(tables.features, tables.starts[item])
    prefetch(tables.values, tables.starts[item])


@bare_helper
def _prefetch_headers(tables: Tables, item: int) -> None:
    prefetch(tables.starts, item)
    prefetch(tables.stops, item)
    prefetch(tables.traits, item * 4)


@bare_helper
def _gather(
    tables: Tables, scratch: Scratch, items: Array, weights: Array, start: int, stop: int, session: Array
) -> int:
    """List the session and then the history, latest first, with their weights. Returns their number."""
    decay, window = tables.rules[DECAY], min(int(tables.rules[LATEST]), WINDOW)
    count = given = min(session.size, window)
    total = ZERO
    for at in range(stop - 1, max(start, stop - LOOK_BACK) - 1, -1):
        if count == given + window:
            break
        if weights[at] != 0:
            weight = np.float32(_strength(weights[at])) / (ONE + decay * np.float32(count - given))
            scratch.past_items[count], scratch.past_weights[count] = items[at], weight
            total += abs(weight)
            count += 1
    lift = np.float32(max(1.0, SESSION_SHARE * float(total) / max(given, 1)))
    for k in range(given):
        scratch.past_items[k] = session[session.size - 1 - k]
        scratch.past_weights[k] = lift / (ONE + decay * np.float32(k))
    return count


@bare_helper
def _sum_past(tables: Tables, scratch: Scratch, vector: Array, listed: int) -> int:
    """Add the past items' vectors to `vector`, and their features to the profile. Returns its length."""
    count = scratch.used[PAST]
    for k in range(count):
        _prefetch_headers(tables, scratch.past_items[min(k + 2 * AHEAD, count - 1)])
        _prefetch_item(tables, scratch.past_items[min(k + AHEAD, count - 1)])
        item, weight = np.uint32(scratch.past_items[k]), scratch.past_weights[k]
        factor = weight * tables.traits[item, TO_USER]
        for d in range(vector.size):
            vector[d] += factor * tables.vectors[item, d]
        factor = weight * tables.traits[item, FEATURES_TO_UNIT]
        for at in range(np.uint64(tables.starts[item]), np.uint64(tables.stops[item])):
            amount = factor * tables.values[at]
            listed = _add(scratch.profile, scratch.profile_features, listed, tables.features[at], amount)
    return listed


@bare_helper
def _finish_profile(tables: Tables, scratch: Scratch) -> float:
    """Weigh by IDF once for the history and once for the item to be scored. Returns 1 / its length."""
    squares = 0.0
    for k in range(scratch.used[FEATURES]):
        feature = np.uint32(scratch.profile_features[k])
        value = scratch.profile[feature] * tables.idf[feature]
        squares += value * value
        scratch.profile[feature] = value * tables.idf[feature]
    return 1 / np.sqrt(squares) if squares > 1e-12 else 0.0


@bare_helper
def _vote(tables: Tables, scratch: Scratch, scale: float) -> int:
    """Each past item votes for its neighbours. Returns how many items got a vote."""
    count, known, voted = scratch.used[PAST], tables.neighbour_bounds.size - 1, 0
    depth = max(int(tables.rules[REACH]) // max(count, 1), FEWEST_NEIGHBOURS)
    for k in range(count):
        prefetch(tables.neighbour_bounds, scratch.past_items[min(k + 2 * AHEAD, count - 1)])
        coming = tables.neighbour_bounds[min(scratch.past_items[min(k + AHEAD, count - 1)], known)]
        for line in (0, LINE):
            prefetch(tables.neighbour_items, coming + line)
            prefetch(tables.neighbour_weights, coming + line)
        item, weight = scratch.past_items[k], scratch.past_weights[k] * scale
        if item < known:
            start = tables.neighbour_bounds[item]
            for at in range(
                np.uint64(start), np.uint64(min(start + depth, tables.neighbour_bounds[item + 1]))
            ):
                amount = weight * tables.neighbour_weights[at]
                voted = _add(scratch.votes, scratch.voted_items, voted, tables.neighbour_items[at], amount)
    return voted


@bare_kernel
def load(
    tables: Tables,
    scratch: Scratch,
    history: tuple[Array, Array, int, int],
    session: Array,
    described: tuple[Array, Array],
    similar: bool,
    vector: Array,
    mix: Array,
) -> bool:
    """Make a query of a history, a session, raw item features and whatever `vector` holds on entry.

    Overwrites `scratch`, `vector` and `mix`. Returns whether the query has any signal.
    """
    for k in range(scratch.used[FEATURES]):
        scratch.profile[np.uint32(scratch.profile_features[k])] = 0
    for k in range(scratch.used[NEIGHBOURS]):
        scratch.votes[np.uint32(scratch.voted_items[k])] = 0
    count = scratch.used[PAST] = _gather(
        tables, scratch, history[0], history[1], history[2], history[3], session
    )
    total, squares = TRACE, TRACE
    for k in range(count):
        total += abs(scratch.past_weights[k])
        squares += scratch.past_weights[k] * scratch.past_weights[k]
    unit = similar or tables.rules[UNIT] != 0
    if not unit:  # the paper's losses add the mean of the past items, not their sum
        for k in range(count):
            scratch.past_weights[k] /= total
        total, squares = ONE, squares / total / total if count else TRACE

    listed = 0
    for k in range(described[0].size):
        listed = _add(scratch.profile, scratch.profile_features, listed, described[0][k], described[1][k])
    scratch.used[FEATURES] = _sum_past(tables, scratch, vector, listed)
    mix[PROFILE_SCALE] = _finish_profile(tables, scratch)
    scratch.used[NEIGHBOURS] = 0 if similar else _vote(tables, scratch, ONE / np.sqrt(squares))

    length = ZERO
    for d in range(vector.size):
        length += vector[d] * vector[d]
    directed = length > 1e-20
    scale = (ONE / np.sqrt(length) if unit else ONE) if directed else ZERO
    short = np.sqrt(squares) / total if count else ONE
    rules, long = tables.rules, ONE - short
    mix[COSINE], mix[BIAS_WEIGHT], mix[SHORTNESS] = 0, 1, short
    mix[VECTOR_SCALE] = scale if similar else scale * (long * rules[0] + short * rules[1])
    mix[NEIGHBOUR_WEIGHT] = long * rules[2] + short * rules[3]
    mix[CONTENT_WEIGHT] = mix[PROFILE_SCALE] * (long * rules[4] + short * rules[5])
    for d in range(vector.size):
        vector[d] *= mix[VECTOR_SCALE]
    return bool(directed or mix[PROFILE_SCALE] > 0 or scratch.used[NEIGHBOURS] > 0)


@bare_kernel
def score(tables: Tables, scratch: Scratch, vector: Array, mix: Array, rows: Array, scores: Array) -> None:
    last = rows.size - 1
    for k in range(rows.size):
        _prefetch_headers(tables, rows[min(k + 2 * AHEAD, last)])
        _prefetch_item(tables, rows[min(k + AHEAD, last)])
        item = np.uint32(rows[k])
        dot = ZERO
        for d in range(vector.size):
            dot += vector[d] * tables.vectors[item, d]
        if mix[BIAS_WEIGHT] == 0:
            dot *= mix[COSINE] * tables.traits[item, TO_UNIT]
        else:
            dot += tables.biases[item] + mix[NEIGHBOUR_WEIGHT] * _damped(scratch.votes[item])
        match = ZERO
        for at in range(np.uint64(tables.starts[item]), np.uint64(tables.stops[item])):
            match += scratch.profile[np.uint32(tables.features[at])] * tables.values[at]
        scale = tables.traits[item, FEATURES_TO_UNIT if mix[BIAS_WEIGHT] == 0 else FEATURES_GATED]
        scores[k] = dot + mix[CONTENT_WEIGHT] * scale * match


@bare_helper
def _offer(rows: Array, values: Array, start: int, stop: int, row: int, value: float) -> None:
    """Keep `rows[start:stop]` as the best seen so far, in falling order of `values`."""
    if value > values[stop - 1]:
        at = stop - 1
        while at > start and value > values[at - 1]:
            rows[at], values[at] = rows[at - 1], values[at - 1]
            at -= 1
        rows[at], values[at] = row, value


@bare_helper
def _open(scratch: Scratch, allowed: Array, item: int) -> bool:
    return bool(item < allowed.size and allowed[item] != 0 and scratch.marks[item] == 0)


@bare_kernel
def favour(
    tables: Tables,
    scratch: Scratch,
    carriers: tuple[Array, Array],
    mix: Array,
    allowed: Array,
    banned: Array,
    rows: Array,
    values: Array,
) -> int:
    """List in `rows` the items that votes and content favour, and return their number.

    The last LEADING_FEATURES places of `rows` and `values` are working space.
    """
    bounds, items = carriers
    size = rows.size - LEADING_FEATURES
    for k in range(rows.size):
        rows[k], values[k] = -1, -np.inf
    for item in banned:
        scratch.marks[item] = 1
    split = size - size // 2 if scratch.used[NEIGHBOURS] else 0
    weight, bar = mix[NEIGHBOUR_WEIGHT], values[0]
    for k in range(scratch.used[NEIGHBOURS]):
        item = scratch.voted_items[k]
        votes, bias = scratch.votes[np.uint32(item)], tables.biases[np.uint32(item)]
        # Damping only lowers votes, so most items are ruled out without it.
        if weight * votes + bias > bar and _open(scratch, allowed, item):
            _offer(rows, values, 0, split, item, weight * _damped(votes) + bias)
            bar = values[split - 1]
    found = 0
    while found < split and rows[found] >= 0:
        scratch.marks[rows[found]] = 1
        found += 1

    for k in range(scratch.used[FEATURES]):
        feature = scratch.profile_features[k]
        if feature < bounds.size - 1:
            _offer(rows, values, size, rows.size, feature, scratch.profile[feature])
    # The leading features take turns to name their next best carrier.
    for turn in range(4 * size):
        for k in range(size, rows.size):
            feature = rows[k]
            if found < size and values[k] > 0 and bounds[feature] + turn < bounds[feature + 1]:
                item = items[bounds[feature] + turn]
                if _open(scratch, allowed, item):
                    rows[found], scratch.marks[item] = item, 1
                    found += 1
        if found == size:
            break
    for k in range(found):
        scratch.marks[rows[k]] = 0
    for item in banned:
        scratch.marks[item] = 0
    return found


@bare_kernel
def copy_votes(scratch: Scratch, weight: float, bounds: Array, items: Array, amounts: Array) -> None:
    """Copy out the neighbour terms by band of rows. `bounds` is zero but for its first, where they start."""
    voted = scratch.voted_items
    for k in range(scratch.used[NEIGHBOURS]):
        bounds[np.uint32(voted[k]) // BAND + 2] += 1
    # Each band's start is first put one place late, and moves to the band's end as it fills.
    bounds[1] = bounds[0]
    for band in range(2, bounds.size):
        bounds[band] += bounds[band - 1]
    for k in range(scratch.used[NEIGHBOURS]):
        item = np.uint32(voted[k])
        at = np.uint64(bounds[item // BAND + 1])
        bounds[item // BAND + 1] += 1
        items[at], amounts[at] = item, weight * _damped(scratch.votes[item])
