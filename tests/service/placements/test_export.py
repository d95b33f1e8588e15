"""E-mails made from a placement, and the export of what was served."""

import polars as pl
import pytest
from typer.testing import CliRunner

from foldin.cli import app
from foldin.placements import export
from foldin.replica import load_snapshot
from foldin.store import transaction
from foldin.store.placements import served as served_table
from tests.store.writing import sql

EMAIL = "/placements/email"


@pytest.fixture
def shop(served):
    served.open_shop(train=False)
    served.store("/interactions", {"user_id": "anon:gets-no-email", "item_id": "a1"})
    definition = {
        "ranking": "recommend",
        "params": {"n": 6},
        "rotate": True,
        "variants": {"b": {"share": 0.5}},
    }
    served.put(EMAIL, json=definition).raise_for_status()
    return served


@pytest.fixture
def exported(settings, tmp_path):
    def run(kind, *flags):
        places = ["--database-url", settings.database_url, "--data-dir", str(settings.data_dir)]
        done = CliRunner().invoke(app, ["export", kind, str(tmp_path / "out.csv"), *flags, *places])
        assert done.exit_code == 0, (done.output, done.exception)
        return pl.read_csv(tmp_path / "out.csv")

    return run


def test_a_second_email_repeats_under_half_of_the_first_and_its_clicks_are_attributed(shop, exported, engine):
    first = exported("recommendations", "--placement", "email")
    mine = first.filter(user_id="ua0").row(0, named=True)
    shop.store("/interactions", {name: mine[name] for name in ("user_id", "item_id", "ranking_id")})
    variants = shop.get(f"{EMAIL}/report").json()["variants"]
    log = exported("served", "--placement", "email")
    rows = sql(engine, "SELECT served_at::date - 7 FROM foldin.served LIMIT 1")
    with transaction(engine) as conn:
        served_table.add_partition(conn, rows[0][0])
    sql(engine, "UPDATE foldin.served SET served_at = served_at - interval '7 days'")

    second = exported("recommendations", "--placement", "email")

    assert first.height == second.height == 40 * 6
    assert first.join(second, ["user_id", "item_id"]).group_by("user_id").len()["len"].max() < 3
    assert sum(its["users"] for its in variants.values()) == 40
    assert variants[mine["variant"]]["clicks"] == 1
    assert shop.store(f"{EMAIL}/preview", {"user_id": "ua0"})["variant"] == mine["variant"]
    shared = ["ranking_id", "rank", "user_id", "item_id", "variant"]
    assert log.select(shared).sort(shared).equals(first.select(shared).sort(shared))


def test_an_export_records_nothing_if_cut_short_and_nothing_of_a_user_erased_meanwhile(
    shop, engine, settings
):
    snapshot = load_snapshot(engine, settings.snapshot_dir)
    abandoned, finished = (export.recommendations(engine, snapshot, "email") for _ in range(2))
    for batches in (abandoned, finished):
        next(batches)
        assert len(next(batches)["user_id"]) == 40 * 6

    abandoned.close()
    shop.delete("/users/ua0")
    list(finished)

    users = [user for (user,) in sql(engine, "SELECT user_id FROM foldin.served")]
    assert len(users) == 39
    assert "ua0" not in users
