"""A trained shop, and real Chromium looking at it."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from foldin.settings import Settings
from tests.processes import machine
from tests.serving import serve, served, serving
from tests.shop import shop_interactions, shop_items

__all__ = ["machine", "serve", "served"]

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
GOODS = {"a": ("Linen dress", ["linen", "summer"]), "b": ("Wool coat", ["wool", "winter"])}


def dressed(item):
    name, tags = GOODS[item["id"][0]]
    number = int(item["id"][1:])
    features = item["features"] | {"tags": tags}
    return item | {"features": features, "attributes": {"title": f"{name} {number}", "stock": number}}


def stock(served):
    events = [
        event | {"timestamp": f"2026-03-{1 + at % 20:02}"} for at, event in enumerate(shop_interactions())
    ]
    served.store("/items", [dressed(item) for item in shop_items()])
    served.store("/interactions", events)
    served.train()
    return served


@pytest.fixture(scope="package")
def shop(new_database, tmp_path_factory):
    """Tests leave its items and interactions as they are."""
    settings = Settings(database_url=new_database(), data_dir=tmp_path_factory.mktemp("shop"), threads=1)
    with serving(settings) as served:
        yield stock(served)


@pytest.fixture
def own_shop(served):
    """The same shop, for a test that changes it."""
    return stock(served)


@pytest.fixture(scope="package")
def browser():
    # It must not outlive this package, because Playwright holds the event loop that other tests need.
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """A script's error, or anything that the page's policy had to block, fails the test."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []
