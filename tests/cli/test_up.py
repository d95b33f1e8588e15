import json
import re
import shlex
import signal
import time
from contextlib import suppress

import psycopg
import pytest

from foldin.cli.demo import HOT_DOG_BUNS, HOUSEHOLD, PLACEMENTS
from foldin.postgres.cluster import Cluster
from tests.shop import shop_interactions, shop_items
from tests.waiting import alive, wait_for


def everything(up, machine):
    postmaster = Cluster(machine.data_dir).postmaster()
    return {*up.descendants(), postmaster, *postmaster.children()}


def test_up_leaves_nothing_running_however_it_ends_and_answers_the_same_after(machine):
    up, api = machine.listen("up")
    api.open_shop()
    answer, processes = api.store("/recommend", {"user_id": "ua0"}), everything(up, machine)
    up.signal_group(signal.SIGINT)
    up.signal_group(signal.SIGTERM)
    assert up.wait() == 0
    wait_for(lambda: not any(map(alive, processes)))
    assert f"foldin is ready at {api.base_url}" in up.output()
    assert "Traceback" not in up.output()

    up = machine.foldin("up", "--port", api.port, "--workers", 2)
    wait_for(api.ready)
    assert api.store("/recommend", {"user_id": "ua0"}) == answer
    processes = everything(up, machine)
    up.kill()
    wait_for(lambda: not any(map(alive, processes)))


def has_interactions(machine):
    """This asks the database, since the API may still be compiling when the load ends."""
    with suppress(psycopg.Error), psycopg.connect(Cluster(machine.data_dir).url()) as conn:
        return conn.execute("SELECT 1 FROM foldin.interactions LIMIT 1").fetchone()


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_demo_resumes_an_interrupted_load_and_prints_curl_lines_that_work(machine):
    demo, api = machine.listen("demo")
    wait_for(lambda: has_interactions(machine), 300)
    demo.signal_group(signal.SIGKILL)
    demo.wait()

    for start in ("resumed", "later"):
        started = time.monotonic()
        demo = machine.foldin("demo", "--port", api.port, FOLDIN_THREADS=2)
        lines = wait_for(lambda demo=demo: re.findall(r"curl .*", demo.output()), 600)
        print(f"\n{start} start: {time.monotonic() - started:.1f} s")
        assert ("Loading" in demo.output()) == (start == "resumed")
        recommended, similar, together = (api.get(shlex.split(line)[-1]).json() for line in lines)
        assert (len(recommended["items"]), recommended["source"]) == (5, "model")
        assert "BUNS" in json.dumps(similar["items"][0])
        assert len(together["items"]) == 5
        for name, placement in PLACEMENTS.items():
            answer = api.store(
                f"/placements/{name}/ranking", {"user_id": HOUSEHOLD, "item_ids": [HOT_DOG_BUNS]}
            )
            print(name, [item["fields"]["title"] for item in answer["items"]])
            assert len(answer["items"]) == placement["params"]["n"]
        assert api.model()["interactions"] == 1_460_438
        demo.terminate()
        assert demo.wait() == 0


@pytest.mark.long
@pytest.mark.timeout(900)
def test_it_runs_with_a_home_that_cannot_be_written(machine, monkeypatch):
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    up, api = machine.listen("up", HOME="/proc/nowhere")
    wait_for(api.ready, 600)

    api.store("/items", shop_items())
    api.store("/interactions", shop_interactions())

    assert api.settle(600)["generation"]
    assert api.recommend(user_id="ua0")[0].startswith("a")
    assert "Traceback" not in up.output()
