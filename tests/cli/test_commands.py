import json
import socket
import subprocess
import sys

import pytest

from foldin.cli import app, main
from foldin.store import transaction
from foldin.store.items import put_items
from foldin.store.training import read_training, take_lease
from tests.processes import free_port
from tests.store.writing import sql


@pytest.fixture
def foldin(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, and returns its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FOLDIN_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["foldin", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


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
        put_items(conn, [{"id": "a"}])
    code, printed = foldin("status", "--json", "--database-url", database_url)
    assert code == 0
    assert json.loads(printed).items() >= {"state": "stalled", "item_records": 1, "generation": None}.items()


def test_status_as_a_health_check_needs_a_live_trainer(foldin, engine, database_url):
    assert foldin("status", "--check", "--database-url", database_url)[0] == 1
    with transaction(engine) as conn:
        take_lease(conn)
    assert foldin("status", "--check", "--database-url", database_url)[0] == 0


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
        put_items(conn, [{"id": "mine"}])
    code, printed = foldin("demo", "--port", free_port(), "--database-url", database_url)
    assert code == 2
    assert "already holds data" in printed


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
