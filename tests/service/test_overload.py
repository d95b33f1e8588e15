"""Clients that stall, hang up, never read or ask too much, beside one that behaves."""

import json
import resource
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from foldin import deadline, limits
from foldin.arrays import packing
from foldin.ranking import answers
from foldin.service.overload import memory
from foldin.service.overload.connections import SNAPSHOT_FILES
from foldin.store import log, transaction
from foldin.store.database import one
from tests.processes import FOLDIN, Api, free_port
from tests.ranking.shops import planted_shop, trained
from tests.service.checks import answer, begin, clicks, get_head, post_head, problem
from tests.waiting import wait_for

OURS = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
LARGE_QUERY = {"exclude": ["x" * 100] * 5_000}
LONG_TEXTS = [{"id": f"long{k}", "attributes": {"story": "word " * 20_000}} for k in range(170)]
LARGE_ANSWER = "/recommend?n=80&fields=*"  # 8 MB, which is more than the kernel buffers


def is_closed(connection):
    """Reads what was sent, and says whether the server has hung up."""
    connection.setblocking(False)
    try:
        while connection.recv(2**20):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


def behave(served, name):
    for query in ({}, LARGE_QUERY):
        response = served.post("/recommend", json=query)
        assert response.is_success, response.text
    assert served.store("/interactions", clicks(1_000, name))["accepted"] == 1_000
    assert served.store("/interactions", clicks(1, f"{name} once"))["accepted"] == 1


@pytest.fixture
def clients():
    with ExitStack() as stack:
        yield lambda served, head: stack.enter_context(begin(served, head))


@pytest.fixture(scope="module")
def wordy(shared):
    shared.store("/items", LONG_TEXTS)
    return shared


@pytest.fixture
def endless(monkeypatch):
    """Makes `explain` run until it is stopped or `may_end` is set, and counts its runs."""
    rank = answers.rank

    class Endless:
        started, stopped, may_end = 0, 0, threading.Event()

    def ranking(snapshot, query):
        if query.explain:
            Endless.started += 1
            try:
                while not Endless.may_end.wait(0.005):
                    deadline.check()
            finally:
                Endless.stopped += 1
        return rank(snapshot, query)

    monkeypatch.setattr(answers, "rank", ranking)
    yield Endless
    Endless.may_end.set()


def test_a_declared_length_takes_no_memory_and_a_stalled_request_no_place(shared, clients, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_IN_FLIGHT", 3)
    heads = [("/recommend", limits.QUERY_BYTES), ("/items", limits.BODY_BYTES), ("/interactions", 50)]
    stalled = [clients(shared, post_head(*head) + b"[") for head in heads * 8]

    behave(shared, "beside stalled")

    assert not any(map(is_closed, stalled))


@pytest.mark.parametrize("path", ["/recommend", "/interactions"])
def test_senders_that_stall_with_the_memory_taken_lose_it(serve, clients, monkeypatch, path):
    monkeypatch.setattr(limits, "BODY_BYTES_IN_FLIGHT", 2**17)
    monkeypatch.setattr(limits, "QUERY_BYTES_IN_FLIGHT", 2**17)
    monkeypatch.setattr(memory, "TICK_SECONDS", 0.2)
    served = serve()
    stalled = [clients(served, post_head(path, 2**20) + b" " * 2**16) for _ in range(4)]

    served.store(path, LARGE_QUERY if path == "/recommend" else clicks(10_000))

    refused, _, _ = select.select(stalled, [], [], 60)  # The server may have read them in any order.
    status, document = answer(refused[0])
    assert (status, "stalled" in document["detail"]) == (408, True)


def test_batches_that_are_too_large_to_arrive_together_are_all_stored(serve, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES_IN_FLIGHT", 2**16)
    served = serve()

    with ThreadPoolExecutor(6) as pool:
        stored = pool.map(lambda k: served.store("/interactions", clicks(8_000, f"u{k}")), range(6))

        assert [batch["accepted"] for batch in stored] == [8_000] * 6


def test_writes_past_the_limit_in_flight_are_refused_while_rankings_go_on(served, engine, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_IN_FLIGHT", 3)

    with ThreadPoolExecutor(3) as pool, transaction(engine) as conn:
        log.hold(conn)
        waiting = [pool.submit(served.post, "/items", json={"id": k}) for k in range(3)]
        wait_for(lambda: one(conn, "SELECT count(*) FROM pg_locks WHERE NOT granted AND " + OURS) == 3)
        refused = served.get("/items/none")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert served.get("/recommend").is_success
        assert served.get("/healthz").is_success
        conn.commit()

    assert all(write.result().is_success for write in waiting)


def test_at_the_limit_on_connections_the_longest_silent_is_closed(serve, clients, monkeypatch, endless):
    monkeypatch.setattr(limits, "CONNECTIONS", 200)
    served = serve()
    working = clients(served, get_head("/recommend?explain=true"))
    wait_for(lambda: endless.started)
    idle = [clients(served, b"") for _ in range(220)]

    assert answer(begin(served, get_head("/recommend")))[0] == 200

    assert (is_closed(idle[0]), is_closed(idle[-1])) == (True, False)
    assert len(served.service.connections) <= 200
    endless.may_end.set()
    assert answer(working)[0] == 200


def test_an_answer_past_the_limit_is_refused(wordy):
    assert "16 MiB" in problem(wordy.get("/recommend?n=170&fields=*"), 413)
    assert len(wordy.get("/recommend?n=160&fields=*").json()["items"]) == 160


def test_an_answer_that_is_not_read_is_given_up(wordy, clients, monkeypatch):
    monkeypatch.setattr(limits, "SEND_SECONDS", 0.5)
    connections = wordy.service.connections
    clients(wordy, get_head(LARGE_ANSWER))

    wait_for(lambda: connections.unsent_bytes)
    wait_for(lambda: not connections.unsent_bytes, 20)


def test_unread_answers_share_a_limit_and_the_newest_is_kept(wordy, clients, monkeypatch):
    monkeypatch.setattr(limits, "UNSENT_BYTES", 10 * 2**20)
    first = clients(wordy, get_head(LARGE_ANSWER))
    first.recv(1)

    assert len(answer(clients(wordy, get_head(LARGE_ANSWER)))[1]["items"]) == 80

    wait_for(lambda: is_closed(first), 20)


def test_a_pipelined_request_is_not_ranked_before_the_last_answer_is_read(wordy, clients):
    live = wordy.service.live
    wordy.service.recall.latest = None
    before = live.idle.queries
    clients(wordy, get_head(LARGE_ANSWER) * 5).recv(1)

    wordy.get("/healthz")

    assert live.idle.queries == before + 1


def test_pipelined_requests_are_answered_up_to_the_limit(shared, clients):
    connection, received = clients(shared, get_head("/healthz") * 500), b""

    while data := connection.recv(2**16):
        received += data

    assert received.count(b"200 OK") == limits.PIPELINED_REQUESTS + 1
    assert received.count(b"connection: close") == 1


def test_a_descriptor_is_reserved_for_every_array_of_a_snapshot():
    records, events = planted_shop(300, 60)

    _header, *arrays = packing.file_layout(
        trained([*records.values()], events, index_from=1, dim=8, epochs=1)
    )[0]

    assert len(arrays) <= SNAPSHOT_FILES


def test_queries_whose_clients_hang_up_stop_or_never_start(shared, endless):
    queries = shared.service.live.slow_queries
    abandoned = [begin(shared, get_head("/recommend?explain=true")) for _ in range(60)]
    wait_for(lambda: queries.unfinished >= 60)

    for connection in reversed(abandoned):
        connection.close()

    wait_for(lambda: not queries.unfinished and endless.stopped == endless.started, limits.QUERY_SECONDS / 2)
    assert endless.started < 10


def test_behind_a_backlog_of_slow_queries_the_newest_runs_first(shared, clients, endless, monkeypatch):
    monkeypatch.setattr("foldin.service.state.slow_queries.BACKLOG_SECONDS", 0)
    queries = shared.service.live.slow_queries
    running = clients(shared, get_head("/recommend?explain=true"))
    wait_for(lambda: endless.started)
    for _ in range(5):
        clients(shared, get_head("/recommend?explain=true"))
    wait_for(lambda: queries.unfinished >= 6)

    with ThreadPoolExecutor() as pool:
        newest = pool.submit(shared.get, "/console/features")
        wait_for(lambda: queries.unfinished >= 7)
        running.close()

        assert newest.result().is_success
    assert queries.unfinished >= 5


def test_a_query_has_a_deadline(shared, endless, monkeypatch):
    monkeypatch.setattr(limits, "QUERY_SECONDS", 0.2)

    assert "did not finish" in problem(shared.get("/recommend?explain=true"), 503)

    wait_for(lambda: endless.stopped == endless.started)


def test_a_slow_query_makes_way_for_a_write_and_then_sees_it(served, endless):
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(served.ranking, explain=True)
        wait_for(lambda: endless.started)

        served.store("/items", {"id": "new"})

        assert (served.ranking(), endless.stopped) == (["new"], 1)
        endless.may_end.set()
        assert slow.result() == ["new"]


def test_a_query_that_writes_keep_stopping_is_refused(shared, endless):
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(shared.get, "/recommend?explain=true")
        while not slow.done():
            shared.store("/interactions", {"user_id": "writer", "item_id": "long0"})

    assert "between the writes" in problem(slow.result(), 503)


def _flood(api, clients, head, size):
    """A thousand clients send the head, and then as much of `size` bytes as the server takes."""
    sent = {clients(api, head): 0 for _ in range(1_000)}
    until = time.monotonic() + 5
    while size and time.monotonic() < until:
        for connection in sent:
            connection.setblocking(False)
            with suppress(OSError):
                sent[connection] += connection.send(b" " * min(2**18, size - sent[connection]))


FLOODS = {
    "idle": (b"", 0),
    "half a head": (b"GET / HTTP/1.1\r\nA: " + b"x" * 60_000, 0),
    "small bodies": (post_head("/interactions", 100) + b"[", 0),
    "large queries": (post_head("/recommend", limits.QUERY_BYTES), 2**20),
    "large batches": (post_head("/items", limits.BODY_BYTES), 2**20),
    "unread answers": (get_head(LARGE_ANSWER), 0),
    "unread pipelines": (get_head("/recommend?n=2&fields=*") * 200, 0),
}


@pytest.mark.long
@pytest.mark.parametrize(("flood", "files"), [*((name, 8_192) for name in FLOODS), ("idle", 1_024)])
def test_a_thousand_bad_clients_cost_a_good_one_nothing(machine, database_url, clients, flood, files):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    api, limited = Api(free_port()), ("sh", "-c", f'ulimit -n {files} && exec "$@"', "sh")
    process = machine.run(*limited, *FOLDIN, "serve", "--port", api.port, FOLDIN_DATABASE_URL=database_url)
    wait_for(api.ready, 240)
    api.store("/items", LONG_TEXTS)
    worker, done = psutil.Process(process.pid), threading.Event()
    resident = [worker.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            resident.append(worker.memory_info().rss)

    with ThreadPoolExecutor() as pool:
        pool.submit(watch)
        try:
            for _ in range(1 + (files < 2_000)):
                _flood(api, clients, *FLOODS[flood])
            for round in range(10):
                behave(api, f"good {round}")
        finally:
            done.set()

    added = (max(resident) - resident[0]) // 2**20
    print(json.dumps({"flood": flood, "added MiB": added}))
    assert added < 768
    assert "Traceback" not in process.output()
