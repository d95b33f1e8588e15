"""What every benchmark shares: its options, a timer, Markdown tables, JSON results and plots."""

import argparse
import json
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Row = Mapping[str, Any]


def options(description: str | None, *, data: bool = True) -> argparse.ArgumentParser:
    """A parser with `--out`, and `--data` for benchmarks that read the public data sets."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("--data", type=Path, required=True, help="folder that holds the data sets")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="folder for results")
    return parser


def timed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        size = abs(value)
        return f"{value:,.{3 if size < 1 else 2 if size < 10 else 1 if size < 1000 else 0}f}"
    return f"{value:,}" if type(value) is int else str(value).replace("|", "\\|")


def table(rows: Sequence[Row]) -> str:
    """Rows as Markdown. Their keys are the columns, in the order first seen."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(name)) for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(out: Path, name: str, tables: Mapping[str, Sequence[Row]]) -> None:
    """Print titled tables, and keep them as `name`.md and `name`.json."""
    text = "\n\n".join(f"### {title}\n\n{table(rows)}" for title, rows in tables.items())
    print(text, flush=True)
    machine = {"system": platform.platform(), "cores": os.cpu_count(), "python": platform.python_version()}
    result = json.dumps(
        {"machine": machine, "tables": tables}, indent=1, default=lambda number: number.item()
    )
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.md").write_text(text + "\n")
    (out / f"{name}.json").write_text(result + "\n")


@contextmanager
def plot(out: Path, name: str, panels: int = 1) -> Iterator[list[Any]]:
    """Yield a row of Matplotlib axes, then save them as a small `name`.png."""
    from matplotlib.figure import Figure
    from PIL import Image

    figure = Figure(figsize=(max(6.4, 3.4 * panels), 3.8), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    yield axes
    out.mkdir(parents=True, exist_ok=True)
    path = out / f"{name}.png"
    figure.savefig(path, dpi=100)
    # A palette makes the file about a third of the size.
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
