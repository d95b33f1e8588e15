"""A typed client for the HTTP routes.

>>> with Client("http://127.0.0.1:8000") as shop:
...     shop.add_interactions([{"user_id": "u1", "item_id": "sku-1", "type": "purchase"}])
...     shop.recommend(user_id="u1", n=5, filter={"price": {"$lt": 50}})
"""

from __future__ import annotations

import json
import random
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, cast
from urllib.parse import quote
from uuid import UUID, uuid4

import httpx

from foldin import limits
from foldin.errors import FoldinError, Unavailable

if TYPE_CHECKING:
    from foldin.schemas.messages import Accepted, ModelStatus, Recorded, StoredInteraction
    from foldin.schemas.queries import Ranking
    from foldin.schemas.records import ItemRecord, User

Id = str | int | UUID
Record = Mapping[str, Any]

BATCH_BYTES = 4 * 2**20
PASSING_STATUSES = (408, 429, 502, 503, 504)
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 5.0
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Rules(TypedDict, total=False):
    """What every item ranking takes."""

    n: int
    offset: int
    filter: Record | None
    exclude: Sequence[Id] | None
    candidates: Sequence[Id] | None
    diversity: float
    max_per: Mapping[str, int] | None
    boost: Sequence[Record] | None
    fields: Sequence[str] | None
    exact: bool
    explain: bool


class UserRules(Rules, total=False):
    """What the rankings for a user take as well."""

    exclude_seen: bool | Sequence[str] | None


class WindowRules(UserRules, total=False):
    """What `popular` and `trending` take as well."""

    days: float | None
    types: Sequence[str] | None
    user_id: Id | None
    item_ids: Sequence[Id] | None


class RequestFailed(FoldinError):
    """The service refused a request, or could not be reached: then `status` is None.

    The message is the server's cause. Of a long write, the first `stored` records are stored, and `field`
    counts from the start of all of them.
    """

    def __init__(
        self, message: str, field: str | None = None, status: int | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(message, field)
        self.status, self.request_id, self.stored = status, request_id, 0

    @classmethod
    def of(cls, response: httpx.Response) -> Self:
        if response.headers.get("content-type") == "application/problem+json":
            problem = response.json()
        else:  # from a proxy
            problem = {"detail": f"{response.status_code} {response.reason_phrase}: {response.text[:200]}"}
        return cls(problem["detail"], problem.get("field"), response.status_code, problem.get("request_id"))

    def after(self, stored: int) -> None:
        self.stored = stored
        if self.field and (index := re.match(r"\[(\d+)\]", self.field)):
            shifted = f"[{int(index[1]) + stored}]"
            self.args = (re.sub(rf"(^|; ){re.escape(index[0])}", rf"\g<1>{shifted}", str(self)),)
            self.field = shifted + self.field[index.end() :]


def _plain(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "dtype") and value.dtype.kind == "M":  # in nanoseconds, `tolist` would give an integer
        value = value.astype("datetime64[us]")
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Decimal):  # as database drivers give prices, and some give ids
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, Set):
        return sorted(value, key=str)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


# NaN is sent as it is, so that the server names its field.
_encode = json.JSONEncoder(default=_plain, separators=(",", ":")).encode


def _batches(records: Iterable[Record]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in map(_encode, records):
        if batch and (len(batch) == limits.BATCH_RECORDS or size + len(text) > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text)
    if batch:
        yield batch


def _each(records: Record | Iterable[Record]) -> Iterable[Record]:
    return [records] if isinstance(records, Mapping) else records


def _path(kind: str, id: Id) -> str:
    """Dots too are encoded, or the ids `.` and `..` would be taken as steps in the path."""
    return f"/{kind}/{quote(str(id), safe='').replace('.', '%2E')}"


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


class Client:
    """One service's routes. Threads may share it. Further options go to `httpx.Client`.

    A request that fails in passing is sent up to `retries` more times, with growing pauses.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8000", key: str | None = None, *, retries: int = 5, **options: Any
    ) -> None:
        if httpx.URL(url).scheme not in ("http", "https"):
            raise ValueError("the URL must start with http:// or https://")
        options.setdefault("timeout", 60)
        options.setdefault("trust_env", httpx.URL(url).host not in LOOPBACK)  # no proxy for loopback
        self._http = httpx.Client(base_url=url, **options)
        if key:
            self._http.headers["Authorization"] = f"Bearer {key.strip()}"
        self._retries = retries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def add_interactions(self, records: Record | Iterable[Record]) -> Recorded:
        """Record any number of interactions. Each without an `id` is given one, so a retry counts once.

        Those that an interrupted attempt had stored are then reported among the duplicates.
        """
        named = (r if r.get("id") is not None else {**r, "id": uuid4().hex} for r in _each(records))
        return cast("Recorded", self._store("/interactions", named, accepted=0, duplicates=0))

    def put_items(self, records: Record | Iterable[Record]) -> Accepted:
        """Create or replace any number of items."""
        return cast("Accepted", self._store("/items", _each(records), accepted=0))

    def put_users(self, records: Record | Iterable[Record]) -> Accepted:
        """Create or replace any number of users' metadata."""
        return cast("Accepted", self._store("/users", _each(records), accepted=0))

    def get_item(self, id: Id) -> ItemRecord:
        return cast("ItemRecord", self._request("GET", _path("items", id)))

    def patch_item(self, id: Id, patch: Record) -> ItemRecord:
        """Merge `patch` into the item; None removes a field."""
        return cast("ItemRecord", self._request("PATCH", _path("items", id), _encode(patch)))

    def patch_items(self, patches: Iterable[Record]) -> Accepted:
        """Merge each patch into the item that its `id` names."""
        return cast("Accepted", self._store("/items", patches, "PATCH", accepted=0))

    def delete_item(self, id: Id) -> None:
        self._request("DELETE", _path("items", id))

    def get_user(self, id: Id) -> User:
        return cast("User", self._request("GET", _path("users", id)))

    def patch_user(self, id: Id, patch: Record) -> User:
        """Merge `patch` into the user; None removes a field."""
        return cast("User", self._request("PATCH", _path("users", id), _encode(patch)))

    def patch_users(self, patches: Iterable[Record]) -> Accepted:
        """Merge each patch into the user that its `id` names."""
        return cast("Accepted", self._store("/users", patches, "PATCH", accepted=0))

    def delete_user(self, id: Id) -> None:
        """Erase the user's interactions, metadata, merged ids and own weights."""
        self._request("DELETE", _path("users", id))

    def merge_users(self, visitor_id: Id, into: Id) -> None:
        """A visitor has logged in: their interactions count as the user's."""
        self._request("POST", "/users/merge", _encode({"from": visitor_id, "into": into}))

    def history(self, user_id: Id) -> Iterator[StoredInteraction]:
        """All of a user's interactions, latest first. Pages are fetched as they are needed."""
        path, offset = f"{_path('users', user_id)}/interactions", 0
        while offset is not None:
            page = self._request("GET", path, params={"n": limits.RANKING_LENGTH, "offset": offset})
            yield from page["interactions"]
            offset = page["next_offset"]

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
        query = _given(feature=feature, field=field, n=n)
        return cast("Ranking", self._request("GET", "/features/similar", params=query))

    def recommend_features(
        self, *, user_id: Id | None = None, item_id: Id | None = None, field: str | None = None, n: int = 10
    ) -> Ranking:
        """The features that a user likes, or that an item could be given."""
        query = _given(user_id=user_id, item_id=item_id, field=field, n=n)
        return cast("Ranking", self._request("GET", "/features/recommend", params=query))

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
        return cast("Ranking", self._request("POST", path, _encode(_given(**query))))

    def _store(
        self, path: str, records: Iterable[Record], method: str = "POST", **totals: int
    ) -> dict[str, int]:
        """Each batch is stored whole or not at all, and in order."""
        stored = 0
        for batch in _batches(records):
            try:
                answer = self._request(method, path, f"[{','.join(batch)}]")
            except RequestFailed as error:
                error.after(stored)
                raise
            stored += len(batch)
            totals = {name: total + answer[name] for name, total in totals.items()}
        return totals

    def _request(self, method: str, path: str, body: str | None = None, params: Any = None) -> Any:
        for attempt in range(self._retries):
            try:
                return self._attempt(method, path, body, params)
            except RequestFailed as error:
                if error.status not in (None, *PASSING_STATUSES):
                    raise
            time.sleep(min(FIRST_PAUSE_SECONDS * 2**attempt, LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1))
        return self._attempt(method, path, body, params)

    def _attempt(self, method: str, path: str, body: str | None = None, params: Any = None) -> Any:
        headers = {} if body is None else {"Content-Type": "application/json"}
        try:
            response = self._http.request(method, path, content=body, params=params, headers=headers)
        except httpx.TransportError as error:
            address = self._http.base_url.netloc.decode()
            raise RequestFailed(f"cannot reach foldin at {address}: {error!r}") from error
        if not response.is_success:
            raise RequestFailed.of(response)
        return response.json() if response.content else None
