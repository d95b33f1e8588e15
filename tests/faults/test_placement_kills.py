import signal
import time

import pytest

from tests.store.writing import sql
from tests.waiting import wait_for

pytestmark = pytest.mark.long
ROW = "/placements/row"
# The promise is one second. The rest allows for a machine that is busy.
LONGEST_UNSTORED_SECONDS = 5


def test_a_killed_worker_loses_only_its_last_answers_and_no_click(machine, engine, database_url):
    worker, api = machine.listen("serve", "--database-url", database_url)
    wait_for(api.ready, 240)
    api.store("/items", [{"id": f"i{k}"} for k in range(40)])
    api.put(ROW, json={"ranking": "recommend", "rotate": True}).raise_for_status()
    served_at, clicked = {}, []
    first = api.store(f"{ROW}/ranking", {"user_id": "early"})
    served_at[first["ranking_id"]] = time.monotonic()
    while time.monotonic() < served_at[first["ranking_id"]] + LONGEST_UNSTORED_SECONDS + 1:
        answer = api.store(f"{ROW}/ranking", {"user_id": (user := f"u{len(served_at)}")})
        served_at[ranking_id := answer["ranking_id"]] = time.monotonic()
        if len(served_at) % 10 == 0:
            api.store(
                "/interactions",
                {"user_id": user, "item_id": answer["items"][0]["id"], "ranking_id": ranking_id},
            )
            clicked.append(ranking_id)

    worker.signal_group(signal.SIGKILL)
    killed_at = time.monotonic()
    worker.wait()
    _, api = machine.listen("serve", "--database-url", database_url)
    wait_for(api.ready, 240)

    stored = [id for (id,) in sql(engine, "SELECT id FROM foldin.served ORDER BY served_at")]
    assert stored == list(served_at)[: len(stored)]
    assert all(killed_at - at < LONGEST_UNSTORED_SECONDS for at in list(served_at.values())[len(stored) :])
    assert sql(engine, "SELECT count(*) FROM foldin.interactions") == [(len(clicked),)]
    counts = api.get(f"{ROW}/report").json()["variants"]["control"]
    assert (counts["rankings"], counts["clicks"]) == (len(stored), len(set(clicked) & set(stored)))
    assert api.store(f"{ROW}/ranking", {"user_id": "early"})["items"] != first["items"]
