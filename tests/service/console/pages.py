"""Reading the console as a person would."""

import json
import os
import subprocess
from urllib.parse import urlencode

from playwright.sync_api import expect


def settle(page):
    expect(page.locator("main h1")).to_be_visible()
    expect(page.locator("[aria-busy]")).to_have_count(0)


def visit(page, served, view="", **parameters):
    page.goto("about:blank")
    page.goto(f"{served.url}/#/{view}?{urlencode(parameters, doseq=True)}")
    settle(page)


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def listed(page, title):
    """The ids of the items in a panel."""
    settle(page)
    return panel(page, title).locator("li[data-id]").evaluate_all("all => all.map(li => li.dataset.id)")


def run_curl(page, title, folder, **environment):
    """The answer to the last line that a panel shows, run by a real shell."""
    line = panel(page, title).locator("pre").last.text_content()
    variables = os.environ | {"no_proxy": "127.0.0.1"} | environment
    done = subprocess.run(["sh", "-c", line], env=variables, cwd=folder, capture_output=True, check=True)
    return json.loads(done.stdout)
