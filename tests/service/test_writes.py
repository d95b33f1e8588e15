from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from foldin.store import log, transaction
from tests.service.checks import JSON, clicks, problem
from tests.waiting import wait_for

SIZES = pytest.mark.parametrize("count", [3, 3_000], ids=["small", "large"])


@pytest.mark.parametrize("id", ["A/B 1:é", "merge", "x/interactions", "007", "%2F", "a+b?c#d", "/", "a\nb"])
@pytest.mark.parametrize("kind", ["items", "users"])
def test_an_id_in_a_path_is_opaque(shared, kind, id):
    path = f"/{kind}/{quote(id, safe='')}"
    shared.store(f"/{kind}", {"id": id, "text": "first"})

    assert shared.get(path).json() == {"id": id, "text": "first"}
    assert shared.patch(path, json={"text": "second"}).json() == {"id": id, "text": "second"}
    assert shared.delete(path).status_code == 204
    problem(shared.get(path), 404, "id")


@pytest.mark.parametrize("path", ["/items/%00", "/users/%FF", f"/items/{'x' * 513}"])
def test_an_id_in_a_path_is_validated_like_any_other(shared, path):
    problem(shared.get(path), 422, "id")


def test_a_patch_merges_removes_and_is_validated(shared):
    shared.store("/items", {"id": "p", "features": {"brand": "Acme", "size": "M"}, "text": "dress"})
    merge_patch = {"Content-Type": "application/merge-patch+json"}

    patched = shared.patch("/items/p", content='{"features": {"size": null, "new": 1}}', headers=merge_patch)

    assert patched.json() == {"id": "p", "features": {"brand": "Acme", "new": 1}, "text": "dress"}
    problem(shared.patch("/items/p", json={"colour": "red"}), 422, "colour")
    problem(shared.patch("/items/nothing", json={}), 404)


@SIZES
@pytest.mark.parametrize("kind", ["items", "users"])
def test_a_batch_of_patches_changes_only_what_it_names_or_nothing(shared, kind, count):
    ids = [f"patched-{count}-{k}" for k in range(count)]
    shared.store(f"/{kind}", [{"id": id, "features": {"size": "M", "old": 1}, "text": "kept"} for id in ids])
    patches = [{"id": id, "features": {"size": "L", "old": None}} for id in ids]

    problem(shared.patch(f"/{kind}", json=[*patches, {"id": "nothing"}]), 404, f"[{count}].id")
    problem(shared.patch(f"/{kind}", json=[*patches, {"id": ids[0], "text": 1}]), 422, f"[{count}].text")
    problem(shared.patch(f"/{kind}", json=[*patches, {"text": "no id"}]), 422, f"[{count}].id")
    assert shared.get(f"/{kind}/{ids[0]}").json()["features"] == {"size": "M", "old": 1}

    assert shared.patch(f"/{kind}", json=patches).json() == {"accepted": count}
    assert shared.get(f"/{kind}/{ids[-1]}").json() == {
        "id": ids[-1],
        "features": {"size": "L"},
        "text": "kept",
    }


def test_an_order_line_comes_back_as_it_was_sent_and_a_guest_needs_no_user(shared):
    line = {"item_id": "mug", "type": "purchase", "quantity": 2, "price": 4.5, "order_id": "o-1"}
    sent = line | {"user_id": "buyer", "ranking_id": "r-1", "timestamp": "2026-03-01T10:00:00Z"}

    assert shared.store("/interactions", [sent, line | {"order_id": "o-2"}])["accepted"] == 2

    assert shared.get("/users/buyer/interactions").json()["interactions"] == [sent]
    problem(shared.post("/interactions", json={"item_id": "mug"}), 422, "user_id")


@SIZES
def test_a_batch_that_is_sent_again_counts_once(shared, count):
    batch = clicks(count, f"again{count}")

    assert shared.store("/interactions", batch) == {"accepted": count, "duplicates": 0}
    assert shared.store("/interactions", batch) == {"accepted": 0, "duplicates": count}


@SIZES
@pytest.mark.parametrize(
    ("fault", "status", "field"),
    [({"weight": "a lot"}, 422, "weight"), ({"type": "teleport"}, 422, "type"), ({"id": "bad/0"}, 409, "id")],
)
def test_one_bad_record_stores_none_of_its_batch(shared, count, fault, status, field):
    batch = [*clicks(count, "bad"), {"user_id": "bad", "item_id": "other"} | fault]

    problem(shared.post("/interactions", json=batch), status, f"[{count}].{field}")

    problem(shared.get("/users/bad"), 404)


def test_the_fault_of_a_lone_record_has_no_index(shared):
    response = shared.post("/interactions", json={"user_id": "u", "item_id": "i", "type": "teleport"})

    assert problem(response, 422, "type").startswith("type: ")


def test_concurrent_requests_share_a_commit_and_fail_alone(served, engine):
    served.store("/interactions", {"user_id": "first", "item_id": "i", "id": "taken"})
    faults = {7: {"id": "taken"}, 19: {"type": "teleport"}}
    records = [{"user_id": f"u{k}", "item_id": "i"} | faults.get(k, {}) for k in range(40)]

    with ThreadPoolExecutor(40) as pool:
        with transaction(engine) as conn:
            log.hold(conn)  # so that the requests pile up
            responses = pool.map(lambda record: served.post("/interactions", json=record), records)
            wait_for(lambda: len(served.service._groups._waiting) >= 20)
        statuses = [response.status_code for response in responses]

    assert statuses == [{7: 409, 19: 422}.get(k, 200) for k in range(40)]
    assert served.model()["interactions"] == served.model()["users"] == 39
    with transaction(engine) as conn:
        assert log.head(conn)[0].seq < 20


@SIZES
def test_a_write_shows_in_the_next_answer(served, count):
    served.store("/items", [{"id": f"i{k}", "attributes": {"k": k}} for k in range(count)])

    assert served.ranking(filter={"k": count - 1}) == [f"i{count - 1}"]


def test_a_history_comes_latest_first_in_pages(shared):
    days = [f"2020-01-0{day}T00:00:00Z" for day in range(1, 6)]
    shared.store("/interactions", [{"user_id": "a/b", "item_id": "i", "timestamp": day} for day in days])

    pages = [shared.get("/users/a%2Fb/interactions", params={"n": 2, "offset": k}).json() for k in (0, 2, 4)]

    assert [page["next_offset"] for page in pages] == [2, 4, None]
    assert [event["timestamp"] for page in pages for event in page["interactions"]] == days[::-1]
    problem(shared.get("/users/nobody/interactions"), 404)


def test_a_merged_visitor_is_the_user_until_both_are_erased(served):
    served.store("/items", [{"id": id} for id in ("early", "late", "other")])
    served.store("/interactions", {"user_id": "visitor", "item_id": "early"})

    for _ in range(2):
        assert served.store("/users/merge", {"from": "visitor", "into": 7}) == {
            "from": "visitor",
            "into": "7",
        }
    served.store("/interactions", {"user_id": "visitor", "item_id": "late"})

    assert served.ranking(user_id="7") == ["other"]
    problem(served.post("/users/merge", json={"from": "visitor", "into": "8"}), 409, "from")
    served.delete("/users/7")
    assert len(served.ranking(user_id="visitor")) == 3
    assert (served.model()["users"], served.model()["interactions"]) == (0, 0)


def test_an_integer_id_of_any_size_means_its_digits(shared):
    shared.post("/items", content='{"id": 123456789012345678901234567890}', headers=JSON)

    assert shared.get("/items/123456789012345678901234567890").status_code == 200


def test_a_dead_bulk_process_is_replaced(shared):
    shared.store("/interactions", clicks(3_000, "before"))
    (child,) = shared.service._bulk._children
    child.start()[0].kill()

    assert shared.store("/interactions", clicks(3_000, "after"))["accepted"] == 3_000
