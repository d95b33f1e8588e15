"""Composing a page from pins, the ranking, its fallback and explored items. It has no side effects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.data.seen import seen_rows
from foldin.placements.exploration import Exposure, explored_positions, most_explored, sampled
from foldin.placements.plans import Plan
from foldin.ranking.answers import is_slow
from foldin.ranking.ranker import Ranker, joined
from foldin.ranking.rules.caps import with_variants
from foldin.retrieval.picking import admitted
from foldin.schemas.placements import Placed, PlacementQuery, PlacementRanking
from foldin.schemas.queries import ItemQuery, SimilarQuery
from foldin.snapshot import Snapshot

# These go on to list items that have no count, in no useful order. A fallback does better.
COUNTING_RANKINGS = ("popular", "trending")
SPARE_TRIALS = 16  # candidates beyond those needed, since groups and `max_per` may rule some out


class TooSlow(Exception):
    """The page needs a ranking that would hold up an event loop."""


@dataclass(slots=True)
class Visit:
    """One request, and what was decided for it before ranking."""

    snapshot: Snapshot
    plan: Plan
    request: PlacementQuery
    query: ItemQuery | None  # None if the ranking cannot answer this request, and the fallback has to
    n: int
    now: float
    user_key: int | None
    user: int  # the user's row, or MISSING
    withheld: Array  # by rotation: the resting items on a first page, and the earlier pages' on a later one
    exposure: Exposure | None
    rng: np.random.Generator
    must_be_quick: bool = False  # raise TooSlow rather than begin a slow ranking


class Part(NamedTuple):
    """The items that one source puts on the page."""

    via: str | None
    ranker: Ranker
    rows: Array
    scores: Array


def _ranker(visit: Visit, query: ItemQuery) -> Ranker:
    if visit.must_be_quick and is_slow(visit.snapshot, query, visit.request.filter):
        raise TooSlow
    return Ranker(visit.snapshot, query, visit.request.filter)


def _seen(visit: Visit) -> Array:
    if visit.user == MISSING:
        return NO_ROWS
    return seen_rows(visit.snapshot.corpus, visit.user, visit.plan.exclude_seen)


def _seen_beside(visit: Visit, query: ItemQuery) -> Array:
    """`similar` knows one item and no user, so the placement leaves out what goes with the rest."""
    if type(query) is not SimilarQuery:
        return NO_ROWS
    rows, snapshot = _seen(visit), visit.snapshot
    if snapshot.catalogue.variant_count and (others := (visit.request.item_ids or [])[:-1]):
        known = (known := snapshot.corpus.item_rows(others))[known != MISSING]
        rows = joined(rows, with_variants(snapshot.catalogue, known))
    return rows


def _page(
    visit: Visit, via: str | None, ranker: Ranker, offset: int, n: int, banned: Array, taken: Array = NO_ROWS
) -> tuple[Array, Array]:
    rows, scores = ranker.page(offset, n, banned=banned, taken=taken)
    plan = visit.plan
    if plan.fallback and via is None and plan.main.ranking in COUNTING_RANKINGS:
        return rows[scores > 0], scores[scores > 0]
    return rows, scores


def _sources(visit: Visit, resting: Array) -> Iterator[tuple[str | None, Ranker, Array]]:
    """Each ranking and the rows that it leaves out. Resting items come back once the others have run out."""
    queries: dict[str | None, ItemQuery | None] = {None: visit.query}
    if (fallback := visit.plan.fallback) and not fallback.lacks(visit.request):
        queries["fallback"] = fallback.completed(visit.request, visit.n)
    for via, query in queries.items():
        if query is not None:
            ranker, seen = _ranker(visit, query), _seen_beside(visit, query)
            yield via, ranker, joined(seen, resting)
            if len(resting):
                yield via, ranker, seen


def _ranked(visit: Visit, skipped: int, wanted: int, taken: Array, resting: Array) -> list[Part]:
    """`wanted` items of the list that the sources make when put end to end, after its first `skipped`."""
    parts = []
    for via, ranker, banned in _sources(visit, resting):
        rows, scores = _page(visit, via, ranker, skipped, max(wanted, 1), banned, taken)
        parts.append(Part(via, ranker, rows, scores))
        if (wanted := wanted - len(rows)) <= 0:
            break
        if skipped:
            earlier = _page(visit, via, ranker, 0, skipped, banned, taken)[0]
            skipped, taken = skipped - len(earlier), joined(taken, earlier)
        taken = joined(taken, rows)
    return parts


def _pinned(visit: Visit) -> tuple[dict[int, int], Part | None]:
    """The row at each pinned position, over all pages, for the pins that are due and pass the filters."""
    items = visit.snapshot.corpus.items
    due = {
        items.row(pin.item_key): pin.position for pin in visit.plan.pins if pin.start <= visit.now < pin.end
    }
    due.pop(MISSING, None)
    if not due:
        return {}, None
    ranker = _ranker(visit, visit.plan.pinned.completed(visit.request, visit.n))
    rows, scores = ranker.page(0, len(due), candidates=np.array(list(due), np.int32))
    return {due[row]: row for row in rows.tolist()}, Part("pin", ranker, rows, scores)


def _explored(visit: Visit, exposure: Exposure, wanted: int, taken: Array, resting: Array) -> Part:
    """The least exposed items. Among those of about the same exposure, the user's taste decides."""
    corpus, query = visit.snapshot.corpus, visit.plan.trials.completed(visit.request, visit.n)
    ranker, banned = _ranker(visit, query), joined(_seen(visit), resting)

    def exposure_of(rows: Array) -> Array:
        return exposure.of(rows, corpus.items.keys, corpus.histories.item_counts)

    if query.candidates is None:
        rows = sampled(ranker.eligible.rows, visit.rng)
    else:
        rows = (rows := corpus.item_rows(query.candidates))[rows != MISSING]
    # An item that cannot be shown stays the least exposed for ever, so it must not take a candidate's place.
    rows = admitted(rows, ranker.eligible.mask, joined(joined(ranker.banned, banned), taken))
    least = np.argsort(exposure_of(rows) + visit.rng.random(len(rows)))
    candidates = rows[least[: wanted + SPARE_TRIALS]]
    rows, scores = ranker.page(0, max(len(candidates), 1), banned=banned, taken=taken, candidates=candidates)
    chosen = np.argsort(np.log2(1 + exposure_of(rows)).astype(int), kind="stable")[:wanted]
    return Part("explore", ranker, rows[chosen], scores[chosen])


def _assembled(visit: Visit, parts: list[Part], rows: list[int]) -> PlacementRanking:
    """Describe these rows, each by the first part that holds it."""
    described: dict[int, Placed] = {}
    on_page, answers = set(rows), []
    for via, ranker, own_rows, scores in parts:
        used = [at for at, row in enumerate(own_rows.tolist()) if row in on_page and row not in described]
        answers.append(answer := cast(PlacementRanking, ranker.answer(own_rows[used], scores[used])))
        for row, item in zip(own_rows[used].tolist(), answer["items"], strict=True):
            described[row] = item | {"via": via} if via else item
    ranked = [answer for part, answer in zip(parts, answers, strict=True) if part.via in (None, "fallback")]
    ranking = ranked[0]
    ranking["source"] = next((answer for answer in ranked if answer["items"]), ranking)["source"]
    ranking["items"] = [described[row] for row in rows]
    return ranking


def _rows_of(parts: list[Part]) -> list[int]:
    return [row for part in parts for row in part.rows.tolist()]


def _mixed(visit: Visit) -> tuple[PlacementRanking, Array]:
    plan, offset, n = visit.plan, visit.request.offset, visit.n
    resting, earlier = (NO_ROWS, visit.withheld) if offset else (visit.withheld, NO_ROWS)
    pinned, pins = _pinned(visit)
    taken = joined(earlier, pins.rows) if pins else earlier
    open_positions = [at for at in range(offset, offset + n) if at not in pinned]
    # Earlier pages held pins and explored items too. For a user, rotation remembers all of their items.
    open_before = offset - sum(at < offset for at in pinned)
    known_before = len(set(earlier.tolist()) - set(pinned.values()))
    skipped = max(0, open_before - (known_before or most_explored(plan.explore, open_before)))
    wanted, fixed = len(open_positions), dict(pinned)
    parts = _ranked(visit, skipped, wanted, taken, resting)
    ranked = _rows_of(parts)

    trials = explored_positions(plan.explore, open_before, wanted, visit.rng)
    if trials and visit.exposure:
        kept = np.array(ranked[: wanted - len(trials)], np.int32)
        explored = _explored(visit, visit.exposure, len(trials), joined(taken, kept), resting)
        if 0 < len(explored.rows) < len(trials):  # what fills the other trials must suit these items too
            parts = _ranked(visit, skipped, wanted, joined(taken, explored.rows), resting)
            ranked = _rows_of(parts)
        elif len(explored.rows):
            ranked = kept.tolist()
        parts.insert(0, explored)
        positions = (open_positions[at - open_before] for at in trials)
        fixed |= zip(positions, explored.rows.tolist(), strict=False)
    rest = iter(ranked)
    slots = (fixed[at] if at in fixed else next(rest, MISSING) for at in range(offset, offset + n))
    page = [row for row in slots if row != MISSING]
    return _assembled(visit, [*parts, pins] if pins else parts, page), visit.snapshot.corpus.items.keys[page]


def compose(visit: Visit) -> tuple[PlacementRanking, Array]:
    """The page, and the keys of its items."""
    plan, query, resting = visit.plan, visit.query, visit.withheld
    # Most pages are the first of one ranking, and they cost little more than that ranking does.
    if query is not None and not (query.offset or plan.pins or plan.explore):
        ranker = _ranker(visit, query)
        rows, scores = _page(visit, None, ranker, 0, visit.n, joined(_seen_beside(visit, query), resting))
        if len(rows) == visit.n or not (plan.fallback or len(resting)):
            ranking: Any = ranker.answer(rows, scores)
            return ranking, visit.snapshot.corpus.items.keys.take(rows)
    return _mixed(visit)
