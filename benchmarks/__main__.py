"""Run foldin beside its peers in every speed benchmark, one after another, on an otherwise idle machine."""

import subprocess
import sys

from benchmarks import report

# Each runs in a process of its own, so that none inherits another's memory or threads.
NEED_DATA = ("training", "fit_time", "library")
SELF_CONTAINED = ("index", "serving", "importing", "exports", "scale")


def main() -> None:
    given = report.options(__doc__).parse_args()
    for name in NEED_DATA + SELF_CONTAINED:
        data = ["--data", str(given.data)] if name in NEED_DATA else []
        subprocess.run(
            [sys.executable, "-m", f"benchmarks.{name}", *data, "--out", str(given.out)], check=True
        )


if __name__ == "__main__":
    main()
