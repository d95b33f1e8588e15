"""One placement in memory: what is decided before a ranking, and what is noted after it."""

import random

import numpy as np
import orjson

from foldin import limits
from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keys import USERS
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.language import ID_FIELD
from foldin.errors import InvalidInput
from foldin.placements.composition import Visit
from foldin.placements.exploration import Exposure
from foldin.placements.plans import Plan, plans_of
from foldin.placements.rotation import Rotation
from foldin.placements.splits import Split
from foldin.ranking.answers import tested_fields
from foldin.schemas.placements import CONTROL, PlacementQuery, PlacementRanking
from foldin.schemas.queries import Filter
from foldin.snapshot import Snapshot
from foldin.store.placements.definitions import Saved
from foldin.store.placements.people import KeptVariant
from foldin.store.placements.served import Answer, Shown

_random_bits = random.Random().getrandbits  # its own generator, which no call of random.seed can repeat


def absent_fields(snapshot: Snapshot, filter: Filter | None) -> list[str]:
    """The fields that a filter reads and that no item has."""
    fields = sorted(tested_fields(filter or {}) - {ID_FIELD})
    return [field for field in fields if not snapshot.catalogue.count_values(field)]


class Placement:
    """A new version takes over what the one before it has learned about items and users."""

    def __init__(self, saved: Saved, rotation: Rotation, before: "Placement | None" = None) -> None:
        self.saved, self.name, self.public = saved, saved.name, bool(saved.definition["public"])
        self.plans = plans_of(saved.definition)
        # Exploring needs the memory too, to know what a user's earlier pages held.
        self.remembers = any(plan.rotate or plan.explore for plan in self.plans.values())
        self.rng = np.random.default_rng()
        self._rotation = rotation
        self.exposure: Exposure | None = None
        if any(plan.explore for plan in self.plans.values()):
            self.exposure = (before and before.exposure) or Exposure()
        self.split: Split | None = None
        if variants := saved.definition["variants"]:
            same = before and (before.saved.period, before.saved.definition["variants"]) == (
                saved.period,
                variants,
            )
            self.split = before.split if before and same else Split(saved.name, saved.period, variants)

    def visit(
        self, snapshot: Snapshot, request: PlacementQuery, now: float, plan: Plan | None = None
    ) -> Visit:
        """Find the person, their variant and what rests for them. `plan` overrides the variant."""
        corpus, user_key, user = snapshot.corpus, None, MISSING
        if request.user_id is not None:
            user_key = USERS.key(request.user_id)
            if (row := corpus.users.row(user_key)) != MISSING:
                user = corpus.user_owners.item(row)
                user_key = user_key if user == row else corpus.users.keys.item(user)
        if plan is None:
            plan = self.plans[self.split.variant_of(user_key) if self.split and user_key else CONTROL]
        main, offset = plan.main, request.offset
        n = request.n or main.query.n
        if offset + n > limits.RANKING_DEPTH:
            raise InvalidInput(
                f"offset + n is {offset + n:,}; the limit is {limits.RANKING_DEPTH:,}", "offset"
            )

        if plan.needs_item and not request.item_ids:  # the parser's own error would name a private field
            raise InvalidInput(f'item_ids: is needed, because placement "{self.name}" uses $item', "item_ids")
        lacking = main.lacks(request)
        can_fall_back = plan.fallback is not None and not plan.fallback.lacks(request)
        if lacking and not can_fall_back:
            cause = f'placement "{self.name}" ranks by {main.ranking}, and has no fallback that can answer'
            raise InvalidInput(f"{lacking}: is needed, because {cause}", lacking)
        if can_fall_back and main.ranking == "similar" and request.item_ids:
            lacking = "the item" if corpus.item_row(request.item_ids[-1]) == MISSING else None
        query = None if lacking else main.completed(request, n)

        withheld = NO_ROWS
        if user_key and (plan.rotate or plan.explore):
            withheld = self._rotation.withheld(snapshot, self.name, user_key, user, now, offset, n)
            withheld = withheld if plan.rotate or offset else NO_ROWS
        return Visit(
            snapshot, plan, request, query, n, now, user_key, user, withheld, self.exposure, self.rng
        )

    def serve(self, visit: Visit, ranking: PlacementRanking, item_keys: Array) -> Answer:
        """Give the ranking its id, count it as shown, and return what is to be stored of it."""
        plan, request = visit.plan, visit.request
        if visit.user_key and (plan.rotate or plan.explore):
            self._rotation.note(self.name, visit.user_key, visit.now, request.offset, item_keys)
        if self.exposure:
            self.exposure.add(item_keys)
        # The letter keeps a spreadsheet from reading an id as a number.
        ranking["ranking_id"] = ranking_id = f"r{_random_bits(80):020x}"
        ranking["variant"] = plan.variant
        return Answer(
            visit.now,
            visit.user_key,
            self.saved.version,
            request.offset,
            ranking_id,
            self.name,
            plan.variant,
            request.user_id,
            orjson.dumps([item["id"] for item in ranking["items"]]).decode(),
            item_keys.tobytes(),
        )

    def replay(self, snapshot: Snapshot, shown: Shown) -> None:
        """Count answers as shown that were served earlier, or by another process."""
        if self.remembers:
            self._rotation.replay(snapshot, self.name, shown)
        if self.exposure:
            self.exposure.add(shown.item_keys)

    def keep(self, kept: KeptVariant) -> None:
        """Leave a user in their variant, if that is of this placement's running experiment."""
        if self.split and (kept.placement, kept.period) == (self.name, self.saved.period):
            self.split.keep(kept.user_key, kept.visitor_key)

    def warnings(self, snapshot: Snapshot) -> list[str]:
        """Likely mistakes, which are no errors because the catalogue may still change."""
        found = []
        for keys in (self.saved.definition, *self.saved.definition["variants"].values()):
            unknown = [
                pin for pin in keys.get("pins", ()) if snapshot.corpus.item_row(pin["item_id"]) == MISSING
            ]
            found += [f'pins: item "{pin["item_id"]}" is unknown' for pin in unknown]
        for plan in self.plans.values():
            query = plan.main.query
            late = [pin.position + 1 for pin in plan.pins if pin.position >= query.n]
            found += [f"pins: position {position} is past the first {query.n} items" for position in late]
            absent = absent_fields(snapshot, query.filter)
            found += [f'params.filter: no item has the field "{field}"' for field in absent]
        return list(dict.fromkeys(found))
