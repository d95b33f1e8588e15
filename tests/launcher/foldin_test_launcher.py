"""The `pytest` command of an environment that has no pytest yet.

`uv run` installs the same dependency groups for every command, and the demo should not wait for the
`dev` group. So this installs that group when the tests are first run.
"""

import os
import subprocess
import sys
from importlib.util import find_spec


def main() -> None:
    if find_spec("pytest") is None:
        uv = os.environ.get("UV", "uv")  # `uv run` gives its own path in this variable.
        if failure := subprocess.run([uv, "sync", "--inexact", "--group", "dev"]).returncode:
            sys.exit(failure)
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])
