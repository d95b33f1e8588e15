import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import httpx
import numpy as np
import pytest

from foldin import Client, RequestFailed, limits
from tests.processes import free_port
from tests.shop import shop_interactions, shop_items


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("foldin.client.connection.FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def client(shared):
    with Client(shared.url, verify=False) as client:
        yield client


def test_the_client_imports_without_numba():
    code = "import sys; from foldin import Client; sys.exit(bool({'numba', 'fastapi'} & sys.modules.keys()))"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_shop_runs_through_the_client(serve):
    served = serve(api_key="secret")
    with Client(served.url, "secret") as client:
        assert client.put_items(iter(shop_items())) == {"accepted": 60}
        assert client.put_users({"id": "ua0", "text": "linen"}) == {"accepted": 1}
        assert client.add_interactions(shop_interactions()) == {"accepted": 480, "duplicates": 0}
        client.merge_users("visitor", into="ub0")
        assert client.retrain()["state"] == "stalled"
        served.train()

        assert client.wait_until_idle()["interactions"] == 480
        assert client.recommend("visitor", n=3) == served.store("/recommend", {"user_id": "ub0", "n": 3})
        assert len(client.similar("a0", filter={"category": "b"}, n=50)["items"]) == 30
        assert client.similar_features("category:a")["items"][0]["id"] == "category:b"
        assert client.recommend_features(user_id="ua0", field="category")["items"][0]["id"] == "category:a"
        assert client.patch_user("ua0", {"text": None}) == client.get_user("ua0") == {"id": "ua0"}
        client.delete_user("ua0")
        assert client.model()["users"] == 39
        with pytest.raises(RequestFailed, match="no earlier generation"):
            client.rollback()


@pytest.mark.parametrize("id", ["A/B 1:é", "..", ".", "50%", 7])
def test_any_id_reaches_its_own_record(client, id):
    client.put_items({"id": id, "vector": np.array([1, 2], np.float32)})

    assert (
        client.patch_item(id, {"text": "t"})
        == client.get_item(id)
        == {"id": str(id), "text": "t", "vector": [1, 2]}
    )
    client.delete_item(id)
    with pytest.raises(RequestFailed, match="is unknown") as failure:
        client.get_item(id)
    assert failure.value.status == 404


def test_a_long_write_is_batched_and_its_fault_is_counted_from_the_start(client, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_RECORDS", 10)
    monkeypatch.setattr(limits, "RANKING_LENGTH", 7)
    day = datetime(2020, 1, 1, tzinfo=UTC)
    events = [{"user_id": "long", "item_id": k, "timestamp": day, "weight": 1.0} for k in range(30)]
    events[23]["weight"] = float("nan")

    with pytest.raises(RequestFailed, match=r"\[23\]\.weight: .*finite") as failure:
        client.add_interactions(events)

    assert (failure.value.field, failure.value.status, failure.value.stored) == ("[23].weight", 422, 20)
    assert sorted(int(event["item_id"]) for event in client.history("long")) == list(range(20))


def test_only_the_record_of_a_fault_is_counted_from_the_start(client, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_RECORDS", 2)

    with pytest.raises(RequestFailed, match=r"^\[2\]\.vector\[0\]: "):
        client.put_items([{"id": "p"}, {"id": "q"}, {"id": "r", "vector": ["x"]}])


def test_values_go_in_as_database_drivers_give_them(client):
    id = uuid4()

    client.put_items({"id": id, "features": {"price": Decimal("9.50"), "tags": {"b", "a"}}})

    assert client.get_item(id) == {"id": str(id), "features": {"price": 9.5, "tags": ["a", "b"]}}


def test_a_write_whose_answer_is_lost_is_retried_and_counts_once(shared):
    class LosesTwoAnswers(httpx.HTTPTransport):
        sent = 0

        def handle_request(self, request):
            response = super().handle_request(request)
            self.sent += 1
            if self.sent == 1:
                raise httpx.ReadTimeout("lost")
            return httpx.Response(502) if self.sent == 2 else response

    with Client(shared.url, transport=LosesTwoAnswers()) as client:
        click = {"user_id": "retried", "item_id": "i"}
        assert client.add_interactions([click, click]) == {"accepted": 0, "duplicates": 2}
        assert len(list(client.history("retried"))) == 2


def test_a_service_that_is_not_there_is_named():
    port = free_port()

    with (
        Client(f"http://127.0.0.1:{port}") as client,
        pytest.raises(RequestFailed, match=str(port)) as failure,
    ):
        client.model()

    assert failure.value.status is None


def test_a_key_may_end_in_a_newline_and_a_time_be_in_nanoseconds(shared):
    with Client(shared.url, key="from-a-file\n") as client:
        moment = np.datetime64("2024-03-01T10:00:00", "ns")
        client.add_interactions({"user_id": "punctual", "item_id": "i", "timestamp": moment})

        assert [event["timestamp"] for event in client.history("punctual")] == ["2024-03-01T10:00:00Z"]


def test_a_url_without_a_scheme_is_refused_at_once():
    with pytest.raises(ValueError, match="must start with http"):
        Client("localhost:8000")


def test_an_experiment_runs_through_the_client(served):
    served.open_shop(train=False)
    with Client(served.url) as client:
        client.put_placement("home", {"ranking": "recommend", "params": {"exclude_seen": False, "n": 60}})
        answer = client.placement_ranking("home", user_id="ua0")
        assert len(answer["items"]) == 60  # the client's defaults do not override the placement's
        assert client.preview_placement("home", user_id="ua0", n=2)["ranking_id"] is None

        variants = {"top": {"share": 0.5, "ranking": "popular"}}
        client.put_placement("home", client.get_placement("home") | {"variants": variants})
        report = client.placement_report("home", start=datetime(2020, 1, 1, tzinfo=UTC))
        assert report["variants"].keys() == {"control", "top"}
        assert client.promote("home", "top")["ranking"] == "popular"

        assert [stored["version"] for stored in client.placement_versions("home")] == [3, 2, 1]
        client.delete_placement("home")
        assert client.placements() == []


def test_the_other_rankings_and_batches_of_patches_reach_their_routes(served):
    served.open_shop(train=False)
    with Client(served.url) as client:
        assert client.patch_items({"id": f"a{k}", "available": False} for k in range(30)) == {"accepted": 30}
        assert client.patch_users([{"id": "ub0", "text": "linen"}]) == {"accepted": 1}

        assert client.popular(days=3) == served.store("/popular", {"days": 3})
        assert client.trending(n=2) == served.store("/trending", {"n": 2})
        assert client.again("ub0") == served.store("/again", {"user_id": "ub0"})
        assert client.together(["b1"]) == served.store("/together", {"item_ids": ["b1"]})
        assert {item["id"][0] for item in client.popular(n=60)["items"]} == {"b"}
