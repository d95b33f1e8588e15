"""The manual's examples, run as they are written against a real service and trainer."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import polars as pl
import pytest

from foldin.cli import demo_data
from foldin.progress import quiet
from foldin.settings import Settings
from foldin.trainer.daemon.loop import run_trainer
from tests.manual.pages import ROOT, blocks, chapters, json_values, shape, text_of
from tests.released.test_upgrade import VERSIONS, recorded
from tests.waiting import wait_for

# Blocks that install or start foldin. The fixtures stand in for them, and tests/cli runs the real ones.
STARTS = re.compile(r"foldin (up|demo)\b")
PRELUDE = """set -eo pipefail
uv() { shift; "$@"; }
curl() { command curl --silent --show-error --noproxy '*' $FAIL "$@"; }
"""


class Reader:
    """Types a page's examples, in a copy of docs/examples."""

    def __init__(self, served, folder):
        self.served, self.folder = served, shutil.copytree(ROOT / "docs/examples", folder / "examples")
        settings = served.service.settings
        self.environment = {name: value for name, value in os.environ.items() if "FOLDIN_" not in name} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FOLDIN_DATABASE_URL": settings.database_url,
            "FOLDIN_DATA_DIR": str(settings.data_dir),
            "FOLDIN_THREADS": "1",
        }

    def follow(self, examples, errors_expected=False):
        """A JSON block is the output of the block before it."""
        printed = ""
        for language, text in examples:
            text = text.replace("localhost:8000", self.served.url.removeprefix("http://"))
            wait_for(lambda: self.served.model()["state"] == "idle", 240)
            if language == "sh" and not STARTS.search(text):
                printed = self._shell(text, "" if errors_expected else "--fail-with-body")
            elif language == "json":
                assert shape(json_values(printed)) == shape(json_values(text)), printed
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
        assert not re.search(r'"items":\[\]|"warnings":\["|"skipped"|"source":"popular"', done.stdout)
        return done.stdout


@pytest.fixture
def reader(served, engine, settings, tmp_path):
    stop = threading.Event()
    trainer = threading.Thread(target=run_trainer, args=(engine, settings), kwargs={"stop": stop})
    trainer.start()
    yield Reader(served, tmp_path)
    stop.set()
    trainer.join()


def readme_parts():
    examples = blocks("README.md")
    own_data = examples.index(("sh", "uv run foldin up\n"))
    return examples[:own_data], examples[own_data:]


def test_the_readmes_curls_answer_as_shown_on_a_slice_of_the_demo(reader, engine, settings, tmp_path):
    source = demo_data.data_folder()
    household = int(re.search(r"user_id=(\d+)", text_of("README.md"))[1])
    purchases = pl.scan_parquet(source / "transactions.parquet")
    nearby = pl.col("household_id").cast(int).is_between(household - 10, household + 10)
    buns = pl.col("product_id").cast(int) == int(re.search(r"item_ids=(\d+)", text_of("README.md"))[1])
    some = purchases.filter(nearby).group_by("household_id").head(100)
    purchases = pl.concat([some, purchases.filter(buns).head(5)], how="diagonal").collect()
    products = pl.read_parquet(source / "products.parquet").join(purchases, "product_id", how="semi")
    purchases.write_parquet(tmp_path / "transactions.parquet")
    products.write_parquet(tmp_path / "products.parquet")
    pl.read_parquet(source / "demographics.parquet").head(5).write_parquet(tmp_path / "demographics.parquet")
    demo_data.load(engine, settings, tmp_path, quiet)

    reader.follow(readme_parts()[0])

    assert reader.served.get("/items/new-1").is_success


def test_the_readme_leads_from_csv_files_to_a_filtered_ranking(reader):
    reader.follow(readme_parts()[1])

    assert reader.served.model()["items"] == 36


def test_the_guide_can_be_followed_from_top_to_bottom(reader):
    reader.follow(blocks(*chapters("guide")))

    assert pl.read_csv(reader.folder / "weekly.csv").group_by("user_id").len()["len"].to_list() == [6] * 45
    assert reader.served.get("/users/visitor-81").status_code == 404


def test_the_references_examples_run(reader, served):
    reader.follow(blocks(*chapters("reference")), errors_expected=True)

    filters = re.findall(r"^\| `(\{.*?\})`", text_of("docs/reference/filters.md"), re.MULTILINE)
    assert filters
    for filter in filters:
        assert served.get("/recommend", params={"filter": filter}).is_success, filter


@pytest.mark.long
@pytest.mark.parametrize("page", ["readme", "guide"])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_examples_of_a_released_manual_still_run(reader, version, page):
    reader.follow(json.loads(recorded(version, "examples.json"))[page])

    assert reader.served.model()["interactions"] > 250
