import json
import re
import socket
from pathlib import Path

import psutil
import pytest

from benchmarks.stalls import SIZED
from foldin import limits
from foldin.ranking import answers
from tests.service.checks import JSON, answer, begin, clicks, post_head, problem
from tests.waiting import wait_for


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/interactions", '{"user_id": "u", "item_id": "i", "weight": NaN}', "weight"),
        ("/interactions", '{"user_id": "u", "item_id": "i", "weight": 1e999}', "weight"),
        ("/interactions", '{"user_id": "u", "item_id": "i", "timestamp": 1%s}' % ("0" * 400), "timestamp"),
        ("/interactions", r'[{"user_id": "u\u0000", "item_id": "i"}]', "[0].user_id"),
        ("/items", r'{"id": "\ud800"}', "id"),
        ("/items", r'{"id": "i", "text": "\udc00"}', "text"),
        ("/items", '{"id": "i", "features": {"price": -Infinity}}', "features.price"),
        ("/items", '{"id": "i", "vector": [1, NaN]}', "vector[1]"),
        ("/items", json.dumps({"id": "i", "text": "x" * (limits.TEXT_LENGTH + 1)}), "text"),
        ("/users", r'{"id": "u", "features": {"\ud800": 1}}', None),
        ("/users", r'{"id": "u", "\ud800": 1}', None),
        ("/recommend", '{"filter": {"price": {"$lt": NaN}}}', None),
        ("/recommend", '{"filter": {"price": 1%s}}' % ("0" * 400), None),
        ("/recommend", r'{"filter": {"brand": "\ud800"}}', None),
        ("/recommend", r'{"filter": {"\ud800": 1}}', None),
        ("/recommend", '{"n": 1000, "offset": 9001}', None),
        ("/recommend", '{"filter": %s}' % ('{"$and": [' * 400 + "{}" + "]}" * 400), None),
        ("/items", "[" * 100_000, None),
        ("/items", '{"id": %s}' % ("9" * 5_000), None),
        ("/items", '{"id": "i"', None),
        ("/items", "", None),
        ("/items", "null", None),
        ("/items", b'{"id": "\xff"}', None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_cannot_be_stored_or_compared_is_a_422(shared, path, body, field):
    problem(shared.post(path, content=body, headers=JSON), 422, field)


def past(name):
    request = SIZED[name](getattr(limits, name) + 1)
    return {"method": request.method, "url": request.path, "content": request.encode(), "headers": JSON}


@pytest.mark.parametrize("name", SIZED)
def test_a_request_just_past_a_limit_is_refused_with_that_limit(shared, name):
    limit, response = getattr(limits, name), shared.request(**past(name))

    assert response.status_code in (413, 422)
    assert any(text in response.json()["detail"] for text in (f"{limit:,}", str(limit), f"{limit >> 20} MiB"))


@pytest.mark.long
def test_those_refusals_take_little_memory_and_processor_time(machine, database_url):
    process, api = machine.listen("serve", FOLDIN_DATABASE_URL=database_url)
    wait_for(api.ready, 240)
    api.store("/interactions", clicks(3_000))  # This starts the child that parses large batches.
    processes = [psutil.Process(process.pid), *process.descendants()]

    def used():
        statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in processes]
        peak = sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)
        return peak * 2**10, sum(sum(each.cpu_times()[:2]) for each in processes)

    first_peak = used()[0]
    for name in SIZED:
        seconds = used()[1]
        assert api.request(**past(name)).status_code in (413, 422)
        assert used()[1] - seconds < 0.5, name

    assert used()[0] - first_peak < 64 * 2**20


def test_a_batch_may_be_just_as_long_as_the_limit(shared):
    batch = clicks(limits.BATCH_RECORDS + 1)

    assert "10,000" in problem(shared.post("/interactions", json=batch), 413)
    assert shared.store("/interactions", batch[1:])["accepted"] == limits.BATCH_RECORDS


@pytest.mark.parametrize(
    ("path", "limit"), [("/items", limits.BODY_BYTES), ("/recommend", limits.QUERY_BYTES)]
)
def test_a_body_past_the_limit_is_refused_unread(shared, path, limit):
    assert answer(begin(shared, post_head(path, limit + 1)))[0] == 413


def test_a_body_of_unknown_length_is_cut_off_at_the_limit(shared):
    def spaces(size):
        yield from [b" " * 2**16] * (size // 2**16)
        yield b"{}"

    problem(shared.post("/recommend", content=spaces(limits.QUERY_BYTES), headers=JSON), 413)
    assert shared.post("/recommend", content=spaces(2**17), headers=JSON).status_code == 200


def test_a_body_that_would_swell_in_memory_is_refused(shared):
    empty_lists = json.dumps({"id": "i", "attributes": {"a": [[]] * limits.BRACKETS_PER_BODY}})
    wide = [{"id": "i", "features": {f"f{k}": 1 for k in range(50_000)}}]

    problem(shared.post("/items", content=empty_lists, headers=JSON), 413)
    problem(shared.post("/items", json=wide), 413, "[0].features")
    assert "100,000" in problem(shared.post("/recommend", json={"filter": [1] * limits.MARKS_PER_QUERY}), 413)


@pytest.mark.parametrize(
    "head",
    [
        b"GET /recommend?exclude=%s HTTP/1.1\r\n\r\n" % (b"x" * 70_000),
        b"GET / HTTP/1.1\r\nA: " + b"x" * 66_000,
        b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * (limits.HEADERS + 1) + b"\r\n",
        b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * (limits.HEADERS + 2),
    ],
    ids=["url", "unfinished header", "many headers", "many unfinished headers"],
)
def test_a_head_past_the_limit_is_refused(shared, head):
    status, document = answer(begin(shared, head))

    assert status == document["status"] == 413


def test_a_body_that_never_comes_is_given_up(shared, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)

    assert answer(begin(shared, post_head("/items", 10)))[0] == 408


def test_a_peer_that_falls_silent_loses_its_connection(serve, monkeypatch):
    monkeypatch.setattr("foldin.service.server.KEEP_ALIVE_SECONDS", 0.5)
    served = serve()

    for head in (b"", b"GET /healthz HTTP/1.1\r\nHost: loc"):
        with begin(served, head) as connection:
            assert connection.recv(1) == b""


def test_a_wrong_path_or_method_is_a_problem_document(shared):
    wrong_method = shared.put("/items/1")

    assert "percent-encoded" in problem(shared.get("/items/A/B"), 404)
    problem(wrong_method, 405)
    assert wrong_method.headers["allow"] == "GET, HEAD, PATCH, DELETE"
    assert answer(begin(shared, b"not http\r\n\r\n"))[0] == 400


def test_a_bug_is_a_500_that_gives_nothing_away(shared, monkeypatch):
    monkeypatch.setattr(answers, "rank", lambda *_: {}["secret"])

    response = shared.get("/recommend", headers={"X-Request-ID": "mine-1"})

    assert "secret" not in problem(response, 500)
    assert response.json()["request_id"] == response.headers["x-request-id"] == "mine-1"


@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_request_that_offers_an_upgrade_keeps_its_body_and_its_connection(shared, in_chunks):
    offer = JSON | {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    body = b'{"exclude": ["nothing"]}'

    for _ in range(2):
        response = shared.post("/recommend", content=iter([body]) if in_chunks else body, headers=offer)
        assert response.json()["skipped"] == ["nothing"]

    whole = post_head("/recommend", len(body))[:-2] + b"Connection: upgrade\r\nUpgrade: h2c\r\n\r\n" + body
    assert answer(begin(shared, whole))[1]["skipped"] == ["nothing"]


def test_a_query_in_the_body_of_a_get_is_refused_and_not_ignored(shared):
    assert "POST" in problem(shared.request("GET", "/recommend", json={"user_id": "u"}), 422)


def test_head_is_answered_wherever_get_is(shared):
    shared.store("/items", {"id": "headed"})

    assert [shared.head(path).status_code for path in ("/items/headed", "/items/no", "/model")] == [
        200,
        404,
        200,
    ]


def test_a_peer_that_stops_sending_after_its_request_is_answered(shared):
    connection = begin(shared, b"GET /recommend HTTP/1.1\r\nHost: localhost\r\n\r\n")
    connection.shutdown(socket.SHUT_WR)

    assert answer(connection)[0] == 200
