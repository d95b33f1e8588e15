"""Segment's tracking API, as a shop's server uses it."""

import gzip
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from segment.analytics import Client as SegmentClient

from foldin import limits
from foldin.store import transaction
from foldin.store.database import run
from tests.service.checks import KEYS, bearer, history, problem, samples, track

LINES = [{"product_id": "mug", "price": 4.5, "quantity": 3}, {"product_id": "tea", "price": "2.00"}]
PURCHASES = [("purchase", "mug", 3, 4.5), ("purchase", "tea", None, 2)]
VISIT = [("add_to_cart", "mug", None, None), *PURCHASES, ("view", "mug", None, None)]
NODE_VISIT = """
import { Analytics } from "@segment/analytics-node";
const [host, writeKey, userId, products] = process.argv.slice(2);
const segment = new Analytics({ writeKey, host }).on("error", (error) => { throw error.reason; });
const visitor = { anonymousId: `before-${userId}` }, user = { userId };
const order = { order_id: userId, products: JSON.parse(products) };
segment.page({ ...visitor, name: "Home" });
segment.track({ ...visitor, event: "Product Viewed", properties: { product_id: "mug" } });
segment.track({ ...visitor, event: "Product Added", properties: { product_id: "mug" } });
await segment.flush();
segment.identify({ ...visitor, ...user, traits: { email: "kept@nowhere.example" } });
for (const _ of [1, 2]) {
  segment.track({ ...user, event: "Order Completed", messageId: `order-${userId}`, properties: order });
  await segment.flush();
}
await segment.closeAndFlush();
"""


def send(served, *messages):
    return served.store("/v1/batch", {"batch": messages})


@pytest.mark.parametrize(("key", "compress"), [("api_key", False), ("public_key", True)])
def test_segments_python_client_fills_a_history(keyed, monkeypatch, key, compress):
    monkeypatch.setenv("no_proxy", "*")
    errors, user = [], f"python-{key}"
    visitor, signed_in = (
        {"anonymous_id": f"before-{user}"},
        {"user_id": user},
    )
    segment = SegmentClient(
        KEYS[key],
        host=keyed.url,
        gzip=compress,
        upload_interval=0.05,
        on_error=lambda error, _: errors.append(error),
    )

    segment.page(name="Home", **visitor)
    segment.track(event="Product Viewed", properties={"product_id": "mug", "quantity": 1}, **visitor)
    segment.track(event="Product Added", properties={"product_id": "mug"}, **visitor)
    segment.identify(traits={"email": "kept@nowhere.example", "plan": "gold"}, **visitor, **signed_in)
    for _ in range(2):  # The client gives the second copy another timestamp.
        order = {"order_id": user, "products": LINES}
        segment.track(event="Order Completed", properties=order, message_id=f"order-{user}", **signed_in)
        segment.flush()
    segment.shutdown()

    assert errors == []
    assert history(keyed, user, "quantity", "price") == VISIT
    assert keyed.get(f"/users/{user}").json() == {"id": user, "features": {"plan": "gold"}}


@pytest.mark.long
def test_segments_node_client_fills_a_history(keyed, tmp_path):
    install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", tmp_path]
    subprocess.run([*install, "@segment/analytics-node@3.1.0"], check=True)
    (tmp_path / "visit.mjs").write_text(NODE_VISIT)

    for key in ("api_key", "public_key"):
        user = f"node-{key}"
        arguments = [keyed.url, KEYS[key], user, json.dumps(LINES)]
        subprocess.run(["node", "visit.mjs", *arguments], cwd=tmp_path, check=True, timeout=120)

        assert history(keyed, user, "quantity", "price") == VISIT


@pytest.mark.parametrize("padding", [0, 40_000], ids=["small", "large"])
def test_what_cannot_be_used_is_counted_and_the_rest_is_stored(keyed, padding):
    user, before = f"mixed{padding}", samples(keyed)
    answer = send(
        keyed,
        track("Signed Up", user, note=" " * padding),
        track("Product Viewed", user),
        {"type": "group", "userId": user, "groupId": "g"},
        "not a message",
        {"type": "track", "event": "Product Viewed", "properties": {"product_id": "nobody's"}},
        track("Product Viewed", user, product_id={"not": "an id"}),
        track("Product Viewed", user, product_id=7, price="$5") | {"timestamp": "2026-3-1T10:00:00Z"},
    )

    assert history(keyed, user, "price") == [("view", "7", None)]
    assert (answer["accepted"], answer["dropped"]) == (1, 6)
    assert [warning[:3] for warning in answer["warnings"]] == ["[3]", "[4]", "[5]", "[6]", "[6]"]
    names = [f"foldin_tracked_messages_total {outcome}" for outcome in ("stored", "ignored", "malformed")]
    assert [samples(keyed)[name] - before.get(name, 0) for name in names] == [1, 3, 3]


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**70,
    1e308,
    float("nan"),
    "",
    " ",
    "nan",
    "\0",
    "\ud800",
    "x" * 600,
    [],
    [[]],
    {"a": {}},
]


@pytest.mark.parametrize("key", ["api_key", "public_key"])
def test_no_odd_value_in_one_message_refuses_its_batch(keyed, key, monkeypatch):
    monkeypatch.setattr(limits, "PUBLIC_RATE", 10**6)
    members = [
        "type",
        "event",
        "userId",
        "anonymousId",
        "previousId",
        "messageId",
        "sentAt",
        "timestamp",
        "properties",
        "context",
        "user_token",
    ]
    properties = ["product_id", "sku", "order_id", "ranking_id", "price", "quantity", "rating", "products"]
    messages = []
    for value in ODD_VALUES:
        for event in ("Product Reviewed", "Order Completed", "Order Refunded"):
            usual = track(event, "odd", order_id="odd", product_id="mug")
            messages += [usual | {name: value} for name in members]
            messages += [usual | {"properties": usual["properties"] | {name: value}} for name in properties]
        messages.append(track("Order Refunded", "odd", order_id=value))
        for call in ("identify", "alias"):
            usual = {"type": call, "userId": "odd", "anonymousId": "odd", "previousId": "odder"}
            messages += [usual | {name: value} for name in (*members, "traits")]
            messages.append(usual | {"traits": {"plan": value}})
    body = json.dumps({"batch": [*messages, track("Product Viewed", f"even {key}", sku="mug")]})

    keyed.post("/v1/batch", content=body, headers=bearer(KEYS[key])).raise_for_status()

    assert history(keyed, f"even {key}") == [("view", "mug")]
    assert keyed.model()["error"] is None


def test_events_are_stored_under_the_usual_types(keyed):
    send(
        keyed,
        track("Product List Viewed", "types", products=LINES, ranking_id="r1"),
        track("product clicked", "types", sku="mug", ranking_id="r1")
        | {"timestamp": "2026-03-01T10:00:00.250Z"},
        track("Product Removed", "types", product_id="mug"),
        track("Product Reviewed", "types", product_id="mug", rating="5"),
        track("begin_checkout", "types", items=[{"item_id": "tea"}]),
    )

    assert history(keyed, "types", "ranking_id", "rating") == [
        ("begin_checkout", "tea", None, None),
        ("click", "mug", "r1", None),
        ("impression", "mug", "r1", None),
        ("impression", "tea", "r1", None),
        ("remove_from_cart", "mug", None, None),
        ("review", "mug", None, 5),
    ]
    assert history(keyed, "types", "timestamp")[1][2].startswith("2026-03-01T10:00:00.25")


def test_a_product_goes_by_its_sku_where_the_catalogue_does(keyed):
    keyed.store("/items", [{"id": "shirt-red-m"}, {"id": "hat"}])
    products = [{"product_id": "shirt", "sku": "shirt-red-m"}, {"product_id": "hat", "sku": "hat-blue"}]

    send(keyed, track("Order Completed", "skus", products=products))

    assert history(keyed, "skus") == [("purchase", "hat"), ("purchase", "shirt-red-m")]


@pytest.mark.parametrize("where", ["stored", "imported", "same batch"])
def test_a_refund_finds_what_is_left_of_its_order(keyed, where):
    user = f"refunded {where}"
    order = track("Order Completed", user, f"{user}/1", order_id=user, products=LINES)
    part = track(
        "Order Refunded", user, f"{user}/2", order_id=user, products=[{"product_id": "mug", "quantity": 1}]
    )
    rest = track("Order Refunded", user, f"{user}/3", order_id=user)
    if where != "same batch":
        send(keyed, order)
    if where == "imported":
        with transaction(keyed.service.database.engine) as conn:
            run(conn, "UPDATE foldin.interactions SET import_number = 1 WHERE user_id = %(user)s", user=user)

    for _ in range(2):
        send(keyed, part, rest, *([order] if where == "same batch" else []))

    refunds = [("refund", "mug", 1, 4.5), ("refund", "mug", 2, 4.5), ("refund", "tea", 1, 2)]
    assert history(keyed, user, "quantity", "price") == PURCHASES + refunds


@pytest.mark.parametrize("together", [False, True])
def test_a_refund_takes_back_no_more_than_its_order_has_left(keyed, together):
    user = f"twice {together}"

    def event(name, order, id, quantity, item="mug"):
        products = [{"product_id": item, "quantity": quantity}]
        return track(name, user, f"{user}/{id}", order_id=f"{user}/{order}", products=products)

    messages = [
        event("Order Completed", "first", 1, 1),
        event("Order Completed", "second", 2, 3),
        event("Order Refunded", "second", 3, 1),
        event("Order Cancelled", "second", 4, 3),
        event("Order Refunded", "second", 5, 3),
        event("Order Refunded", "first", 6, 1, "tea"),
    ]
    for batch in [messages] if together else ([message] for message in messages):
        send(keyed, *batch)

    assert send(keyed, *messages)["duplicates"] == 4
    assert history(keyed, user, "quantity") == [
        ("cancel", "mug", 2),
        ("purchase", "mug", 1),
        ("purchase", "mug", 3),
        ("refund", "mug", 1),
    ]


@pytest.mark.parametrize("hours_off", [-30, 5])
def test_a_senders_wrong_clock_is_corrected_and_a_resent_message_counts_once(keyed, hours_off):
    user, before = f"clock {hours_off}", datetime.now(UTC)
    clock, queued = before + timedelta(hours=hours_off), timedelta(minutes=10)
    message = track("Product Viewed", user, user, sku="mug") | {"timestamp": (clock - queued).isoformat()}

    answers = [keyed.store("/v1/batch", {"batch": [message], "sentAt": clock.isoformat()}) for _ in range(2)]

    assert [answer["duplicates"] for answer in answers] == [0, 1]
    ((_, _, stored),) = history(keyed, user, "timestamp")
    assert before <= datetime.fromisoformat(stored) + queued <= datetime.now(UTC)


def test_a_refund_from_the_back_office_goes_to_the_buyer(keyed):
    send(keyed, track("Order Completed", "anon:buyer", order_id=1001, products=LINES))

    answer = send(
        keyed, *(track("Order Cancelled", "office", order_id=id) for id in ("1001", "never placed"))
    )

    assert [type for type, _ in history(keyed, "anon:buyer")] == ["cancel", "cancel", "purchase", "purchase"]
    assert history(keyed, "office") == []
    assert "never placed" in answer["warnings"][0]


@pytest.mark.parametrize("sender", ["anon:earlier", "former-name"])
def test_alias_merges_a_visitor_or_an_earlier_user(keyed, sender):
    send(keyed, track("Product Viewed", sender, product_id="mug"))

    keyed.store("/v1/alias", {"previousId": sender.removeprefix("anon:"), "userId": f"now {sender}"})

    assert history(keyed, f"now {sender}") == [("view", "mug")]


def test_a_second_login_on_one_device_joins_nobody_and_keeps_its_events(keyed):
    def login(user):
        identify = {"type": "identify", "anonymousId": "tablet", "userId": user}
        return send(
            keyed, identify, track("Product Viewed", user, product_id=user) | {"anonymousId": "tablet"}
        )

    assert "warnings" not in login("first") | login("first")
    assert "another user" in login("second")["warnings"][0]

    assert history(keyed, "second") == [("view", "second")]
    assert keyed.get("/users/anon:tablet").json()["id"] == "first"


def test_concurrent_calls_each_get_their_own_answer(keyed):
    def order(k):
        return keyed.store("/v1/track", track("Order Completed", f"rush{k}", f"rush{k}", products=LINES * k))

    with ThreadPoolExecutor(12) as pool:
        assert [answer["accepted"] for answer in pool.map(order, range(12))] == list(range(0, 24, 2))


def test_the_key_may_be_in_the_body_of_a_beacon(keyed):
    def beacon(path, key):
        body = json.dumps(track("Product Viewed", "anon:beacon", product_id=path) | {"writeKey": key})
        return keyed.post(path, content=body, headers={"Content-Type": "text/plain", "Authorization": ""})

    assert beacon("/v1/track", KEYS["public_key"]).json()["success"]
    assert beacon("/v1/t", KEYS["api_key"]).json()["success"]
    assert beacon("/v1/page", KEYS["public_key"]).json() == {"success": True}
    problem(beacon("/v1/track", KEYS["read_key"]), 403)
    problem(beacon("/v1/track", "wrong"), 401)
    problem(beacon("/v1/track", ""), 401)
    problem(beacon("/v1/other", KEYS["api_key"]), 404)

    assert history(keyed, "anon:beacon") == [("view", "/v1/t"), ("view", "/v1/track")]


def test_gzip_is_unpacked_only_up_to_the_limit(keyed):
    def post(content):
        return keyed.post(
            "/v1/batch", content=content, headers=bearer(KEYS["public_key"]) | {"Content-Encoding": "gzip"}
        )

    def padded(size):
        return gzip.compress(b'{"batch": []}'.ljust(size))

    assert "1 MiB" in problem(post(padded(limits.PUBLIC_BODY_BYTES + 1)), 413)
    for broken in (padded(100)[:-4], padded(100) + b"more", b'{"batch": []}'):
        problem(post(broken), 400, "Content-Encoding")
    assert post(padded(600_000)).is_success


@pytest.mark.parametrize("body", ["", "[]", '{"batch": {}}', '{"batch": ['])
def test_a_body_that_is_no_batch_is_a_400(keyed, body):
    problem(keyed.post("/v1/batch", content=body), 400)


def test_without_a_key_a_web_page_cannot_send_a_beacon(shared):
    headers = {"Content-Type": "text/plain", "Origin": "https://shop.example"}

    problem(shared.post("/v1/track", content=json.dumps(track("view", "u", sku="i")), headers=headers), 403)
