"""The examples of the README, the guide and the reference."""

import json
import re

import polars as pl
import pytest

from foldin.cli import demo_data
from foldin.progress import quiet
from tests.manual.pages import blocks, chapters, text_of
from tests.released.test_upgrade import VERSIONS, recorded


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
    for page in chapters("reference"):
        reader.follow(blocks(page), errors_expected=page.endswith("errors.md"))

    filters = re.findall(r"^\| `(\{.*?\})`", text_of("docs/reference/filters.md"), re.MULTILINE)
    assert filters
    for filter in filters:
        assert served.get("/recommend", params={"filter": filter}).is_success, filter


@pytest.mark.long
@pytest.mark.parametrize("page", ["readme", "guide"])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_examples_of_a_released_manual_still_run(reader, version, page):
    if version == "0.1.0":  # Its pages named this folder in prose, with no `cd`.
        reader.folder /= "docs/examples"
    reader.follow(json.loads(recorded(version, "examples.json"))[page])

    assert reader.served.model()["interactions"] > 250
