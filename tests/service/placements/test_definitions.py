"""Storing placements, their versions, and previews."""

import pytest

from foldin import limits
from tests.service.checks import problem
from tests.waiting import wait_for

PIN = {"item_id": "i30", "position": 1}


def test_a_saved_placement_answers_on_both_replicas_until_it_is_deleted(row):
    saved = row.put(params={"n": 2, "fields": ["price"]}, pins=[PIN])

    answer = row.other.get(f"{row.path}/ranking", params={"user_id": "u"}).json()

    assert [(item["id"], item["fields"]) for item in answer["items"]] == [
        ("i30", {"price": 30}),
        ("i0", {"price": 0}),
    ]
    assert answer["variant"] == "control"
    assert answer["ranking_id"] != row.answer(user_id="u")["ranking_id"]
    assert saved == row.other.get(row.path).json()
    assert saved in row.other.get("/placements").json()["placements"]

    assert [row.one.delete(row.path).status_code for _ in range(2)] == [204, 204]
    problem(row.one.get(row.path), 404)
    problem(row.one.get(f"{row.path}/ranking"), 404)
    wait_for(lambda: row.other.get(f"{row.path}/ranking").status_code == 404)


def test_each_change_is_a_version_that_can_be_put_back(row):
    first = row.put(params={"n": 1})
    assert row.put(params={"n": 1}) == first
    row.put(params={"n": 2})
    row.one.delete(row.path)

    page = row.one.get(f"{row.path}/versions", params={"n": 1, "offset": 1}).json()
    restored = row.put(**page["versions"][0])

    assert page == {"versions": [first], "next_offset": None}
    assert (restored["version"], restored["params"]) == (4, {"n": 1})


def test_a_save_that_would_undo_someone_elses_is_refused(row):
    row.put(if_version=0)
    row.put(rotate=True, if_version=1)

    for stale in (0, 1):
        problem(row.one.put(row.path, json={"ranking": "popular", "if_version": stale}), 409)
    assert row.one.get(row.path).json()["rotate"]


@pytest.mark.parametrize(
    ("keys", "field"),
    [
        ({"ranking": "best"}, "ranking"),
        ({"rotation": True}, "rotation"),
        ({"explore": 1.5}, "explore"),
        ({"params": {"filter": {"price": {"$under": 1}}}}, "params.filter.price"),
        ({"pins": [PIN | {"position": 0}]}, "pins[0].position"),
        ({"pins": [PIN | {"until": "soon"}]}, "pins[0].until"),
        ({"pins": [PIN | {"from": "2027-02-02", "until": "2027-02-01"}]}, "pins"),
        ({"pins": [PIN, PIN | {"item_id": "i31"}]}, "pins"),
        ({"variants": {"control": {"share": 0.5}}}, "variants"),
        ({"variants": {"a": {"share": 0.7}, "b": {"share": 0.4}}}, "variants"),
        ({"variants": {"a b": {"share": 0.5}}}, "variants"),
        ({"variants": {"a": {"ranking": "recommend"}}}, "variants.a.share"),
    ],
)
def test_a_faulty_definition_is_refused_by_its_field_and_not_stored(row, keys, field):
    refusal = row.one.put(row.path, json={"ranking": "popular"} | keys)

    problem(refusal, 422)
    assert refusal.json()["field"].startswith(field)
    problem(row.one.get(row.path), 404)


def test_a_definition_past_a_limit_or_with_a_bad_name_is_refused(row, monkeypatch):
    large = {"ranking": "popular", "params": {"exclude": ["x" * 500] * 1_000}}
    monkeypatch.setattr(limits, "PLACEMENTS", 0)

    assert "bytes" in row.one.put(row.path, json=large).json()["detail"]
    problem(row.one.put(row.path, json={"ranking": "popular"}), 413)
    problem(row.one.put("/placements/a%20b", json={"ranking": "popular"}), 422)


def test_likely_mistakes_are_saved_with_warnings(row):
    pins = [{"item_id": "nothing", "position": 1}, {"item_id": "i1", "position": 11}]

    assert row.put(params={"filter": {"prise": 1}}, pins=pins)["warnings"] == [
        'pins: item "nothing" is unknown',
        "pins: position 11 is past the first 10 items",
        'params.filter: no item has the field "prise"',
    ]


def test_a_preview_is_neither_logged_nor_counted_as_shown(row):
    later = [PIN | {"from": "2999-01-01"}]
    draft = {"ranking": "popular", "variants": {"b": {"share": 0.01, "pins": later}}}
    assert row.ids(route="preview", placement=draft, variant="b", at="2999-06-01", n=2) == ["i30", "i0"]
    assert row.ids(route="preview", placement=draft, variant="b", n=2) == ["i0", "i1"]
    row.put(rotate=True)

    previews = [row.one.store(f"{row.path}/preview", {"user_id": "u"}) for _ in range(2)]

    assert previews[0] == previews[1]
    assert previews[0]["ranking_id"] is None
    assert row.report()["variants"]["control"]["rankings"] == 0
    assert row.answer(user_id="u")["items"] == previews[0]["items"]
