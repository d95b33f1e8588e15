import json
import re
import socket
import subprocess
import sys
import warnings

import pytest

from foldin.cli import app, demo
from foldin.cli.errors import explain_errors
from foldin.store import transaction
from foldin.store.facts.items import write_items
from foldin.store.schedule import Failure
from foldin.store.training import read_training, take_lease, update_training
from tests.processes import free_port
from tests.store.writing import sql


@pytest.mark.parametrize("command", [c.name or c.callback.__name__ for c in app.registered_commands])
def test_the_help_of_every_command_has_an_example(foldin, command):
    code, printed = foldin(command, "--help")
    assert code == 0
    assert f"  foldin {command}" in printed


def test_help_imports_nothing_heavy():
    script = "import sys, foldin.cli; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"httpx", "numba", "numpy", "polars", "psycopg", "pydantic", "sqlalchemy"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "--database-url", "mysql://me:secret@db/shop"], "should read postgresql://"),
        (["status", "--database-url", "postgresql://me:secret@/shop?host=/nowhere"], "not available"),
        (["up", "--port", 70_000], "setting port"),
        (["up", "--workers", 0], "setting workers"),
        (["migrate", "--data-dir", "/dev/null/shop"], "--data-dir"),
    ],
)
def test_a_mistake_gets_a_message_without_the_password(foldin, arguments, message):
    code, printed = foldin(*arguments)
    assert code != 0
    assert printed.startswith("foldin: ")
    assert message in printed
    assert "secret" not in printed


@pytest.mark.parametrize("command", ["up", "demo", "serve"])
def test_a_busy_port_is_reported_before_anything_starts(foldin, tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        code, printed = foldin(command, "--port", port)
    assert code == 2
    assert f"port {port} is already in use" in printed
    assert not list(tmp_path.iterdir())


def test_status_reports_work_that_no_trainer_is_doing(foldin, engine, database_url):
    with transaction(engine) as conn:
        write_items(conn, [{"id": "a"}])
    code, printed = foldin("status", "--json", "--database-url", database_url)
    assert code == 0
    assert json.loads(printed).items() >= {"state": "stalled", "item_records": 1, "generation": None}.items()


def test_status_as_a_health_check_needs_a_live_trainer(foldin, engine, database_url):
    assert foldin("status", "--check", "--database-url", database_url)[0] == 1
    with transaction(engine) as conn:
        take_lease(conn)
    assert foldin("status", "--check", "--database-url", database_url)[0] == 0


def test_status_as_a_health_check_fails_while_a_live_trainers_work_does(foldin, engine, database_url):
    with transaction(engine) as conn:
        update_training(conn, take_lease(conn), 0, failures={"housekeeping": Failure("no room", 4, 0, 60)})

    code, printed = foldin("status", "--check", "--json", "--database-url", database_url)

    assert code == 1
    assert json.loads(printed)["error"] == "housekeeping failed 4 times: no room"
    assert json.loads(printed)["failures"][0]["retry_at"] == "1970-01-01T00:01:00Z"


def test_a_new_database_is_announced_once_and_a_write_says_where_it_went(foldin, tmp_path):
    first, second = (foldin("retrain", "--data-dir", "shpo")[1] for _ in range(2))

    assert f"Made a new database in {tmp_path / 'shpo'}." in first
    assert "Made" not in second
    assert str(tmp_path / "shpo") in second


def test_the_version_is_printed(foldin):
    code, printed = foldin("--version")
    assert code == 0
    assert re.fullmatch(r"foldin \d+\.\d+\S*\n", printed)


def test_a_folder_that_cannot_hold_the_model_is_named_in_one_line(foldin, database_url):
    code, printed = foldin(
        "serve", "--port", free_port(), "--database-url", database_url, "--data-dir", "/proc/x"
    )

    assert (code, printed.count("\n")) == (2, 1)
    assert "cannot keep the model in /proc/x/snapshots" in printed


def test_a_cpu_that_polars_cannot_use_is_named_in_one_line(monkeypatch, capsys):
    from polars import _cpu_check

    monkeypatch.setattr(_cpu_check, "_read_cpu_flags", lambda: {"avx2": False})
    with pytest.raises(SystemExit, match="2"), warnings.catch_warnings(), explain_errors():
        _cpu_check.check_cpu_flags("+avx2")

    (line,) = capsys.readouterr().err.splitlines()
    assert "polars[rtcompat]" in line


def test_retrain_leaves_a_request_and_says_that_nobody_is_there_to_take_it(foldin, engine, database_url):
    assert "No trainer is running" in foldin("retrain", "--database-url", database_url)[1]
    with transaction(engine) as conn:
        assert read_training(conn).asked


def test_rollback_is_refused_without_an_earlier_model(foldin, database_url):
    code, printed = foldin("rollback", "--database-url", database_url)
    assert code == 2
    assert "no earlier generation" in printed


def test_the_demo_leaves_a_database_with_other_data_alone(foldin, engine, database_url):
    with transaction(engine) as conn:
        write_items(conn, [{"id": "mine"}])
    code, printed = foldin("demo", "--port", free_port(), "--database-url", database_url)
    assert code == 2
    assert "already holds data" in printed


def test_the_demos_placements_are_valid(engine):
    with transaction(engine) as conn:
        demo.save_placements(conn)

    assert {name for (name,) in sql(engine, "SELECT name FROM foldin.placements")} == demo.PLACEMENTS.keys()


def test_an_export_from_a_mistyped_folder_leaves_the_last_backup_alone(foldin, tmp_path):
    (backup := tmp_path / "backup.csv").write_text("precious")

    code, printed = foldin("export", "interactions", backup, "--data-dir", tmp_path / "shpo")

    assert (code, backup.read_text()) == (2, "precious")
    assert "holds no database" in printed


def test_a_url_in_a_variable_does_not_silently_replace_the_folder_in_a_flag(
    foldin, tmp_path, monkeypatch, database_url
):
    monkeypatch.setenv("FOLDIN_DATABASE_URL", database_url)
    assert "not one in --data-dir" in foldin("migrate", "--data-dir", tmp_path)[1]

    (tmp_path / "postgres" / "cluster").mkdir(parents=True)
    code, printed = foldin("migrate", "--data-dir", tmp_path)

    assert code == 2
    assert "names another" in printed


def test_an_export_from_a_database_that_is_not_foldins_is_refused(foldin, engine, database_url, tmp_path):
    sql(engine, "DROP SCHEMA foldin CASCADE")

    code, printed = foldin("export", "items", tmp_path / "backup.csv", "--database-url", database_url)

    assert (code, (tmp_path / "backup.csv").exists()) == (2, False)
    assert "holds nothing of foldin's" in printed
