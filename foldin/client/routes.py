"""One method for each route."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Unpack, cast
from uuid import uuid4

from foldin import limits
from foldin.errors import Unavailable

if TYPE_CHECKING:
    from foldin.schemas.messages import Accepted, ModelStatus, Recorded, StoredInteraction
    from foldin.schemas.placements import PlacementRanking, StoredPlacement
    from foldin.schemas.queries import Ranking
    from foldin.schemas.records import ItemRecord, User
    from foldin.schemas.reports import Report

from foldin.client.connection import Connection
from foldin.client.encoding import each_record, json_value, path_of, to_json, without_none
from foldin.client.parameters import Id, PlacementRules, Record, Rules, UserRules, WindowRules

VERSIONS_PER_PAGE = 20


class Client(Connection):
    """One service's routes. Threads may share it. Further options go to `httpx.Client`.

    A request that fails in passing is sent up to `retries` more times, with growing pauses.
    """

    def add_interactions(self, records: Record | Iterable[Record]) -> Recorded:
        """Record any number of interactions. Each without an `id` is given one, so a retry counts once.

        Those that an interrupted attempt had stored are then reported among the duplicates.
        """
        named = (r if r.get("id") is not None else {**r, "id": uuid4().hex} for r in each_record(records))
        return cast("Recorded", self._store("/interactions", named, accepted=0, duplicates=0))

    def put_items(self, records: Record | Iterable[Record]) -> Accepted:
        """Create or replace any number of items."""
        return cast("Accepted", self._store("/items", each_record(records), accepted=0))

    def put_users(self, records: Record | Iterable[Record]) -> Accepted:
        """Create or replace any number of users' metadata."""
        return cast("Accepted", self._store("/users", each_record(records), accepted=0))

    def get_item(self, id: Id) -> ItemRecord:
        return cast("ItemRecord", self._request("GET", path_of("items", id)))

    def patch_item(self, id: Id, patch: Record) -> ItemRecord:
        """Merge `patch` into the item; None removes a field."""
        return cast("ItemRecord", self._request("PATCH", path_of("items", id), to_json(patch)))

    def patch_items(self, patches: Record | Iterable[Record]) -> Accepted:
        """Merge each patch into the item that its `id` names."""
        return cast("Accepted", self._store("/items", each_record(patches), "PATCH", accepted=0))

    def delete_item(self, id: Id) -> None:
        self._request("DELETE", path_of("items", id))

    def get_user(self, id: Id) -> User:
        return cast("User", self._request("GET", path_of("users", id)))

    def patch_user(self, id: Id, patch: Record) -> User:
        """Merge `patch` into the user; None removes a field."""
        return cast("User", self._request("PATCH", path_of("users", id), to_json(patch)))

    def patch_users(self, patches: Record | Iterable[Record]) -> Accepted:
        """Merge each patch into the user that its `id` names."""
        return cast("Accepted", self._store("/users", each_record(patches), "PATCH", accepted=0))

    def delete_user(self, id: Id) -> None:
        """Erase the user's interactions, metadata, merged ids and own weights."""
        self._request("DELETE", path_of("users", id))

    def merge_users(self, visitor_id: Id, into: Id) -> None:
        """A visitor has logged in: their interactions count as the user's."""
        self._request("POST", "/users/merge", to_json({"from": visitor_id, "into": into}))

    def history(self, user_id: Id) -> Iterator[StoredInteraction]:
        """All of a user's interactions, latest first. Pages are fetched as they are needed."""
        return self._pages(f"{path_of('users', user_id)}/interactions", "interactions", limits.RANKING_LENGTH)

    def recommend(
        self,
        user_id: Id | None = None,
        *,
        item_ids: Sequence[Id] | None = None,
        user: Record | None = None,
        **rules: Unpack[UserRules],
    ) -> Ranking:
        """The best items for a user, a session (oldest first) or a stranger who is known by metadata."""
        return self._rank("/recommend", user_id=user_id, item_ids=item_ids, user=user, **rules)

    def similar(
        self, item_id: Id | None = None, *, item: Record | None = None, **rules: Unpack[Rules]
    ) -> Ranking:
        """The items most like a stored item, or like one that is only described."""
        return self._rank("/similar", item_id=item_id, item=item, **rules)

    def together(
        self, item_ids: Sequence[Id], *, user_id: Id | None = None, **rules: Unpack[UserRules]
    ) -> Ranking:
        """What is bought with these items in particular."""
        return self._rank("/together", item_ids=item_ids, user_id=user_id, **rules)

    def again(
        self,
        user_id: Id,
        *,
        types: Sequence[str] | None = None,
        item_ids: Sequence[Id] | None = None,
        **rules: Unpack[UserRules],
    ) -> Ranking:
        """The items that a user has had, by how likely they are to want each now."""
        return self._rank("/again", user_id=user_id, types=types, item_ids=item_ids, **rules)

    def popular(self, **rules: Unpack[WindowRules]) -> Ranking:
        """The items with the most distinct users in the last `days`."""
        return self._rank("/popular", **rules)

    def trending(self, **rules: Unpack[WindowRules]) -> Ranking:
        """The items that rose most in the last `days`."""
        return self._rank("/trending", **rules)

    def similar_features(self, feature: str, *, field: str | None = None, n: int = 10) -> Ranking:
        """The features most like one that is written `field:value`."""
        query = without_none(feature=feature, field=field, n=n)
        return cast("Ranking", self._request("GET", "/features/similar", params=query))

    def recommend_features(
        self, *, user_id: Id | None = None, item_id: Id | None = None, field: str | None = None, n: int = 10
    ) -> Ranking:
        """The features that a user likes, or that an item could be given."""
        query = without_none(user_id=user_id, item_id=item_id, field=field, n=n)
        return cast("Ranking", self._request("GET", "/features/recommend", params=query))

    def placements(self) -> list[StoredPlacement]:
        return cast("list[StoredPlacement]", self._request("GET", "/placements")["placements"])

    def get_placement(self, name: str) -> StoredPlacement:
        return cast("StoredPlacement", self._request("GET", path_of("placements", name)))

    def put_placement(self, name: str, definition: Record) -> StoredPlacement:
        """Create or replace a placement. Changing its `variants` starts a new experiment."""
        return cast("StoredPlacement", self._request("PUT", path_of("placements", name), to_json(definition)))

    def delete_placement(self, name: str) -> None:
        self._request("DELETE", path_of("placements", name))

    def placement_versions(self, name: str) -> Iterator[StoredPlacement]:
        """All of a placement's versions, latest first."""
        return self._pages(f"{path_of('placements', name)}/versions", "versions", VERSIONS_PER_PAGE)

    def placement_ranking(
        self,
        name: str,
        *,
        anonymous_id: Id | None = None,
        user_token: str | None = None,
        **rules: Unpack[PlacementRules],
    ) -> PlacementRanking:
        """A placement's answer. Send its `ranking_id` with each interaction that it leads to."""
        path = f"{path_of('placements', name)}/ranking"
        answer = self._rank(path, anonymous_id=anonymous_id, user_token=user_token, **rules)
        return cast("PlacementRanking", answer)

    def preview_placement(
        self,
        name: str,
        *,
        placement: Record | None = None,
        variant: str | None = None,
        at: date | str | float | None = None,
        **rules: Unpack[PlacementRules],
    ) -> PlacementRanking:
        """What a placement, or an unsaved definition of it, would answer. Nothing is logged."""
        path = f"{path_of('placements', name)}/preview"
        return cast(
            "PlacementRanking", self._rank(path, placement=placement, variant=variant, at=at, **rules)
        )

    def placement_report(
        self,
        name: str,
        *,
        start: date | str | float | None = None,
        until: date | str | float | None = None,
        experiment: int | str | None = None,
    ) -> Report:
        """Clicks, orders and revenue for each variant. `start` is the route's `from`."""
        given = without_none(**{"from": start}, until=until, experiment=experiment)
        query = {key: json_value(value) if isinstance(value, date) else value for key, value in given.items()}
        return cast("Report", self._request("GET", f"{path_of('placements', name)}/report", params=query))

    def promote(self, name: str, variant: str) -> StoredPlacement:
        """End an experiment, and give everyone this variant. Not retried, since the variant is then gone."""
        path = f"{path_of('placements', name)}/promote"
        return cast("StoredPlacement", self._attempt("POST", path, to_json({"variant": variant})))

    def model(self) -> ModelStatus:
        return cast("ModelStatus", self._request("GET", "/model"))

    def retrain(self) -> ModelStatus:
        """Start a training from scratch. The old model serves meanwhile."""
        return cast("ModelStatus", self._request("POST", "/model/retrain"))

    def rollback(self) -> ModelStatus:
        """Return to the previous generation. Never retried, since a second rollback would undo the first."""
        return cast("ModelStatus", self._attempt("POST", "/model/rollback"))

    def wait_until_idle(self, seconds: float = 600) -> ModelStatus:
        """Wait until all that is stored is learned and served."""
        deadline = time.monotonic() + seconds
        while (model := self.model())["state"] != "idle":
            if time.monotonic() > deadline:
                raise Unavailable(f"the model is still {model['state']} after {seconds:g} seconds")
            time.sleep(0.1)
        return model

    def _rank(self, path: str, **query: Any) -> Ranking:
        """Only what the caller gave is sent, so the service's or a placement's defaults hold."""
        return cast("Ranking", self._request("POST", path, to_json(without_none(**query))))
