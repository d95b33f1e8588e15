"""foldin as it is installed outside the checkout. These need uv and a package index."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.processes import Api, free_port

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

ROOT = Path(__file__).parents[2]


def assert_it_does_its_job(machine, environment, *arguments, **variables):
    (site_packages,) = environment.glob("lib/python*/site-packages")
    assert (site_packages / "foldin" / "service").is_dir()
    assert not {"service", "trainer", "migrations", "tests"} & {path.name for path in site_packages.iterdir()}

    api = Api(free_port())
    api.headers["Authorization"] = "Bearer a-key-for-this-test-and-no-other"
    up = machine.run(
        environment / "bin" / "foldin",
        *arguments,
        FOLDIN_PORT=api.port,
        FOLDIN_API_KEY="a-key-for-this-test-and-no-other",
        **{"NUMBA_CACHE_DIR": machine.folder / "kernels", **variables},
    )
    api.open_shop()
    assert api.recommend(user_id="ua0")[0].startswith("a")
    page = api.get("/").raise_for_status().text
    assets = re.findall(r'(?:src|href)="([^":#]+\.(?:js|css))"', page)
    assert assets
    assert all(api.get(asset).is_success for asset in assets)
    up.terminate()
    assert up.wait() == 0


@pytest.fixture
def clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_foldin_serves_with_its_console_and_migrations(machine, clone, python, source):
    environment, requirement = machine.folder / "environment", f"foldin @ git+{clone.as_uri()}"
    if source == "wheel":
        subprocess.run(["uv", "build", "--quiet"], cwd=clone, check=True)  # by way of the sdist
        (requirement,) = clone.glob("dist/*.whl")
    subprocess.run(["uv", "venv", "--quiet", "--no-project", "--python", python, environment], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", environment, requirement], check=True)
    shutil.rmtree(clone)

    assert_it_does_its_job(machine, environment, "up")


def test_uv_installs_the_test_tools_only_when_the_tests_are_run(clone):
    def run(*command):
        variables = {"UV_PROJECT_ENVIRONMENT": str(clone / ".venv"), "UV_COMPILE_BYTECODE": "0"}
        options = {"cwd": clone, "env": os.environ | variables, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(["uv", "run", "--locked", *command], check=True, **options).stdout

    run("python", "-c", "from foldin.cli import demo_data; demo_data.data_folder()")
    installed = {path.name for path in clone.glob(".venv/lib/python*/site-packages/*")}

    assert "numba" in installed
    assert not installed & {"pytest", "ruff", "mypy", "playwright", "dask", "pandas", "pyarrow"}
    assert " passed" in run("pytest", "-n0", "tests/manual/test_reference.py")


def test_the_steps_of_the_dockerfile_build_a_working_service(machine, clone, database_url):
    """Replays them under a folder, but for those that change the base system: apt-get and useradd."""
    root = machine.folder / "image"
    context = [line[1:] for line in (clone / ".dockerignore").read_text().splitlines() if line[:1] == "!"]
    dockerfile = re.sub(r"(?<=[ =])/(opt|usr|var)/", rf"{root}/\1/", (clone / "Dockerfile").read_text())
    for step, _, rest in (line.partition(" ") for line in dockerfile.splitlines()):
        if step == "FROM":
            variables = {"UV_PYTHON": re.search(r"python:([\d.]+)", rest)[1]}
        elif step == "ENV":
            variables |= dict(os.path.expandvars(pair).split("=", 1) for pair in rest.split())
        elif step == "WORKDIR":
            folder = Path(rest)
            folder.mkdir(parents=True)
        elif step == "COPY" and not rest.startswith("--from"):
            names = context if rest == ". ./" else rest.split()[:-1]
            subprocess.run(["cp", "-a", *names, folder], cwd=clone, check=True)
        elif step == "RUN" and rest.startswith("uv "):
            subprocess.run(rest, shell=True, cwd=folder, env=os.environ | variables, check=True)
        elif step == "CMD":
            command = json.loads(rest)
    shutil.rmtree(root / "usr")  # the second stage has no sources

    variables |= {"FOLDIN_DATABASE_URL": database_url, "FOLDIN_INDEX": "annoy", "FOLDIN_INDEX_FROM": "10"}
    assert_it_does_its_job(machine, root / "opt" / "foldin", *command, **variables)
    assert list(Path(variables["NUMBA_CACHE_DIR"]).rglob("*.nbi"))
