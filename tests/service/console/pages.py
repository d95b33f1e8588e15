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


def run_in_shell(line, folder, typed="", **environment):
    """What a real shell prints. It has none of foldin's settings, and no virtualenv on its PATH."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FOLDIN_")}
    variables = kept | {"PATH": os.defpath, "no_proxy": "127.0.0.1"} | environment
    done = subprocess.run(
        ["sh", "-c", line], env=variables, cwd=folder, input=typed, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_curl(page, title, folder, **environment):
    """The answer to the last line that a panel shows."""
    return json.loads(
        run_in_shell(panel(page, title).locator("pre").last.text_content(), folder, **environment)
    )
