"""Attribution and experiments, through HTTP."""

from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.placements.attribution import Shop, figures_of
from foldin.files import Options, import_files
from tests.service.checks import problem
from tests.waiting import wait_for

HALF = {"b": {"share": 0.5, "pins": [{"item_id": "i30", "position": 1}]}}


def click(answer, user_id, **more):
    return {
        "user_id": user_id,
        "item_id": answer["items"][0]["id"],
        "ranking_id": answer["ranking_id"],
    } | more


def test_the_report_equals_a_simulated_shops_own_books(serve):
    shop = Shop([serve(), serve()])
    shop.open()

    shop.run(shoppers=60)

    books = shop.books()
    wait_for(lambda: figures_of(shop.report())["control"]["rankings"] == books["control"]["rankings"])
    wait_for(
        lambda: figures_of(shop.report())["best-sellers"]["rankings"] == books["best-sellers"]["rankings"]
    )
    assert figures_of(shop.report()) == books
    assert min(shop.happenings.values()) > 0


def test_an_experiment_finds_its_winner_and_promoting_it_ends_the_experiment(row):
    row.put(rotate=True)
    row.answer(user_id="before")
    started = row.put(rotate=True, variants=HALF)
    answers = {f"shopper{k}": row.answer(user_id=f"shopper{k}") for k in range(120)}
    assert "no winner yet" in row.report()["verdict"]["text"]
    clicks = [
        click(one, user) for k, (user, one) in enumerate(answers.items()) if one["variant"] == "b" or k < 9
    ]
    row.one.store("/interactions", clicks)
    assert row.put(rotate=False, variants=HALF)["experiment"] == started["experiment"] == 2

    running = row.report()
    problem(row.one.post(f"{row.path}/promote", json={"variant": "c"}), 422)
    promoted = row.one.store(f"{row.path}/promote", {"variant": "b"})

    assert sum(variant["users"] for variant in running["variants"].values()) == 120
    assert running["variants"]["b"]["lift"]["click_rate"]["low"] > 0
    assert (running["verdict"]["winner"], running["split_is_off"]) == ("b", False)
    assert (promoted["pins"], promoted["variants"], promoted["experiment"]) == (HALF["b"]["pins"], {}, None)
    after, ended = row.report(), row.report(experiment=2)
    assert (after["verdict"], after["variants"]["control"]["rankings"]) == (None, 0)
    assert after["experiments"] == [ended["experiment"]]
    assert ended["experiment"]["ended_at"] == promoted["saved_at"]
    assert ended["variants"] == running["variants"]
    assert sum(variant["rankings"] for variant in row.report(experiment="all")["variants"].values()) == 121
    problem(row.one.get(f"{row.path}/report?experiment=1"), 404)


def test_changing_the_variants_starts_again_from_nothing(row):
    row.put(variants=HALF)
    row.answer(user_id="u")

    row.put(variants={"b": HALF["b"] | {"share": 0.4}})

    found = row.report()
    assert [variant["rankings"] for variant in found["variants"].values()] == [0, 0]
    assert found["experiment"]["shares"] == {"control": 0.6, "b": 0.4}


def test_a_variant_may_take_every_user(row):
    row.put(variants={"all": {"share": 1}})

    assert {row.answer(user_id=f"u{k}")["variant"] for k in range(20)} == {"all"}

    found = row.report()
    assert (found["verdict"]["winner"], found["split_is_off"]) == (None, False)
    assert "no users for the control" in found["warnings"][0]


def test_a_lopsided_split_and_requests_without_users_are_warned_of(row):
    row.put(variants=HALF)
    for k in range(120):
        if row.one.store(f"{row.path}/preview", {"user_id": f"u{k}"})["variant"] == "control":
            row.answer(user_id=f"u{k}")
    assert row.answer()["variant"] == "control"

    found = row.report()

    assert found["split_is_off"]
    assert "control has 100.0% of the users and should have 50.0%" in found["warnings"][0]
    assert "no user_id" in found["warnings"][1]


def test_from_and_until_choose_answers_by_when_they_were_served(row):
    row.put()
    early = row.answer(user_id="u")
    between = datetime.now(UTC)
    row.answer(user_id="u")
    row.one.store("/interactions", click(early, "u", type="purchase", price=19.99, quantity=3))

    def counts(**query):
        control = row.report(**query)["variants"]["control"]
        return control["rankings"], control["clicks"], control["orders"], control["revenue"]

    assert counts() == counts(until=str(between.date() + timedelta(1))) == (2, 1, 1, 59.97)
    assert counts(until=between.isoformat()) == (1, 1, 1, 59.97)
    assert counts(**{"from": between.isoformat()}) == (1, 0, 0, 0)
    assert counts(until="0001-01-03") == counts(**{"from": "9999-12-31"}) == (0, 0, 0, 0)
    assert sum(day["variants"]["control"]["revenue"] for day in row.report()["daily"]) == pytest.approx(59.97)
    problem(row.one.get(f"{row.path}/report?from=2027-02-02&until=2027-01-01"), 422)


def test_the_return_of_an_earlier_order_takes_nothing_from_a_later_one(row):
    sale = {"user_id": "regular", "item_id": "i0", "type": "purchase", "price": 5}
    row.one.store("/interactions", sale | {"order_id": "old", "timestamp": "2020-01-01"})
    row.put(params={"candidates": ["i0"]})
    row.one.store(
        "/interactions", click(row.answer(user_id="regular"), "regular") | sale | {"order_id": "new"}
    )

    row.one.store("/interactions", sale | {"order_id": "old", "quantity": -1})

    assert row.report()["variants"]["control"]["revenue"] == 5


def test_an_imported_return_that_names_only_its_order_finds_it(row, tmp_path):
    row.put(params={"candidates": ["i0"]})
    sale = {"type": "purchase", "price": 5, "quantity": 3, "order_id": "A-77"}
    row.one.store("/interactions", click(row.answer(user_id="buyer"), "buyer") | sale)
    (tmp_path / "returns.csv").write_text("order_id,item_id,quantity\nA-77,i0,-1\n")
    service = row.one.service

    import_files(
        service.database.engine, service.settings, "interactions", [tmp_path / "returns.csv"], Options()
    )

    assert row.report()["variants"]["control"]["revenue"] == 10
