"""The body of one tracking call, parsed and stored in whichever process handles it.

A bad message never refuses its batch, because Segment's libraries would discard the good ones with it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import accumulate, pairwise
from secrets import token_hex
from typing import Any, NamedTuple

from pydantic import SecretStr
from sqlalchemy import Connection

from foldin import limits
from foldin.data.changes import PUBLIC_ID_PREFIX
from foldin.errors import FoldinError, InvalidInput, Refused, TooLarge
from foldin.schemas.records import USER, Record, epoch_seconds, validate_record
from foldin.schemas.segment import VISITOR_PREFIX, Message, object_at, translate
from foldin.schemas.weights import Weights
from foldin.service.browsers.tokens import user_of
from foldin.service.http.parsing import FAULTS_NAMED, parse_json
from foldin.service.writes.batches import check_length
from foldin.store.database import Lock, lock
from foldin.store.facts import tracking, users

NEEDS_TOKEN = "signed_events is set, so a known user or a merged visitor needs their user_token"
# A sender's clock that seems off by less than this is taken as right, since a request takes time to arrive.
LEAST_SKEW_SECONDS = 2
REFUND_COST = 20  # Under the rate limit a refund counts as this many messages, because it reads its order.


class EventRules(NamedTuple):
    weights: Weights
    traits: list[str]
    token_secret: SecretStr | None
    signed_events: bool


@dataclass
class Receipt:
    """What became of one request."""

    cost: int = 0  # under the rate limit
    accepted: int = 0
    duplicates: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)  # of its messages
    warnings: list[str] = field(default_factory=list)

    def warn(self, place: int, cause: object) -> None:
        if len(self.warnings) < FAULTS_NAMED:
            self.warnings.append(f"[{place}] {cause}".encode(errors="replace").decode())

    def drop(self, place: int, outcome: str, cause: object) -> None:
        self.outcomes[outcome] += 1
        self.warn(place, cause)


def _token_in(sent: Record) -> Any:
    return sent.get("user_token") or object_at(sent, "context").get("user_token")


def _correct_times(message: Message, sent_at: object, received_at: float) -> None:
    """Segment's rule for a wrong clock: timestamp = receivedAt - (sentAt - originalTimestamp)."""
    if sent_at is None:
        return
    try:
        skew = received_at - epoch_seconds(sent_at)
    except ValueError as error:
        message.faults.append(f"sentAt: {error}")
        return
    if abs(skew) >= LEAST_SKEW_SECONDS:
        for record in [message.whole_refund] if message.whole_refund else message.interactions:
            if "timestamp" in record:
                record["timestamp"] = min(max(record["timestamp"] + skew, 0), received_at)


class EventBatch:
    def __init__(self, rules: EventRules, call: str, trusted: bool, received_at: float, body: bytes) -> None:
        """`trusted` is false for the public key. `call` is "batch", or the type of the body's one message."""
        self._rules, self._trusted, self._receipt = rules, trusted, Receipt()
        self._token_users: dict[str, str | Refused] = {}
        envelope = _parse_envelope(body)
        sent = envelope.get("batch") if call == "batch" else [envelope]
        if not isinstance(sent, list):
            raise Refused(400, "batch: must be an array of messages", "batch")
        check_length(sent)
        self._messages: dict[int, Message] = {}  # by place in the request
        products = refunds = 0
        for place, message in enumerate(sent):
            try:
                if not trusted and isinstance(message, dict):
                    message = self._from_public(place, message, envelope, call)
                found = translate(message, rules.weights, None if call == "batch" else call)
            except InvalidInput as error:
                self._receipt.drop(place, "malformed", error)
            except Refused as error:
                self._receipt.drop(place, "needs_token", error)
            else:
                _correct_times(found, envelope.get("sentAt") or message.get("sentAt"), received_at)
                self._keep(place, found)
                products, refunds = products + len(found.interactions), refunds + bool(found.refunded_order)
            if products > limits.TRACKED_PRODUCTS:
                raise TooLarge(
                    f"the batch holds more than {limits.TRACKED_PRODUCTS:,} products; send fewer at a time"
                )
        self._size = max(products, len(sent))
        self.cost = self._receipt.cost = self._size + refunds * (REFUND_COST - 1)

    def __len__(self) -> int:
        return self._size

    def _keep(self, place: int, message: Message) -> None:
        self._messages[place] = message
        if not self._trusted:
            message.trusted, message.previous_id = False, None
            # Faults that are found later could tell a stranger what is stored, so only these are reported.
            for fault in message.faults:
                self._receipt.warn(place, fault)

    def visitors_to_merge(self) -> list[str]:
        return [message.merge[0] for message in self._messages.values() if message.merge]

    def _token_user(self, token: Any) -> str | Refused:
        token = str(token)
        if token not in self._token_users:
            try:
                self._token_users[token] = user_of(token, self._rules.token_secret)
            except Refused as refusal:
                self._token_users[token] = refusal
        return self._token_users[token]

    def _from_public(self, place: int, message: Record, envelope: Record, call: str) -> Record:
        """The message as the public key may send it."""
        user, visitor = message.get("userId"), message.get("anonymousId")
        if isinstance(user, str) and user.startswith(VISITOR_PREFIX):
            raise InvalidInput(
                f'userId: may not start with "{VISITOR_PREFIX}"; send an anonymousId', "userId"
            )
        token = _token_in(message) or _token_in(envelope)
        proven = self._token_user(token) if token else None
        if isinstance(proven, str) and (user in (None, "") or str(user) == proven):
            user = proven
        elif self._rules.signed_events and (user not in (None, "") or token):
            cause = str(proven) if isinstance(proven, Refused) else f"userId: {NEEDS_TOKEN}"
            if not visitor or (message.get("type") if call == "batch" else call) in ("identify", "alias"):
                raise Refused(403, cause)
            self._receipt.warn(place, f"{cause}; the message counts for its anonymousId")
            user = None
        elif isinstance(proven, Refused):
            self._receipt.warn(place, proven)
        # Otherwise a page could take an id that the shop or another visitor is about to use.
        id = message.get("messageId")
        own = (
            blake2b(repr((visitor or user, id)).encode(), digest_size=16).hexdigest() if id else token_hex(16)
        )
        return message | {"userId": user, "messageId": PUBLIC_ID_PREFIX + own}

    def _drop_merged_visitors(self, merged: set[str]) -> None:
        """A merged visitor stands for a known user, whose history a further merge would give away."""
        for place, message in list(self._messages.items()):
            if message.merge and message.merge[0] in merged:
                message.merge = None
            if message.visitor_id in merged and self._rules.signed_events:
                message.visitor_id = None
                if message.user_id is None:
                    del self._messages[place]
                    if message.interactions or message.whole_refund or self._listed_traits(message):
                        self._receipt.drop(place, "needs_token", f"anonymousId: {NEEDS_TOKEN}")
                    else:
                        self._receipt.outcomes["ignored"] += 1

    def _listed_traits(self, message: Message) -> Record:
        return {name: message.traits[name] for name in self._rules.traits if name in message.traits}

    def _trait_patches(self) -> list[Record]:
        patches = []
        for message in self._messages.values():
            for name, value in self._listed_traits(message).items() if message.traits else ():
                try:
                    patches.append(
                        validate_record(
                            USER, {"id": message.user_id or message.visitor_id, "features": {name: value}}
                        )
                    )
                except FoldinError as error:
                    message.faults.append(f"traits.{str(error).removeprefix('features.')}")
        return patches

    def _finish(self, new: list[bool]) -> Receipt:
        receipt = self._receipt
        receipt.accepted, receipt.duplicates = sum(new), len(new) - sum(new)
        for place, message in self._messages.items():
            for fault in message.faults if self._trusted else ():
                receipt.warn(place, fault)
            if message.interactions:
                outcome = "stored"
            elif message.merge or (message.traits and self._listed_traits(message)):
                outcome = "identified"
            else:
                outcome = "malformed" if message.faults else "ignored"
            receipt.outcomes[outcome] += 1
        return receipt

    def store(self, conn: Connection) -> Receipt:
        return self.store_together(conn, [self])[0]

    @staticmethod
    def store_together(conn: Connection, batches: Sequence["EventBatch"]) -> list[Receipt]:
        untrusted = [batch for batch in batches if not batch._trusted]
        named = {
            id
            for batch in untrusted
            for message in batch._messages.values()
            for id in (batch._rules.signed_events and message.visitor_id, message.merge and message.merge[0])
            if id
        }
        if merged := tracking.merged_ids(conn, named):
            for batch in untrusted:
                batch._drop_merged_visitors(merged)
        messages = [message for batch in batches for message in batch._messages.values()]
        tracking.resolve(conn, messages)
        patches = [patch for batch in batches for patch in batch._trait_patches()]
        merges = tracking.new_merges(conn, messages)
        if merges or patches:
            lock(conn, Lock.PEOPLE, idle_seconds=60)  # It must come before the log's lock.
            merges = tracking.new_merges(conn, messages)
        if merges:
            lock(conn, Lock.SERVED, idle_seconds=60)  # A merge needs this one too.
        records = [record for message in messages for record in message.interactions]
        new = tracking.record_once(conn, records, batches[0]._rules.weights).tolist()
        if merges:
            users.put_merges(conn, list(merges.items()))
        if patches:
            users.patch_users(conn, patches, create=True)
        sizes = (sum(len(message.interactions) for message in batch._messages.values()) for batch in batches)
        bounds = pairwise(accumulate(sizes, initial=0))
        return [batch._finish(new[start:stop]) for batch, (start, stop) in zip(batches, bounds, strict=True)]


def _parse_envelope(body: bytes) -> Record:
    """Segment answers 400 to a body that is not JSON."""
    try:
        envelope = parse_json(body, batch=True)
    except InvalidInput as error:
        raise Refused(400, str(error)) from None
    if not isinstance(envelope, dict):
        raise Refused(400, "the body must be a JSON object")
    return envelope
