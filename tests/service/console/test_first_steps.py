"""The first page's commands, pasted into a shell that knows nothing of this server."""

import json

import pytest
from playwright.sync_api import expect
from psycopg.conninfo import make_conninfo

from foldin.cli.common import open_database
from tests.service.console.pages import panel, run_in_shell, visit
from tests.serving import serving


def shown(page, words):
    return panel(page, "Get started").locator("pre", has_text=words).text_content()


def test_the_commands_fill_this_servers_data_folder_and_each_step_stays_until_it_is_done(
    page, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder, elsewhere = tmp_path / "it's a $shop", tmp_path / "elsewhere"
    elsewhere.mkdir()
    with (
        open_database(data_dir=folder.name, threads=1) as (settings, _),
        serving(settings) as served,
    ):
        visit(page, served)
        done = panel(page, "Get started").locator("li.done")

        run_in_shell(shown(page, "import items"), elsewhere)
        expect(done).to_have_count(1)
        run_in_shell(shown(page, "import interactions"), elsewhere)
        expect(done).to_have_count(2)
        served.train()
        answer = json.loads(run_in_shell(shown(page, "/recommend"), elsewhere))

        assert (answer["source"], served.model()["interactions"]) == ("model", 264)
        assert all(item["fields"]["title"] for item in answer["items"])
        expect(panel(page, "Get started")).to_have_count(0)


@pytest.mark.long
def test_the_commands_reach_the_users_own_database_and_ask_for_its_password(
    page, serve, database_url, tmp_path
):
    served = serve(database_url=make_conninfo(database_url, password="open sesame"))
    visit(page, served)
    lines = [shown(page, "PGPASSWORD"), shown(page, "import items"), "printenv PGPASSWORD"]

    printed = run_in_shell("\n".join(lines), tmp_path, typed="open sesame\n")

    assert printed.endswith("open sesame\n")
    assert served.model()["items"] == 36
    assert "sesame" not in page.content()


def test_no_secret_of_the_database_is_told_to_the_page(serve, database_url):
    served = serve(database_url=make_conninfo(database_url, password="sesame", sslpassword="sesame"))

    answer = served.get("/console/commands")

    assert answer.json()["needs_password"]
    assert "--database-url" in answer.text
    assert "sesame" not in answer.text
