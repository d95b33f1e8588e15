"""What anyone can do with the key that is printed in a page."""

import json
import time

import httpx
import jwt
import pytest

from foldin import limits
from foldin.service.overload.rates import client_of
from foldin.store import log, transaction
from foldin.trainer.daemon.sources import read_corpus
from tests.service.checks import KEYS, bearer, history, problem, token, track
from tests.shop import shop_interactions, shop_items
from tests.store.writing import eligible

RANKING = "/placements/home/ranking"
TRACKING = {f"/v1/{call}" for call in ("track", "identify", "alias", "batch", "{call}")}
# The customer's id, a field that no placement returns, its value, and the text of items.
SECRETS = ("customer", "margin", "confidential", "notes of the buyer")
PLACEMENT = {"ranking": "recommend", "params": {"n": 5, "fields": ["category"]}, "public": True}


@pytest.fixture(scope="module")
def shop(keyed):
    private = {"attributes": {"margin": "confidential"}, "text": "notes of the buyer"}
    keyed.store("/items", [item | private for item in shop_items()])
    keyed.store("/interactions", shop_interactions())
    keyed.store("/v1/track", track("Order Completed", "customer", order_id="o-1", products=[{"sku": "b3"}]))
    keyed.store("/users/merge", {"from": "anon:logged-in", "into": "customer"})
    keyed.store("/interactions", {"user_id": "former", "item_id": "b4"})
    keyed.store("/users/merge", {"from": "former", "into": "anon:heir"})
    keyed.train()
    explained = {"params": PLACEMENT["params"] | {"explain": True, "filter": {"margin": {"$ne": "low"}}}}
    keyed.put("/placements/home", json=PLACEMENT | explained).raise_for_status()
    keyed.put("/placements/internal", json=PLACEMENT | {"public": False}).raise_for_status()
    return keyed


@pytest.fixture
def page(shop, monkeypatch):
    monkeypatch.setattr(limits, "PUBLIC_RATE", 10**6)
    with httpx.Client(
        base_url=shop.url, headers=bearer(KEYS["public_key"]), timeout=60, trust_env=False
    ) as page:
        yield page


@pytest.fixture
def signed(shop, monkeypatch):
    monkeypatch.setattr(shop.service, "_event_rules", shop.service._event_rules._replace(signed_events=True))


def ids(response):
    return [item["id"] for item in response.raise_for_status().json()["items"]]


def stored(shop):
    with transaction(shop.service.database.engine) as conn:
        return log.head(conn)[0], shop.get("/placements").json(), shop.model()["state"]


def parameters_of(operation, document):
    names = [parameter["name"] for parameter in operation.get("parameters", []) if parameter["in"] == "query"]
    schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    body = document["components"]["schemas"].get(schema.get("$ref", "").rpartition("/")[2], {})
    return [*names, *body.get("properties", ())]


def test_no_route_or_parameter_reveals_anything_private_or_writes(shop, page):
    document, before = page.get("/openapi.json").json(), stored(shop)
    operations = [
        (method, path, found)
        for path, methods in document["paths"].items()
        for method, found in methods.items()
    ]
    every_parameter = sorted({name for *_, found in operations for name in parameters_of(found, document)})
    values = ["customer", "logged-in", "heir", True, ["*"], ["b3"], {"margin": "confidential"}]
    strangers, answered = ids(page.get(RANKING)), set()
    assert {"user_id", "explain", "fields", "boost", "anonymous_id"} <= set(every_parameter)

    def ask(method, url, sent):
        if method != "get":
            return page.request(method, url, json=sent)
        return page.get(
            url, params={name: json.dumps(v) if isinstance(v, dict) else v for name, v in sent.items()}
        )

    for method, path, operation in operations:
        url = path.format(id="customer", name="home", call="page")
        example = (
            operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example", {})
        )
        own = parameters_of(operation, document)
        if url != RANKING and path not in TRACKING:
            for sent in (example, *({name: "customer"} for name in own[:3])):
                assert ask(method, url, sent).status_code == 403 or path in ("/healthz", "/readyz"), path
            continue
        for name in every_parameter if url == RANKING else own:
            for value in values if name in own and url == RANKING else values[:1]:
                response = ask(method, url, {name: value})
                assert response.status_code < 500
                echoed = json.dumps({name: value})
                assert [word for word in SECRETS if word in response.text and word not in echoed] == []
                if response.is_success and url == RANKING:
                    answered.add(name)
                    assert all(item.keys() == {"id", "score", "fields"} for item in response.json()["items"])
                    assert name != "anonymous_id" or ids(response) == strangers

    assert answered <= {"anonymous_id", "item_ids", "exclude", "n", "offset"}
    assert stored(shop) == before
    assert ids(page.get(RANKING, params={"user_token": token("customer")})) != strangers


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({"user_id": "anon:x"}, "user_id"),
        ({"anonymous_id": "logged-in"}, "anonymous_id"),
        ({"anonymous_id": "heir"}, "anonymous_id"),
        ({"candidates": ["a1"]}, "candidates"),
        ({"filter": {"$or": [{"category": "a"}, {"margin": {"$exists": True}}]}}, "filter"),
    ],
)
def test_what_would_reveal_a_history_or_a_field_is_refused(shop, page, query, field):
    problem(page.post(RANKING, json=query), 403, field)

    assert shop.post(RANKING, json=query, headers=bearer(KEYS["read_key"])).is_success


def test_a_private_placement_looks_like_a_missing_one(page):
    details = [
        problem(page.get(f"/placements/{name}/ranking"), 403).replace(name, "")
        for name in ("internal", "absent")
    ]

    assert details[0] == details[1]


@pytest.mark.parametrize(
    "forged",
    [
        token("customer", -1),
        token("customer", secret="another secret, also of 32 bytes"),
        jwt.encode({"sub": "customer", "exp": time.time() + 1e6}, None, "none"),
        jwt.encode({"sub": "customer"}, KEYS["token_secret"]),
        token(""),
        "not.a.token",
    ],
    ids=["expired", "other secret", "unsigned", "no exp", "no user", "garbage"],
)
def test_a_bad_token_neither_ranks_nor_writes(shop, page, signed, forged):
    problem(page.get(RANKING, params={"user_token": forged}), 401, "user_token")
    problem(page.post("/v1/track", json=track("view", "customer", sku="a1") | {"user_token": forged}), 403)

    assert history(shop, "customer") == [("purchase", "b3")]


def test_a_stranger_gets_a_personal_list_and_keeps_it_on_logging_in(shop, page):
    visitor, proof = {"anonymous_id": "newcomer"}, {"user_token": token("signed-up")}
    page.post(
        "/v1/batch", json={"batch": [track("Product Viewed", "anon:newcomer", sku=f"b{k}") for k in range(4)]}
    )
    personal = ids(page.get(RANKING, params=visitor))
    assert {id[0] for id in personal} == {"b"}

    page.post("/v1/identify", json={"anonymousId": "newcomer", **proof}).raise_for_status()

    problem(page.get(RANKING, params=visitor), 403)
    assert ids(page.get(RANKING, params=visitor | proof)) == personal


def test_with_signed_events_nobody_can_write_to_a_known_user(shop, page, signed):
    mine = {"userId": "intruder", "user_token": token("intruder")}
    attempts = [
        track("Product Viewed", "customer", sku="a1"),
        track("Product Viewed", "customer", sku="a1") | {"user_token": token("intruder")},
        track("Product Viewed", "customer", sku="a1") | {"anonymousId": "logged-in"},
        track("Product Viewed", "anon:logged-in", sku="a1"),
        track("Product Viewed", "anon:heir", sku="a1"),
        track("Order Refunded", "anon:intruder", order_id="o-1"),
        track("Order Refunded", "anon:intruder", order_id="o-1", sku="b3"),
        track("Order Refunded", "anon:logged-in", order_id="o-1") | mine,
        {"type": "identify", "userId": "customer", "anonymousId": "intruder", "traits": {"plan": "none"}},
        {"type": "identify", "anonymousId": "logged-in", "traits": {"plan": "none"}},
        {"type": "alias", "userId": "customer", "previousId": "intruder"},
        {"type": "alias", "previousId": "customer", **mine},
        {"type": "alias", "previousId": "heir", **mine},
        {"type": "identify", "anonymousId": "logged-in", **mine},
        {"type": "identify", "anonymousId": "heir", **mine},
    ]

    for message in attempts:
        assert page.post(f"/v1/{message['type']}", json=message).status_code in (200, 403)
    for padding in ("", " " * 40_000):
        page.post("/v1/batch", json={"batch": attempts, "padding": padding}).raise_for_status()

    assert history(shop, "customer") == [("purchase", "b3")]
    assert shop.get("/users/customer").json() == {"id": "customer"}
    assert history(shop, "anon:heir") == [(None, "b4")]
    assert history(shop, "intruder") == []
    assert shop.get("/users/anon:intruder").json()["id"] == "anon:intruder"


def test_no_merge_gives_a_stranger_a_known_users_history(shop, page):
    strangers = ids(page.get(RANKING))
    attempts = [
        {"type": "alias", "previousId": "customer", "userId": "spy"},
        {"type": "alias", "previousId": "customer", "userId": "anon:spy"},
        {"type": "alias", "previousId": "heir", "userId": "spy"},
        {"type": "identify", "anonymousId": "logged-in", "userId": "spy"},
        {"type": "identify", "anonymousId": "heir", "userId": "spy"},
        {"type": "identify", "anonymousId": "decoy", "userId": "anon:spy"},
        {"type": "identify", "anonymousId": "mole", "userId": "customer"},
        {"type": "identify", "anonymousId": "mole", "userId": "spy"},
    ]

    for messages in (attempts, *([attempt] for attempt in attempts)):
        page.post("/v1/batch", json={"batch": messages}).raise_for_status()

    problem(page.get(RANKING, params={"anonymous_id": "mole"}), 403)
    assert ids(page.get(RANKING, params={"anonymous_id": "spy"})) == strangers
    assert ids(page.get(RANKING, params={"user_token": token("spy")})) == strangers
    assert history(shop, "spy") == history(shop, "anon:spy") == []


def test_an_answer_is_the_same_for_a_buyer_and_for_nobody(shop, page):
    page.post("/v1/track", json=track("Order Completed", "shopper", "m", order_id="o-2", sku="a1"))
    page.post("/v1/identify", json={"anonymousId": "shopper's", "userId": "shopper"})

    def answers(user):
        messages = [
            track("Order Completed", user, "m", order_id="o-3", sku="a2"),
            track("Order Refunded", user, order_id="o-2"),
            {"type": "identify", "anonymousId": f"{user}'s", "userId": "other"},
        ]
        return [page.post("/v1/batch", json={"batch": [message]}).text for message in messages]

    assert answers("nobody") == answers("shopper")
    assert history(shop, "shopper") == [("purchase", "a1"), ("refund", "a1")]


def test_a_late_event_of_a_merged_visitor_counts_for_the_user(shop, page):
    page.post("/v1/identify", json={"anonymousId": "slow", "userId": "patient"})
    page.post("/v1/track", json=track("Product Viewed", "anon:slow", sku="a1"))

    assert history(shop, "patient") == [("view", "a1")]


def test_with_signed_events_an_unproven_user_id_counts_for_the_visitor(shop, page, signed):
    message = track("Product Viewed", "customer", sku="a1") | {"anonymousId": "forgetful"}

    assert "user_token" in page.post("/v1/track", json=message).json()["warnings"][0]

    assert history(shop, "anon:forgetful") == [("view", "a1")]


def test_a_page_cannot_take_an_id_before_its_owner(shop, page):
    for client, sender in ((page, "anon:squatter"), (page, "anon:honest"), (shop, "server")):
        message = track("Product Viewed", sender, "order-77", sku="a1")
        for _ in range(2):
            client.post("/v1/track", json=message).raise_for_status()
        assert history(shop, sender) == [("view", "a1")]


def test_one_visitor_cannot_move_the_lists_of_others(shop, page):
    def reach():
        users = [f"u{kind}{k}" for kind in "ab" for k in range(20)]
        return sum("promoted" in shop.ranking(user_id=user, n=5) for user in [*users, "stranger"])

    shop.store("/items", {"id": "promoted", "features": {"category": "c"}})
    shop.train()
    before = reach(), shop.ranking("/popular", n=5)

    for _ in range(3):
        orders = [track("Order Completed", "anon:fan", products=[{"sku": "promoted", "quantity": 1e6}])] * 100
        page.post("/v1/batch", json={"batch": orders}).raise_for_status()
        shop.train()
        assert reach() <= before[0]

    assert shop.ranking("/popular", n=5) == before[1]


def test_the_rate_limit_is_for_each_address_behind_a_proxy(shop, page, monkeypatch):
    monkeypatch.setattr(limits, "PUBLIC_RATE", 0.01)
    monkeypatch.setattr(limits, "PUBLIC_BURST", 5)

    def ask(forwarded, **headers):
        return page.get(
            RANKING, headers={"X-Forwarded-For": forwarded, "Origin": "https://shop.example"} | headers
        )

    answers = [ask(f"198.51.100.{k}, 203.0.113.7, 172.18.0.1") for k in range(6)]

    assert [answer.status_code for answer in answers] == [200] * 5 + [429]
    assert 50 < int(answers[-1].headers["retry-after"]) <= 100
    assert "Retry-After" in answers[-1].headers["access-control-expose-headers"]
    assert ask("203.0.113.8, 172.18.0.1").is_success
    assert ask("203.0.113.7", **bearer(KEYS["read_key"])).is_success

    order = track("Order Completed", "anon:bulk", products=[{"sku": "a1"}] * 5) | {
        "writeKey": KEYS["public_key"]
    }
    beacon = {"X-Forwarded-For": "203.0.113.9", "Authorization": ""}
    assert [page.post("/v1/track", json=order, headers=beacon).status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(
    ("peer", "forwarded", "same_as"),
    [
        ("203.0.113.7", "198.51.100.1", "203.0.113.7"),
        ("10.0.0.2", "198.51.100.1, 203.0.113.7:4711", "203.0.113.7"),
        ("::ffff:10.0.0.2", "::ffff:203.0.113.7", "203.0.113.7"),
        ("::1", "[2001:db8::1]:4711", "2001:db8::2"),
        ("127.0.0.1", "192.168.1.5", "192.168.1.5"),
    ],
)
def test_only_an_internal_peer_may_name_the_client(peer, forwarded, same_as):
    assert client_of(peer, forwarded) == client_of(same_as, "") != client_of("198.51.100.1", "")


def test_any_page_may_call_the_public_routes_and_no_other(page):
    asks = {
        "Origin": "https://shop.example",
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization, content-type, anonymousid",
    }

    allowed = {
        path: page.options(path, headers=asks).headers.get("access-control-allow-origin")
        for path in (RANKING, "/v1/batch", "/interactions", "/placements/home")
    }

    assert allowed == {RANKING: "*", "/v1/batch": "*", "/interactions": None, "/placements/home": None}


def test_without_item_records_a_page_cannot_add_to_the_items_that_the_shop_has_named(serve, engine):
    served = serve(**KEYS)

    def view(item, id=None):
        message = track("Product Viewed", "anon:stranger", id, sku=item)
        served.post("/v1/track", json=message, headers=bearer(KEYS["public_key"])).raise_for_status()

    def offered():
        listed = set(served.ranking("/popular"))
        assert listed == set(served.ranking(filter={"id": {"$ne": "x"}})) == eligible(read_corpus(engine))
        return listed

    view("early")
    assert offered() == {"early"}

    served.store("/interactions", {"user_id": "buyer", "item_id": "bought"})
    view("made up")
    view("made up too", "m-1")
    assert offered() == {"bought"}

    served.store("/v1/track", track("Product Viewed", "buyer", sku="early"))
    assert offered() == {"bought", "early"}
    assert len(history(served, "anon:stranger")) == 3
