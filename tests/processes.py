"""foldin's commands as real processes, and a client for the API that they serve."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from foldin.cli import main
from foldin.cli.running import BUILDS
from tests.shop import shop_interactions, shop_items
from tests.waiting import wait_for

FOLDIN = (sys.executable, "-m", "foldin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Command(subprocess.Popen):
    """Leads a session of its own and writes to `log`."""

    def __init__(self, arguments, log, environment):
        self.log = log
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("FOLDIN_")}
        with log.open("ab") as output:
            super().__init__(
                [str(argument) for argument in arguments],
                env=inherited | {name: str(value) for name, value in environment.items()},
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def signal_group(self, how):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, how)

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def child(self, command):
        """The process in which `up` runs `foldin serve` or `foldin train`, if there is one just now."""
        for process in psutil.Process(self.pid).children():
            with suppress(psutil.NoSuchProcess):
                if process.cmdline()[-1:] == [command]:
                    return process
        return None

    def build_process(self):
        """The trainer's child, if there is one just now."""
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                if process.cmdline()[-1:] == [BUILDS]:
                    return process
        return None


class Api(httpx.Client):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.port = port

    def ready(self):
        with suppress(httpx.TransportError):
            return self.get("/readyz").is_success

    def store(self, path, records):
        return self.post(path, json=records).raise_for_status().json()

    def try_to_store(self, path, records):
        """Whether the write was acknowledged. The only refusal that a fault excuses is a 503."""
        with suppress(httpx.TransportError):
            answer = self.post(path, json=records)
            assert answer.status_code in (200, 503), answer.text
            return answer.is_success
        return False

    def model(self):
        with suppress(httpx.TransportError):
            if (answer := self.get("/model")).is_success:
                return answer.json()
        return {}

    def settle(self, seconds=240):
        """Wait until everything stored has been learned."""
        return wait_for(lambda: (model := self.model()).get("state") == "idle" and model, seconds)

    def open_shop(self):
        wait_for(self.ready, 240)
        self.store("/items", shop_items())
        self.store("/interactions", shop_interactions())
        return self.settle()

    def recommend(self, **query):
        return [item["id"] for item in self.store("/recommend", query)["items"]]


class Machine:
    """Starts commands in one folder, and kills what is left of them at the end."""

    def __init__(self, folder):
        self.folder = folder
        self.data_dir = folder / "data"
        self.commands = []

    def run(self, *arguments, **environment):
        log = self.folder / f"{len(self.commands)}.log"
        defaults = {"FOLDIN_DATA_DIR": self.data_dir, "FOLDIN_THREADS": 1}
        self.commands.append(Command(arguments, log, defaults | environment))
        return self.commands[-1]

    def foldin(self, *arguments, **environment):
        return self.run(*FOLDIN, *arguments, **environment)

    def listen(self, *arguments, **environment):
        """Start a command that serves, and return it with a client. It is not ready yet."""
        api = Api(free_port())
        return self.foldin(*arguments, "--port", api.port, **environment), api

    def close(self):
        for command in self.commands:
            command.signal_group(signal.SIGKILL)
            command.wait()
            # Shown by pytest when the test has failed.
            print(f"--- {' '.join(command.args)}\n{command.output()[-3000:]}", file=sys.stderr)


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    machine.close()


@pytest.fixture
def foldin(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, and returns its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FOLDIN_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["foldin", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run
