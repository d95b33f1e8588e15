"""Composing a page from pins, the ranking, its fallback and explored items. It has no side effects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.data.seen import seen_rows
from foldin.placements.exploration import Exposure, explored_positions, most_explored, sample_rows
from foldin.placements.plans import Plan
from foldin.ranking.answers import is_slow
from foldin.ranking.ranker import Ranker, joined
from foldin.ranking.rules.caps import with_seen_variants, with_variants
from foldin.retrieval.picking import admitted
from foldin.schemas.placements import PlacementQuery, PlacementRanking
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
    snapshot, exclude_seen = visit.snapshot, visit.plan.exclude_seen
    seen = seen_rows(snapshot.corpus, visit.user, exclude_seen)
    return with_seen_variants(snapshot.catalogue, seen, exclude_seen)


def _seen_beside(visit: Visit, query: ItemQuery) -> Array:
    """`similar` knows one item and no user, so the placement leaves out what goes with the rest."""
    if type(query) is not SimilarQuery:
        return NO_ROWS
    rows, snapshot = _seen(visit), visit.snapshot
    if snapshot.catalogue.variant_count and (others := (visit.request.item_ids or [])[:-1]):
        known = (known := snapshot.corpus.item_rows(others))[known != MISSING]
        rows = joined(rows, with_variants(snapshot.catalogue, known))
    return rows


def _resting(visit: Visit) -> Array:
    """A product rests in all its sizes, or another would take the place of the one that was shown."""
    rows = visit.withheld
    return with_variants(visit.snapshot.catalogue, rows) if len(rows) else rows


def _page(
    visit: Visit, via: str | None, ranker: Ranker, offset: int, n: int, banned: Array, taken: Array = NO_ROWS
) -> tuple[Array, Array]:
    plan = visit.plan
    counted = plan.fallback is not None and via is None and plan.main.ranking in COUNTING_RANKINGS
    return ranker.page(offset, n, banned=banned, taken=taken, counted=counted)


def _sources(visit: Visit, resting: Array) -> Iterator[tuple[str | None, Ranker, Array]]:
    """Each ranking and the rows that it leaves out. Resting items come back once the others have run out."""
    for via, query in ((None, visit.query), ("fallback", None)):
        if via and (fallback := visit.plan.fallback) and not fallback.lacks(visit.request):
            query = fallback.completed(visit.request, visit.n)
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
    # A pin stays whatever its score and whether or not it was seen, so the user need not be encoded.
    query = visit.plan.pinned.completed(visit.request.model_copy(update={"user_id": None}), visit.n)
    disliked = NO_ROWS if visit.user == MISSING else seen_rows(visit.snapshot.corpus, visit.user, False)
    ranker = _ranker(visit, query)
    rows, scores = ranker.page(0, len(due), banned=disliked, candidates=np.array(list(due), np.int32))
    return {due[row]: row for row in rows.tolist()}, Part("pin", ranker, rows, scores)


def _explored(visit: Visit, ranker: Ranker, wanted: int, taken: Array, resting: Array) -> Part:
    """The least exposed items. Among those of about the same exposure, the user's taste decides."""
    corpus, query, banned = visit.snapshot.corpus, visit.query, joined(taken, resting)
    if visit.plan.trials:
        query = visit.plan.trials.completed(visit.request, visit.n)
        ranker, banned = _ranker(visit, query), joined(_seen(visit), banned)
    assert query
    assert visit.exposure
    if query.candidates is None:
        rows = sample_rows(ranker.eligible, visit.rng)
    else:
        rows = (rows := corpus.item_rows(query.candidates))[rows != MISSING]
    # An item that cannot be shown stays the least exposed for ever, so it must not take a candidate's place.
    rows = admitted(rows, ranker.eligible, joined(ranker.banned, banned))
    rows, levels = visit.exposure.least(
        rows, wanted + SPARE_TRIALS, corpus.items.keys, corpus.histories.item_counts, visit.rng
    )
    level_of = dict(zip(rows.tolist(), levels.tolist(), strict=True))
    rows, scores = ranker.page(0, max(len(rows), 1), taken=taken, candidates=rows)
    by_taste = [level_of[row] for row in rows.tolist()]
    chosen = sorted(range(len(rows)), key=by_taste.__getitem__)[:wanted]
    return Part("explore", ranker, rows.take(chosen), scores.take(chosen))


def _rows_of(parts: list[Part]) -> list[int]:
    return [row for part in parts for row in part.rows.tolist()]


def _answer(parts: list[Part], page: list[int]) -> PlacementRanking:
    """Describe the page's rows, each by the last part that holds it. The first part is a ranking's."""
    origins = {
        row: (part, score)
        for part in parts
        for row, score in zip(part.rows.tolist(), part.scores.tolist(), strict=True)
    }
    answers = {}
    for _, ranker, _, scores in parts:
        if ranker not in answers:
            own = [row for row in page if origins[row][0].ranker is ranker]
            own_scores = np.array([origins[row][1] for row in own], scores.dtype)
            answers[ranker] = cast(PlacementRanking, ranker.answer(np.array(own, np.int32), own_scores))
    unplaced = {ranker: iter(answer["items"]) for ranker, answer in answers.items()}
    ranking, source = answers[parts[0].ranker], None
    ranking["items"] = []
    for row in page:
        part = origins[row][0]
        ranking["items"].append(item := next(unplaced[part.ranker]))
        if part.via:
            item["via"] = part.via
        if source is None and part.via in (None, "fallback"):
            source = ranking["source"] = part.ranker.source
    return ranking


def _mixed(visit: Visit) -> tuple[list[Part], list[int]]:
    """The parts and the rows of a page that has pins, explores or is not the first."""
    plan, offset, n = visit.plan, visit.request.offset, visit.n
    resting, earlier = (NO_ROWS, visit.withheld) if offset else (_resting(visit), NO_ROWS)
    pinned, pins = _pinned(visit) if plan.pins else ({}, None)
    taken = joined(earlier, pins.rows) if pins else earlier
    open_positions = [at for at in range(offset, offset + n) if at not in pinned]
    wanted, open_before, unknown = len(open_positions), 0, 0
    if offset:
        # Rotation remembers the first items of a user's earlier pages. Of the others, some were explored.
        open_before = offset - sum(at < offset for at in pinned)
        unknown = max(0, open_before - len(set(earlier.tolist()) - set(pinned.values())))
    skipped = unknown - most_explored(plan.explore, unknown)
    parts = _ranked(visit, skipped, wanted, taken, resting)
    ranked, fixed = _rows_of(parts), dict(pinned)

    if plan.explore and (
        trials := explored_positions(plan.explore, unknown or open_before, wanted, visit.rng)
    ):
        ranked = ranked[: wanted - len(trials)]
        before = _rows_of(_ranked(visit, 0, skipped, taken, resting)) if skipped else []
        taken = joined(taken, np.array(before + ranked, np.int32))
        explored = _explored(visit, parts[0].ranker, len(trials), taken, resting)
        fixed |= zip((open_positions[at] for at in trials), explored.rows.tolist(), strict=False)
        if unfilled := len(trials) - len(explored.rows):  # What fills these must suit the explored items too.
            more = _ranked(visit, 0, unfilled, joined(taken, explored.rows), resting)
            parts, ranked = parts + more, ranked + _rows_of(more)
        parts.append(explored)
    rest = iter(ranked)
    slots = (fixed[at] if at in fixed else next(rest, MISSING) for at in range(offset, offset + n))
    return [*parts, pins] if pins else parts, [row for row in slots if row != MISSING]


def compose(visit: Visit) -> tuple[PlacementRanking, Array]:
    """The page, and the keys of its items."""
    keys = visit.snapshot.corpus.items.keys
    if visit.request.offset or visit.plan.pins or visit.plan.explore:
        parts, page = _mixed(visit)
    else:
        parts = _ranked(visit, 0, visit.n, NO_ROWS, _resting(visit))
        via, ranker, rows, scores = parts[0]
        if len(parts) == 1 and via is None:  # Most pages are just the start of one ranking.
            return cast(PlacementRanking, ranker.answer(rows, scores)), keys.take(rows)
        page = _rows_of(parts)
    return _answer(parts, page), keys.take(page)
