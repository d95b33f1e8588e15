"""`foldin serve` as a real process."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from foldin.errors import FoldinError
from foldin.service import server
from foldin.service.state import worker_group
from foldin.store import log, transaction
from foldin.store.database import one
from tests.service.checks import samples
from tests.waiting import alive, wait_for


def test_a_busy_port_is_a_mistake_with_a_remedy():
    with server.listen("127.0.0.1", 0) as taken, pytest.raises(FoldinError, match=r"in use.*--port"):
        server.listen(*taken.getsockname())


def test_no_worker_is_ready_while_one_is_damaged():
    with worker_group.shared_folder():
        group = worker_group.WorkerGroup(2)
        group.report_ready()
        (Path(os.environ[worker_group.FOLDER_VARIABLE]) / "1.ready").touch()

        for damaged in (False, True, False):
            group.report_damage(damaged)
            assert group.others_are_ready() != damaged


def test_workers_count_together_log_no_key_and_end_with_their_parent(machine, database_url):
    process, api = machine.listen(
        "serve",
        "--workers",
        2,
        FOLDIN_DATABASE_URL=database_url,
        FOLDIN_API_KEY="s3cret",
        FOLDIN_LOG_LEVEL="debug",
    )
    api.headers.update({"Authorization": "Bearer s3cret", "Connection": "close"})
    wait_for(api.ready, 240)

    def logged():
        lines = [json.loads(line) for line in process.output().split("\n")[:-1]]
        return [line for line in lines if line.get("route") == "/recommend"]

    sent = []
    with ThreadPoolExecutor(8) as pool:
        while len({line["process"] for line in logged()}) < 2:
            sent += pool.map(lambda _: api.get("/recommend").raise_for_status(), range(16))
    api.get("/items/s3cret")

    wait_for(lambda: len(logged()) == len(sent))
    for counted in (samples(api) for _ in range(4)):
        assert counted["foldin_request_duration_seconds_count GET /recommend 200"] == len(sent)
        assert counted["foldin_training_lag_seconds"] == 0
    wait_for(lambda: samples(api).get("foldin_request_errors_total GET /items/{id} 404") == 1)
    assert {line["request_id"] for line in logged()} == {answer.headers["x-request-id"] for answer in sent}
    assert "s3cret" not in process.output()
    workers = process.descendants()
    process.kill()
    wait_for(lambda: not any(map(alive, workers)))


def test_sigterm_lets_a_write_in_flight_finish(machine, database_url, engine):
    process, api = machine.listen("serve", FOLDIN_DATABASE_URL=database_url)
    wait_for(api.ready, 240)

    with ThreadPoolExecutor() as pool, transaction(engine) as conn:
        log.hold(conn)
        answer = pool.submit(api.store, "/interactions", {"user_id": "u", "item_id": "i"})
        wait_for(lambda: one(conn, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
        process.send_signal(signal.SIGTERM)
        wait_for(lambda: one(conn, "SELECT 1") and not api.ready())
        conn.commit()

    assert answer.result() == {"accepted": 1, "duplicates": 0}
    assert process.wait() == 0
    assert "Traceback" not in process.output()
