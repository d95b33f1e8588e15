"""No Docker engine is needed: compose's own commands run here as separate processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from foldin.service.state.database import LONG_SECONDS
from tests.manual.pages import blocks
from tests.processes import Api, free_port
from tests.waiting import wait_for

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
SERVICES = COMPOSE["services"]


def start(machine, name, database_url, port):
    """The service's command and variables, with only the database and the port replaced."""
    fixed = [line for line in SERVICES[name]["environment"] if line.startswith("FOLDIN_")]
    defaults = dict(line.split("=", 1) for line in fixed)
    environment = defaults | {"FOLDIN_DATABASE_URL": database_url, "FOLDIN_PORT": port}
    return machine.foldin(*SERVICES[name]["command"], **environment)


def healthy(machine, name, database_url, port):
    _, program, *arguments = SERVICES[name]["healthcheck"]["test"]
    arguments = [argument.replace(":8000", f":{port}") for argument in arguments]
    check = machine.run(Path(sys.executable).with_name(program), *arguments, FOLDIN_DATABASE_URL=database_url)
    return check.wait() == 0


def test_only_the_proxy_is_published_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert list(published) == ["proxy"]
    assert all(port.startswith("127.0.0.1:") for port in published["proxy"])


def test_the_commands_of_compose_bring_up_a_service_that_needs_the_printed_key(machine, new_database):
    where = new_database("template0"), free_port()
    assert start(machine, "migrate", *where).wait() == 0
    assert not healthy(machine, "api", *where)
    start(machine, "trainer", *where)
    server, api = start(machine, "api", *where), Api(where[1])
    wait_for(api.ready, 240)
    assert api.get("/model").status_code == 401

    api.headers["Authorization"] = f"Bearer {printed_key(server)}"
    api.open_shop()
    assert api.recommend(user_id="ua0")[0].startswith("a")
    assert healthy(machine, "api", *where)
    assert healthy(machine, "trainer", *where)


def test_the_proxy_waits_longer_than_the_api_takes_to_give_up():
    site = COMPOSE["configs"]["proxy"]["content"]
    timeouts = re.findall(r"proxy_(?:read|send)_timeout (\d+)s", site)

    assert [int(seconds) > LONG_SECONDS for seconds in timeouts] == [True, True]


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_a_key_comes_from_the_shell_or_else_from_foldin_env(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    (tmp_path / "foldin.env").write_text("FOLDIN_API_KEY=from-the-file\nFOLDIN_READ_KEY=from-the-file\n")
    shell = {"PATH": os.environ["PATH"], "FOLDIN_READ_KEY": "from-the-shell"}

    printed = subprocess.check_output(
        ["docker-compose", "config", "--format", "json"], cwd=tmp_path, env=shell
    )

    variables = json.loads(printed)["services"]["api"]["environment"]
    assert (variables["FOLDIN_API_KEY"], variables["FOLDIN_READ_KEY"]) == ("from-the-file", "from-the-shell")


def printed_key(server):
    return re.search(r"API key: (\S+)", server.output())[1]


@pytest.mark.long
def test_the_commands_of_the_kubernetes_manifests_pass_their_probes(machine, new_database):
    (manifests,) = [text for language, text in blocks("docs/operations/kubernetes.md") if language == "yaml"]
    *deployments, _ = yaml.safe_load_all(manifests)
    server, trainer = (deployment["spec"]["template"]["spec"]["containers"][0] for deployment in deployments)
    secret = {"FOLDIN_DATABASE_URL": new_database("template0"), "FOLDIN_API_KEY": "a-key-for-this-test"}
    variables = secret | {"FOLDIN_PORT": "tcp://10.96.4.2:80"}
    machine.foldin(*trainer["args"], **variables)
    _, api = machine.listen(*server["args"], **variables)
    wait_for(api.ready, 240)

    probes = [probe["httpGet"]["path"] for name, probe in server.items() if name.endswith("Probe")]
    assert [api.get(path).status_code for path in probes] == [200] * 3
    api.headers["Authorization"] = f"Bearer {secret['FOLDIN_API_KEY']}"
    assert api.open_shop()["generation"]


@pytest.mark.long
@pytest.mark.skipif(not (shutil.which("docker-compose") and shutil.which("nginx")), reason="needs both tools")
def test_the_proxy_of_compose_hides_the_loss_of_a_replica(machine, database_url):
    resolved = json.loads(subprocess.check_output(["docker-compose", "config", "--format", "json"], cwd=ROOT))
    ports, api = [free_port(), free_port()], Api(free_port())
    start(machine, "trainer", database_url, ports[0])
    replicas = [start(machine, "api", database_url, port) for port in ports]
    wait_for(lambda: all(Api(port).ready() for port in ports), 240)

    # Two ports stand in for the two addresses that Docker's DNS would give.
    site = resolved["configs"]["proxy"]["content"].replace("$$", "$")
    site = site.replace("listen 8080", f"listen 127.0.0.1:{api.port}")
    site = re.sub(r"resolver .*", "", site)
    site = re.sub(
        r"server api:8000 resolve(.*)", "".join(rf"server 127.0.0.1:{port}\1" for port in ports), site
    )
    buffers = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (machine.folder / "nginx.conf").write_text(
        f"user root; daemon off; master_process off; pid nginx.pid; events {{}} http {{ {buffers} {site} }}"
    )
    machine.run("nginx", "-p", machine.folder, "-c", "nginx.conf", "-e", "stderr")

    (printer,) = [replica for replica in replicas if "API key:" in replica.output()]
    api.headers["Authorization"] = f"Bearer {printed_key(printer)}"
    api.open_shop()
    printer.kill()
    printer.wait()
    for number in range(50):
        api.store("/interactions", {"user_id": f"late{number}", "item_id": "a1"})
        assert len(api.recommend(user_id="ua0")) == 10
