"""A placement's answer for every user, as for an e-mail. It is rotated and attributed like any other."""

import pickle
import time
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from sqlalchemy import Engine

from foldin.arrays.keys import USERS
from foldin.errors import InvalidInput
from foldin.placements.composition import compose
from foldin.placements.placement import Placement, absent_fields
from foldin.placements.plans import plans_of
from foldin.placements.rotation import REMEMBERED_SECONDS, SLOTS, Rotation
from foldin.progress import Progress, quiet
from foldin.schemas.placements import PlacementQuery, PlacementRanking
from foldin.schemas.queries import Filter
from foldin.schemas.records import validate_record
from foldin.schemas.segment import VISITOR_PREFIX
from foldin.snapshot import Snapshot
from foldin.store import consistent_view, transaction
from foldin.store.facts import users
from foldin.store.placements import definitions, people, served
from foldin.store.placements.served import NEVER, Answer
from foldin.store.placements.turns import take_turn

USERS_PER_BATCH = 1_000
REMEMBERED_PAGES = 4
MOST_SLOTS = 2_048
ANSWERS_FOR_EXPOSURE = 500_000


def _columns(answers: list[tuple[str, PlacementRanking]]) -> dict[str, Any]:
    rows = [
        (user_id, rank, item, ranking)
        for user_id, ranking in answers
        for rank, item in enumerate(ranking["items"], 1)
    ]
    return {
        "user_id": [user_id for user_id, *_ in rows],
        "rank": np.array([rank for _, rank, *_ in rows], np.int64),
        "item_id": [item["id"] for *_, item, _ in rows],
        "score": np.array([item["score"] for *_, item, _ in rows], np.float32),
        "source": [ranking["source"] for *_, ranking in rows],
        "ranking_id": [ranking["ranking_id"] for *_, ranking in rows],
        "variant": [ranking["variant"] for *_, ranking in rows],
    }


def _record(engine: Engine, batches: Iterable[list[Answer]], started: datetime) -> None:
    for answers in batches:
        with transaction(engine) as conn:
            stored_at = take_turn(conn)
            erased = {user for _, user, into in people.read_user_changes(conn, started) if into is None}
            served.record_answers(conn, [one for one in answers if one.user_key not in erased], stored_at)


def recommendations(
    engine: Engine,
    snapshot: Snapshot,
    name: str,
    n: int | None = None,
    filter: Filter | None = None,
    progress: Progress = quiet,
) -> Iterator[dict[str, Any]]:
    """Batches of user_id, rank, item_id, score, source, ranking_id and variant.

    The answers are recorded after the last batch, so an export that is cut short has shown nothing.
    """
    request: PlacementQuery = validate_record(TypeAdapter(PlacementQuery), {"n": n, "filter": filter})
    with transaction(engine) as conn:
        started = take_turn(conn)
    since = started - timedelta(seconds=REMEMBERED_SECONDS)
    with consistent_view(engine) as conn:
        saved = definitions.get_placement(conn, name)
        lengths = [n or plan.main.query.n for plan in plans_of(saved.definition).values()]
        # Twice the room, because a visitor who was merged since the snapshot takes a row of their own.
        rotation = Rotation(2 * USERS_PER_BATCH, min(max(SLOTS, REMEMBERED_PAGES * max(lengths)), MOST_SLOTS))
        placement = Placement(saved, rotation)
        for kept in people.read_kept_variants(conn, NEVER):
            placement.keep(kept)
        if placement.exposure:
            for shown in served.read_shown(
                conn, {name: since}, started, ANSWERS_FOR_EXPOSURE, SLOTS
            ).values():
                placement.exposure.add(shown.item_keys)
        # A visitor who never logged in can get no e-mail, and would only dilute the report.
        everyone = chain.from_iterable(users.read_user_ids(conn))
        user_ids = [user_id for user_id in everyone if not user_id.startswith(VISITOR_PREFIX)]
    # A file has no place for a warning, and a misspelt field would give an empty file after a long wait.
    for rule in (filter, *(plan.main.query.filter for plan in placement.plans.values())):
        if absent := absent_fields(snapshot, rule):
            raise InvalidInput(f'filter: no item has the field "{absent[0]}"', "filter")

    yield _columns([])
    starts = range(0, len(user_ids), USERS_PER_BATCH)
    with TemporaryFile() as spool:
        for start in starts:
            batch, rankings, answers = user_ids[start : start + USERS_PER_BATCH], [], []
            if placement.remembers:
                rotation.forget(name)
                with transaction(engine) as conn:
                    if past := served.read_shown_to(conn, name, USERS.keys(batch), since):
                        rotation.replay(snapshot, name, past)
            for user_id in batch:
                visit = placement.visit(
                    snapshot, request.model_copy(update={"user_id": user_id}), time.time()
                )
                ranking, item_keys = compose(visit)
                # An empty answer counts too, or a variant that is often empty would lose its users.
                answers.append(placement.serve(visit, ranking, item_keys))
                rankings.append((user_id, ranking))
            pickle.dump(answers, spool)
            progress("recommending", start + len(batch), len(user_ids))
            yield _columns(rankings)
        spool.seek(0)
        _record(engine, (pickle.load(spool) for _ in starts), started)
