import math
import os
from pathlib import Path

import pytest

from foldin import limits
from foldin.errors import InvalidInput
from foldin.schemas import records
from foldin.schemas.records import INTERACTION, ITEM, validate_record
from foldin.schemas.weights import Weights
from foldin.settings import load_settings

CLICK = {"user_id": "u", "item_id": "i"}
MARCH_FIRST = 1_772_323_200


@pytest.mark.parametrize(
    "spelling",
    ["2026-03-01", "2026-03-01T00:00:00", "2026-03-01t00:00:00z", "2026-03-01 02:00+02:00", "20260301"],
)
def test_every_iso_spelling_gives_one_time(spelling):
    assert validate_record(INTERACTION, CLICK | {"timestamp": spelling})["timestamp"] == MARCH_FIRST


@pytest.mark.parametrize(
    "epoch", [spell(MARCH_FIRST * 1000**k) for k in range(4) for spell in (int, float, str, "{}.0".format)]
)
def test_every_unit_of_epoch_time_gives_one_time(epoch):
    assert validate_record(INTERACTION, CLICK | {"timestamp": epoch})["timestamp"] == MARCH_FIRST


def test_an_integer_id_means_its_digits_and_text_stays_as_it_is():
    assert [validate_record(ITEM, {"id": id})["id"] for id in (7, "007", " A/B 1:é")] == [
        "7",
        "007",
        " A/B 1:é",
    ]


@pytest.mark.parametrize(
    ("adapter", "record", "field"),
    [
        (ITEM, {"id": True}, "id"),
        (ITEM, {"id": 1.5}, "id"),
        (ITEM, {"id": ""}, "id"),
        (ITEM, {"id": "x" * (limits.ID_LENGTH + 1)}, "id"),
        (ITEM, {"id": "a", "text": "a\0b"}, "text"),
        (ITEM, {"id": "a", "colour": "red"}, "colour"),
        (ITEM, {"id": "a", "available": "no"}, "available"),
        (ITEM, {"id": "a", "vector": [0, math.nan]}, "vector[1]"),
        (ITEM, {"id": "a", "features": {"a:b": 1}}, "features.a:b"),
        (ITEM, {"id": "a", "features": {"price": 1e30}}, "features.price"),
        (ITEM, {"id": "a", "features": {"tags": ["\ud800"]}}, "features.tags"),
        (ITEM, {"id": "a", "features": {"style": {"boho": "very"}}}, "features.style"),
        (ITEM, {"id": "a", "features": {"tags": ["t"] * 5_000}}, "features"),
        (ITEM, {"id": "a", "attributes": {"deep": [[[[[[[[[1]]]]]]]]]}}, "attributes.deep"),
        (ITEM, {"id": "a", "attributes": {"sizes": {"\0": 1}}}, "attributes.sizes"),
        (ITEM, {"id": "a", "attributes": {"sizes": [0] * 4_097}}, "attributes.sizes"),
        (ITEM, {"id": "a", "attributes": dict.fromkeys("abcde", [0] * 4_000)}, "attributes"),
        (ITEM, {"id": "a", "attributes": {"hollow": [[], {}] * 2_049}}, "attributes.hollow"),
        (ITEM, {"id": "a", "attributes": dict.fromkeys("abc", ["x" * 90_000] * 4)}, "attributes"),
        (ITEM, {"id": "a", "features": {"tags": ["x" * 4_000] * 251}}, "features"),
        (ITEM, {"id": "a", "features": {"style": {f"{k:4000}": 1 for k in range(251)}}}, "features"),
        (ITEM, {"id": "a", "group": ""}, "group"),
        (INTERACTION, CLICK | {"quantity": "2"}, "quantity"),
        (INTERACTION, CLICK | {"price": math.inf}, "price"),
        (INTERACTION, CLICK | {"weight": 1e30}, "weight"),
        (INTERACTION, CLICK | {"weight": True}, "weight"),
        (INTERACTION, CLICK | {"timestamp": "01/02/2024"}, "timestamp"),
        (INTERACTION, CLICK | {"timestamp": 1e21}, "timestamp"),
    ],
)
def test_bad_input_is_refused_by_field(adapter, record, field):
    with pytest.raises(InvalidInput) as refusal:
        validate_record(adapter, record)

    assert refusal.value.field == field


def test_a_name_is_a_feature_or_an_attribute():
    with pytest.raises(InvalidInput, match="'brand' is in both"):
        validate_record(ITEM, {"id": "a", "features": {"brand": "x"}, "attributes": {"brand": "y"}})


def test_a_patch_merges_objects_removes_nulls_and_keeps_the_id():
    item = {"id": "a", "features": {"brand": "x", "tags": ["old"]}, "text": "gone"}
    patch = {"features": {"tags": ["new"]}, "text": None}

    assert records.apply_patch(ITEM, item, patch) == {"id": "a", "features": {"brand": "x", "tags": ["new"]}}
    with pytest.raises(InvalidInput, match="cannot be changed"):
        records.apply_patch(ITEM, item, {"id": "b"})


def test_a_weight_beats_a_rating_which_beats_a_type():
    weights = Weights({"Try-On": 2.5}, rating_threshold=4)

    assert weights.of("dislike", 7, 1) == 7
    assert [weights.of("purchase", None, rating) for rating in (3.5, 4)] == [-1, 1]
    assert [weights.of(kind, None, None) for kind in (None, "try on", "IMPRESSION")] == [1, 2.5, 0]
    with pytest.raises(InvalidInput, match="'poke' has no weight"):
        weights.of("poke", None, None)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "foldin.toml").write_text("port = 1\nworkers = 1\ndim = 16\n[type_weights]\npoke = 2")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FOLDIN_PORT", "2")
    monkeypatch.setenv("FOLDIN_WORKERS", "2")

    settings = load_settings(port=3, workers=None)

    assert (settings.port, settings.workers, settings.model.dim) == (3, 2, 16)
    assert settings.weights.of("poke", None, None) == 2


@pytest.mark.parametrize(("text", "cause"), [("dmi = 8", "dmi: is not a known"), ("dim =", "not valid TOML")])
def test_a_mistake_in_the_settings_file_is_named(text, cause, tmp_path, monkeypatch):
    (tmp_path / "foldin.toml").write_text(text)
    monkeypatch.chdir(tmp_path)

    with pytest.raises(InvalidInput, match=cause):
        load_settings()


def test_a_machine_with_hundreds_of_cores_starts(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(384), raising=False)
    monkeypatch.setattr("foldin.settings.cpu_quotas", list)

    assert load_settings().threads == 256


def test_a_data_folder_under_a_tilde_keeps_its_snapshots_at_home():
    assert load_settings(data_dir="~/shop").snapshot_dir.is_relative_to(Path.home() / "shop")
