import os
import shutil
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import pytest

from foldin.errors import FoldinError
from foldin.postgres import binaries, embedded
from foldin.postgres.cluster import Cluster
from tests.waiting import alive, wait_for

USE_UNTIL_KILLED = """
import pathlib, sys
from foldin.postgres import embedded
with embedded(pathlib.Path(sys.argv[1])) as url:
    print(url, flush=True)
    sys.stdin.read()
"""
NOBODY = 65534
only_as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs to act as another user")


def ask(url, statement):
    with psycopg.connect(url) as conn:
        answer = conn.execute(statement)
        return answer.fetchone()[0] if answer.description else None


def ask_if_up(url, statement):
    with suppress(psycopg.OperationalError):
        return ask(url, statement)


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Private, too long for a socket's path, and with characters that mean something in a URL."""
    folder = tmp_path_factory.mktemp("embedded") / "a b,c:é&" / ("x" * 120)
    folder.mkdir(mode=0o700, parents=True)
    with embedded(folder) as url:
        ask(url, "CREATE TABLE kept AS SELECT 7 AS number")
    return folder


def test_the_database_is_durable_utf8_and_sorts_by_bytes(data_dir):
    with embedded(data_dir) as url:
        assert ask(url, "SELECT number FROM kept") == 7
        assert ask(url, "SHOW server_encoding") == "UTF8"
        assert ask(url, "SELECT 'Z' < 'a'")
        assert ask(url, "SHOW fsync") == ask(url, "SHOW synchronous_commit") == "on"


def test_only_the_owner_can_reach_it(data_dir):
    with embedded(data_dir):
        cluster = Cluster(data_dir)
        assert cluster.postmaster().net_connections("inet") == []
        for folder in (data_dir, cluster.folder, cluster.files):
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_the_last_user_to_leave_stops_it(data_dir):
    with ExitStack() as later:
        with embedded(data_dir) as first_url:
            url = later.enter_context(embedded(data_dir))
            postmaster = Cluster(data_dir).postmaster()
        assert url == first_url
        assert alive(postmaster)
    assert not alive(postmaster)


def test_commands_that_start_together_share_one_server(tmp_path):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        urls = list(pool.map(stack.enter_context, [embedded(tmp_path) for _ in range(3)]))
        assert len({ask(url, "SELECT pg_postmaster_start_time()") for url in urls}) == 1


def test_a_killed_server_comes_back_with_its_commits(data_dir):
    with embedded(data_dir) as url:
        ask(url, "CREATE TABLE just_committed AS SELECT 8 AS number")
        killed = Cluster(data_dir).postmaster()
        killed.kill()
        wait_for(lambda: not alive(killed))
        assert wait_for(lambda: ask_if_up(url, "SELECT number FROM just_committed")) == 8


def test_it_stops_when_its_last_user_is_killed(data_dir):
    command = [sys.executable, "-c", USE_UNTIL_KILLED, data_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        postmaster = Cluster(data_dir).postmaster()
        user.kill()
    wait_for(lambda: not alive(postmaster))


def test_a_pid_file_that_names_another_program_is_no_obstacle(data_dir):
    (Cluster(data_dir).files / "postmaster.pid").write_text(f"{os.getpid()}\n" + "\n" * 6 + "ready\n")
    with embedded(data_dir) as url:
        assert ask(url, "SELECT number FROM kept") == 7


def test_a_copy_of_a_stopped_folder_works(data_dir, tmp_path):
    with embedded(shutil.copytree(data_dir, tmp_path / "copy")) as url:
        assert ask(url, "SELECT number FROM kept") == 7


def test_a_server_that_cannot_start_says_why(data_dir, tmp_path):
    copy = shutil.copytree(data_dir, tmp_path / "copy")
    (Cluster(copy).files / "postgresql.auto.conf").write_text("shared_bufers = 1GB\n")
    with pytest.raises(FoldinError, match="shared_bufers"), embedded(copy):
        pass


def test_a_file_is_refused_as_the_data_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FoldinError, match="--data-dir"), embedded(tmp_path / "file"):
        pass


@only_as_root
def test_it_runs_for_an_ordinary_user():
    # The interpreter may lie under /root, so everything is imported before the user changes.
    script = """
import os, pathlib, sys, psycopg
from foldin.postgres.cluster import Cluster
os.setgid(65534), os.setuid(65534)
cluster = Cluster(pathlib.Path(sys.argv[1]))
cluster.prepare(), cluster.start()
print(cluster.postmaster().uids().real, psycopg.connect(cluster.url()).info.dbname)
cluster.stop()
"""
    path = f"{binaries.find_binaries(None, NOBODY)}:/usr/bin:/bin"
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        printed = subprocess.check_output(
            [sys.executable, "-c", script, folder], env={"PATH": path}, text=True
        )
    assert printed.split() == [str(NOBODY), "foldin"]


@pytest.mark.long
def test_postgres_is_downloaded_when_none_is_installed(monkeypatch, tmp_path):
    monkeypatch.setattr(binaries, "_installed", lambda program: [])
    with tempfile.TemporaryDirectory() as cache:
        os.chmod(cache, 0o755)
        monkeypatch.setattr(binaries, "download_folder", lambda: Path(cache, "foldin"))
        with embedded(tmp_path) as url:
            assert ask(url, "SHOW server_version").startswith(f"{binaries.DOWNLOADED_MAJOR}.")
            assert Cluster(tmp_path).postmaster().cmdline()[0].startswith(cache)
        monkeypatch.setattr(binaries, "DOWNLOADED_MAJOR", 99)
        with embedded(tmp_path) as url:
            assert ask(url, "SELECT 1"), "an existing folder is run by the version that made it"
