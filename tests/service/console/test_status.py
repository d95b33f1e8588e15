"""The console never looks healthy when foldin is not."""

import threading
from contextlib import ExitStack, closing, contextmanager

from playwright.sync_api import expect

from foldin.store import transaction
from foldin.store.database import run
from tests.service.console.pages import panel, visit
from tests.service.relay import Relay

BUILD = """activity = '{"stage": "training", "done": 1, "total": 4}'"""
FAILURE = """'{"training": {"error": "out of memory", "attempts": 3, "since": 0, "retry_at": 0}}'"""


def set_trainer(engine, columns):
    with transaction(engine) as conn:
        run(conn, f"UPDATE foldin.training SET {columns}")


@contextmanager
def heartbeat(engine):
    """Holds the lease as a trainer does, and then lets it lapse with no clean-up, as a killed one does."""
    killed = threading.Event()

    def beat():
        while not killed.is_set():
            set_trainer(engine, "heartbeat = now()")
            killed.wait(0.3)
        set_trainer(engine, "heartbeat = now() - interval '1 minute'")

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        killed.set()
        thread.join()


def test_a_failing_or_dead_trainer_leaves_no_green_state_and_shows_in_every_view(page, served, engine):
    served.open_shop(train=False)
    with heartbeat(engine):
        set_trainer(engine, BUILD)
        visit(page, served)
        expect(page.locator(".progress .meter")).to_be_visible()

        set_trainer(engine, f"failures = {FAILURE}")
        expect(page.get_by_role("alert")).to_have_text("Training failed 3 times: out of memory.")
        expect(page.locator(".state")).to_have_text("Failed")

    expect(page.locator(".state")).to_have_text("No trainer")
    expect(page.locator(".progress")).to_have_count(0)
    page.get_by_role("link", name="Tags").click()
    expect(page).to_have_title("Tags · foldin")
    expect(page.locator("main")).to_contain_text("There is work to do and no trainer is running")


def test_figures_are_marked_as_stale_while_postgres_is_away_or_the_api_is_frozen(
    page, serve, database_url, engine, monkeypatch
):
    def expect_healthy():
        expect(page.locator(".state")).to_have_text("Up to date")
        expect(page.get_by_role("alert")).to_have_count(0)

    def expect_stale(cause):
        expect(page.get_by_role("alert").first).to_contain_text(cause)
        expect(page.get_by_role("alert").first).to_contain_text("may be out of date")
        expect(page.locator(".tile dd")).to_have_text(
            ["60last known", "40last known", "480last known", "Unknown"]
        )
        expect(panel(page, "Model")).to_contain_text("Trainerunknown")

    with ExitStack() as stack:
        relay = stack.enter_context(closing(Relay(database_url)))
        served = serve(database_url=relay.url).open_shop()
        stack.enter_context(heartbeat(engine))
        visit(page, served)
        expect_healthy()

        relay.refuse()
        expect_stale("database")
        relay.recover()
        expect_healthy()

        # The service's next query blocks its event loop, so connections stay open and get no answer.
        thawed, query = threading.Event(), served.service.database.run
        monkeypatch.setattr(served.service.database, "run", lambda *a, **k: thawed.wait() and query(*a, **k))
        try:
            expect_stale("not answering")
        finally:
            thawed.set()
        expect_healthy()
