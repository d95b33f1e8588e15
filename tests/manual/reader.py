"""Runs a page's examples as they are written, against a real service and trainer."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from foldin.settings import Settings
from tests.manual.pages import ROOT, json_values, shape
from tests.waiting import wait_for

# Blocks that install or start foldin. The fixtures stand in for them, and tests/cli runs the real ones.
STARTS = re.compile(r"foldin (up|demo)\b")
PRELUDE = """set -eo pipefail
uv() { shift; "$@"; }
curl() { command curl --silent --show-error --noproxy '*' $FAIL "$@"; }
"""


class Reader:
    """Types examples in `folder`, which starts as the top of a clone that holds only docs/examples."""

    def __init__(self, served, folder):
        self.served, self.folder = served, folder / "clone"
        shutil.copytree(ROOT / "docs/examples", self.folder / "docs/examples")
        settings = served.service.settings
        self.environment = {name: value for name, value in os.environ.items() if "FOLDIN_" not in name} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FOLDIN_DATABASE_URL": settings.database_url,
            "FOLDIN_DATA_DIR": str(settings.data_dir),
            "FOLDIN_THREADS": "1",
        }

    def follow(self, examples, errors_expected=False, compared=shape):
        """A JSON block is the output of the block before it. `compared` picks what must be equal in both."""
        printed = ""
        for language, text in examples:
            text = text.replace("localhost:8000", self.served.url.removeprefix("http://"))
            wait_for(lambda: self.served.model()["state"] == "idle", 240)
            if language == "sh" and not STARTS.search(text):
                printed = self._shell(text, "" if errors_expected else "--fail-with-body")
            elif language == "json":
                assert compared(json_values(printed)) == compared(json_values(text)), printed
            elif language == "python":
                exec(text, {})
            elif language == "toml":
                Settings(**tomllib.loads(text))

    def _shell(self, text, fail):
        options = {"cwd": self.folder, "env": self.environment | {"FAIL": fail}, "text": True}
        done = subprocess.run(["bash", "-c", PRELUDE + text], capture_output=True, **options)
        print(text, done.stdout, done.stderr, sep="\n")
        assert done.returncode == 0
        # A misspelt field or id is no error, but makes a useless example.
        assert not re.search(r'"items":\[\]|"warnings":\["|"skipped"', done.stdout)
        assert '"source":"popular"' not in done.stdout or "/popular" in text
        if moved := re.match(r"cd (\S+)", text):
            self.folder /= moved[1]
        return done.stdout
