"""The console's own routes, without a browser."""

import numpy as np
import pytest

from foldin.service.console.timeline import timeline
from foldin.service.routes import console
from foldin.store.facts import samples


def found(served, q, **more):
    answer = served.get("/console/items", params={"q": q, **more}).raise_for_status()
    return [item["id"] for item in answer.json()["items"]]


def moments(*texts):
    return np.array(texts, "datetime64[s]")


def test_items_are_found_by_the_starts_of_words_in_their_ids_and_values(served):
    served.store(
        "/items",
        [
            {"id": "sku-1", "text": 'Blue "linen": dress', "features": {"category": "ÉTÉ"}},
            {"id": "sku-2", "attributes": {"title": "Cat bed"}, "features": {"category": "pets"}},
            {"id": "sku-3", "text": "青いドレス", "available": False},
            {"id": "sku-4", "text": "Blue hat"},
            {"id": "sku-5", "text": 'Café\ntable\t12" oak\x01leg C:\\nook', "features": {"by": {"Søren": 1}}},
            {"id": "sku-6", "text": "Große Vase 🌷", "attributes": {"sizes": [[15], None]}},
        ],
    )
    served.delete("/items/sku-4")
    expected = {
        "DRE blu": ["sku-1"],
        "linen": ["sku-1"],
        "été": ["sku-1"],
        "cat": ["sku-2"],  # and not every item with a field named category
        "2": ["sku-2"],
        "ドレス": ["sku-3"],
        "ress": [],
        "blue bed": [],
        "sku-4": [],
        "": ["sku-1", "sku-2", "sku-3", "sku-5", "sku-6"],
        "ete": ["sku-1"],
        "cafe table leg nook soren": ["sku-5"],
        "cafe\u0301": ["sku-5"],
        '12"': ["sku-5"],
        "12\u201d": ["sku-5"],
        '15"': [],
        "ntable": [],
        "u0001": [],
        "GROSSE 🌷 15": ["sku-6"],
    }

    assert {q: found(served, q) for q in expected} == expected


def test_the_exact_id_comes_first_and_then_the_most_users(served, monkeypatch):
    monkeypatch.setattr(console, "ROWS_PER_READ", 4)
    users = {"7": 1, "70": 2, "71": 5, "8": 9, "72": 3, "73": 6, "74": 4}
    served.store("/interactions", [{"user_id": k, "item_id": id} for id in users for k in range(users[id])])

    assert found(served, "7", n=3) == ["7", "73", "71"]
    assert found(served, "7", n=3, offset=3) == ["74", "72", "70"]
    assert found(served, "", n=2) == ["8", "73"]


def test_matches_are_counted_up_to_a_limit_and_the_best_is_found_beyond_it(served):
    served.store("/items", [{"id": k, "text": "pot" if k % 100 else "pot lid"} for k in range(1_200)])
    served.store("/interactions", {"user_id": "u1", "item_id": 1_199})

    lids, pots = (served.get("/console/items", params={"q": q, "n": 1}).json() for q in ("lid", "pot"))

    assert (lids["total"], lids["capped"], pots["total"], pots["capped"]) == (12, False, 1_000, True)
    assert pots["items"][0]["id"] == "1199"


def test_feature_search_counts_items_and_hides_users_features(served):
    served.store(
        "/items", [{"id": k, "features": {"tags": ["red", "rare"][: 1 + (k == 0)]}} for k in range(3)]
    )
    served.store("/users", {"id": "u1", "features": {"region": "north"}})

    for q in ("r", ""):
        features = served.get("/console/features", params={"q": q}).json()["features"]
        assert features == [{"id": "tags:red", "items": 3}, {"id": "tags:rare", "items": 1}]


def test_a_large_table_is_sampled_evenly(served, monkeypatch):
    monkeypatch.setattr(samples, "TIMED_PAGES", 40)
    days = ["2026-03-01"] * 2_000 + ["2026-03-11"] * 8_000
    served.store("/interactions", [{"user_id": "u", "item_id": "i", "timestamp": day} for day in days])

    drawn = served.get("/console/overview").json()["timeline"]

    assert drawn["estimated"]
    assert drawn["counts"] == pytest.approx([2_000, *[0] * 9, 8_000], rel=0.25)


def test_weeks_start_on_monday():
    drawn = timeline(moments("2026-01-04T23:59:59", "2026-01-05", "2026-01-11", "2026-09-01"), 1)

    assert (drawn["unit"], drawn["starts"][1]) == ("week", "2026-01-05T00:00:00Z")
    assert (drawn["counts"][:3], sum(drawn["counts"])) == ([1, 2, 0], 4)


def test_outliers_are_counted_apart_from_the_rest():
    days = np.repeat(np.arange("2026-03-01", "2026-03-31", dtype="datetime64[D]"), 20).astype("datetime64[s]")

    drawn = timeline(np.concatenate([moments("0001-01-02"), days, moments("2036-01-01", "2036-01-02")]), 1)

    assert (drawn["earlier"], drawn["counts"], drawn["later"]) == (1, [20] * 30, 2)


def test_the_page_needs_no_key_and_its_data_needs_the_api_key(serve):
    served = serve(api_key="all", read_key="read")

    def status(method, path, key):
        return served.request(method, path, headers={"Authorization": f"Bearer {key}"}).status_code

    assert [status("GET", path, "none") for path in ("/", "/static/app.js", "/static/no.js")] == [
        200,
        200,
        404,
    ]
    for route in console.router.routes:
        assert [status(route.method, route.path, key) for key in ("none", "read")] == [401, 403]
