import re

import pytest

from foldin.schemas.queries import ITEM_QUERIES
from foldin.service.app import ROUTES
from foldin.service.http.access import KEY_NOTE
from foldin.store import notes, transaction
from tests.service.checks import bearer, problem

OPEN = {"/healthz", "/readyz"}
RANKINGS = {
    f"/{name}"
    for name in (*ITEM_QUERIES, "features/similar", "features/recommend", "placements/{name}/ranking")
}
ITEM = {"id": "planted"}


def test_every_route_asks_for_the_key_that_it_should(serve):
    served = serve(api_key="everything", read_key="rankings")
    del served.headers["Authorization"]

    for route in (route for routes in ROUTES for route in routes):
        sent = [{}, bearer("wrong"), bearer("everythin"), bearer("rankings"), bearer("everything")]
        statuses = [served.request(route.method, route.path, headers=headers).status_code for headers in sent]
        refusals = [status if status in (401, 403) else None for status in statuses]
        if route.path in OPEN:
            assert refusals == [None] * 5
        else:
            assert refusals == [401, 401, 401, None if route.path in RANKINGS else 403, None], route.path

    unknown = served.get("/static-not")
    problem(unknown, 401)
    assert unknown.headers["www-authenticate"] == "Bearer"
    page = served.get("/docs").raise_for_status().text
    assert "https://" not in page
    for path in re.findall(r"""["'](/docs/static/[\w.-]+|/openapi.json)""", page):
        served.get(path).raise_for_status()


@pytest.mark.parametrize("settings_changed", [{"host": "0.0.0.0"}, {"read_key": "rankings"}])
def test_a_missing_key_is_made_once_and_shared_with_replicas(serve, engine, capsys, settings_changed):
    first, second = serve(**settings_changed), serve(**settings_changed)

    (key,) = re.findall(r"API key: (\S+)", capsys.readouterr().out)

    for replica in (first, second):
        problem(replica.get("/model"), 401)
        assert replica.get("/model", headers=bearer(key) | {"Host": "shop.example"}).status_code == 200
    with transaction(engine) as conn:
        assert key not in notes.get_note(conn, KEY_NOTE)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "shop.example"}, 403),
        ({"Host": "localhost.shop.example:8000"}, 403),
        ({"Host": "127.0.0.1.shop.example"}, 403),
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_without_a_key_a_web_page_cannot_write(shared, headers, status):
    response = shared.post("/items", json=ITEM, headers=headers)

    problem(response, status)
    assert "access-control-allow-origin" not in response.headers
    assert shared.model()["items"] == 0


def test_without_a_key_a_web_page_can_neither_read_nor_retrain(shared):
    problem(shared.get("/recommend", headers={"Host": "shop.example"}), 403, "Host")
    problem(shared.post("/model/retrain", headers={"Origin": "https://shop.example"}), 403, "Origin")

    assert shared.model()["state"] == "idle"


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "[::1]:8000", "127.0.0.1:8000"])
def test_without_a_key_its_own_pages_are_answered(shared, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}

    assert shared.post("/recommend", json={}, headers=headers).status_code == 200


def test_cors_is_on_for_the_listed_origins_only(serve):
    served = serve(cors_origins=["https://shop.example"])
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}

    for origin, allowed in (("https://shop.example", True), ("https://other.example", False)):
        preflight = served.options("/recommend", headers={"Origin": origin} | asks)
        answer = served.get("/recommend", headers={"Origin": origin})
        for response in (preflight, answer):
            assert response.is_success == allowed
            assert response.headers.get("access-control-allow-origin") == (origin if allowed else None)
