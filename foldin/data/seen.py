"""What a user has already had, been shown or sent back."""

from collections.abc import Callable, Sequence

import numpy as np

from foldin.arrays import Array, spans
from foldin.arrays.jit import kernel
from foldin.data.corpus import LAST_TYPE, Corpus
from foldin.data.histories import SEEN, SHARED_BIT
from foldin.data.sequences import IMPRESSION, RETURN
from foldin.errors import InvalidInput

RECENT_EVENTS = 2_000  # how far back ignored impressions are looked for


def _had_types(corpus: Corpus, users: Array, codes: list[int]) -> Array:
    """Flags the users' history entries that had one of these types, going by the events themselves."""
    if LAST_TYPE in codes:
        raise InvalidInput(
            f"exclude_seen: can name only the first {LAST_TYPE:,} types stored", "exclude_seen"
        )
    events, event_users = corpus.sequences.positions_and_users(np.unique(users).astype(np.int64))
    typed = np.isin(corpus.sequences.pool.types[events], codes)
    entries, entry_users = corpus.histories.positions_and_users(users.astype(np.int64))
    return np.isin(
        entry_users << 32 | corpus.histories.pool.items[entries],
        event_users[typed] << 32 | corpus.sequences.pool.items[events[typed]],
    )


def _flags(
    corpus: Corpus, users: Array | int, entries: Array | slice, exclude_seen: bool | Sequence[str]
) -> Array:
    pool = corpus.histories.pool
    flags: Array
    if exclude_seen is True:
        flags = pool.types[entries] >= SEEN
        return flags
    flags = pool.weights[entries] < 0
    if exclude_seen and (codes := corpus.type_codes(exclude_seen)):
        flags |= pool.types[entries] & np.uint32(sum(1 << code for code in codes if code < SHARED_BIT)) != 0
        if later := [code for code in codes if code >= SHARED_BIT]:
            flags |= _had_types(corpus, np.atleast_1d(users), later)
    return flags


def withheld(corpus: Corpus, users: Array, exclude_seen: bool | Sequence[str]) -> Array:
    """Flags the entries of the users' histories, one history after another, that are not offered again.

    A dislike always counts. An impression counts only if `exclude_seen` names its type.
    """
    histories = corpus.histories
    return _flags(corpus, users, spans(histories.starts[users], histories.stops[users]), exclude_seen)


def seen_rows(corpus: Corpus, user: int, exclude_seen: bool | Sequence[str]) -> Array:
    """The items that are `withheld` from one user."""
    histories = corpus.histories
    entries = slice(histories.starts.item(user), histories.stops.item(user))
    rows: Array = histories.pool.items[entries][_flags(corpus, user, entries, exclude_seen)]
    return rows


@kernel
def _ignored(items: Array, times: Array, actions: Array, start: int, stop: int) -> tuple[Array, Array]:
    while start < stop and actions[start] != IMPRESSION:
        start += 1
    found, count = np.empty(stop - start, np.int64), 0
    if start < stop:
        answered = {np.int32(-1)}
        for at in range(stop - 1, start - 1, -1):
            if actions[at] != IMPRESSION:
                answered.add(items[at])
            elif items[at] not in answered:
                found[count] = at
                count += 1
    return items[found[:count]], times[found[:count]]


def ignored_impressions(
    corpus: Corpus, user: int, products_of: Callable[[Array], Array] | None = None
) -> tuple[Array, Array]:
    """The item and time of each recent impression after which the user did nothing with it, latest first.

    `products_of` turns rows into numbers other than MISSING, which then stand for the items.
    """
    sequences = corpus.sequences
    pool, stop = sequences.pool, sequences.stops.item(user)
    start = max(sequences.starts.item(user), stop - RECENT_EVENTS)
    if products_of is None:
        return _ignored(pool.items, pool.times, pool.actions, start, stop)
    recent = slice(start, stop)
    return _ignored(
        products_of(pool.items[recent]), pool.times[recent], pool.actions[recent], 0, stop - start
    )


def returned_rows(corpus: Corpus, user: int) -> Array:
    """The items of which the user has returned any."""
    events = corpus.sequences.of(user)
    return np.unique(events.items[events.actions == RETURN])
