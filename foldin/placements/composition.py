"""Composing a page from pins, the ranking, its fallback and explored items. It has no side effects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.data.seen import seen_rows
from foldin.placements.exploration import Exposure, explored_positions, sampled
from foldin.placements.plans import Plan
from foldin.ranking.answers import is_slow
from foldin.ranking.ranker import Ranker, joined
from foldin.schemas.placements import Placed, PlacementQuery, PlacementRanking
from foldin.schemas.queries import ItemQuery, SimilarQuery
from foldin.snapshot import Snapshot

SPARE_TRIALS = 8  # candidates beyond those needed, since the user's own history may rule some out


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


def _extras_ranker(visit: Visit) -> Ranker:
    return _ranker(visit, visit.plan.extras.completed(visit.request, visit.n))


def _seen(visit: Visit) -> Array:
    if visit.user == MISSING:
        return NO_ROWS
    return seen_rows(visit.snapshot.corpus, visit.user, visit.plan.exclude_seen)


def _seen_beside(visit: Visit, query: ItemQuery) -> Array:
    """`similar` takes no user, so the placement leaves out what they have seen or disliked."""
    return _seen(visit) if type(query) is SimilarQuery else NO_ROWS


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
        rows, scores = ranker.page(skipped, max(wanted, 1), banned=banned, taken=taken)
        parts.append(Part(via, ranker, rows, scores))
        if (wanted := wanted - len(rows)) <= 0:
            break
        if skipped:
            earlier = ranker.page(0, skipped, banned=banned, taken=taken)[0]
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
    ranker = _extras_ranker(visit)
    rows, scores = ranker.page(0, len(due), candidates=np.array(list(due), np.int32))
    return {due[row]: row for row in rows.tolist()}, Part("pin", ranker, rows, scores)


def _explored(visit: Visit, exposure: Exposure, wanted: int, taken: Array, resting: Array) -> Part:
    """The least exposed items. Among those of about the same exposure, the user's taste decides."""
    corpus, ranker = visit.snapshot.corpus, _extras_ranker(visit)

    def exposure_of(rows: Array) -> Array:
        return exposure.of(rows, corpus.items.keys, corpus.histories.item_counts)

    if (ids := visit.request.candidates or visit.plan.main.query.candidates) is None:
        rows = sampled(ranker.eligible.rows, visit.rng)
    else:
        rows = (rows := corpus.item_rows(ids))[rows != MISSING]
    least = np.argsort(exposure_of(rows) + visit.rng.random(len(rows)))
    candidates = rows[least[: wanted + len(taken) + SPARE_TRIALS]].astype(np.int32)
    banned = joined(_seen(visit), resting)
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


def _mixed(visit: Visit) -> tuple[PlacementRanking, Array]:
    plan, offset, n = visit.plan, visit.request.offset, visit.n
    resting, earlier = (NO_ROWS, visit.withheld) if offset else (visit.withheld, NO_ROWS)
    pinned, pins = _pinned(visit)
    taken = joined(earlier, pins.rows) if pins else earlier
    open_positions = [at for at in range(offset, offset + n) if at not in pinned]
    # Earlier pages held pins and explored items too. Rotation remembers all their items, if it is on.
    open_before = offset - sum(at < offset for at in pinned)
    known_before = len(set(earlier.tolist()) - set(pinned.values()))
    skipped = max(0, open_before - (known_before or int(open_before * plan.explore + 1e-9)))
    parts = _ranked(visit, skipped, len(open_positions), taken, resting)
    ranked = [row for part in parts for row in part.rows.tolist()]

    fixed = dict(pinned)
    trials = explored_positions(plan.explore, open_before, len(open_positions), visit.rng)
    if trials and visit.exposure:
        kept = np.array(ranked[: len(open_positions) - len(trials)], np.int32)
        parts.insert(
            0, explored := _explored(visit, visit.exposure, len(trials), joined(taken, kept), resting)
        )
        fixed |= zip(
            (open_positions[at - open_before] for at in trials), explored.rows.tolist(), strict=False
        )
    placed = set(fixed.values())
    rest = (row for row in ranked if row not in placed)
    slots = (fixed[at] if at in fixed else next(rest, MISSING) for at in range(offset, offset + n))
    page = [row for row in slots if row != MISSING]
    return _assembled(visit, [*parts, pins] if pins else parts, page), visit.snapshot.corpus.items.keys[page]


def compose(visit: Visit) -> tuple[PlacementRanking, Array]:
    """The page, and the keys of its items."""
    plan, query, resting = visit.plan, visit.query, visit.withheld
    # Most pages are the first of one ranking, and they cost little more than that ranking does.
    if query is not None and not (query.offset or plan.pins or plan.explore):
        ranker = _ranker(visit, query)
        rows, scores = ranker.page(0, visit.n, banned=joined(_seen_beside(visit, query), resting))
        if len(rows) == visit.n or not (plan.fallback or len(resting)):
            ranking: Any = ranker.answer(rows, scores)
            return ranking, visit.snapshot.corpus.items.keys.take(rows)
    return _mixed(visit)
