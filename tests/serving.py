"""The real service in a thread, on a loopback port, with the trainer run on demand.

Import the fixtures into a conftest: `from tests.serving import serve, served`.
"""

import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn

from foldin.service import server
from foldin.service.app import create_app
from foldin.service.service import Service
from foldin.store import connect
from foldin.trainer.daemon.loop import run_trainer
from tests.shop import shop_interactions, shop_items
from tests.waiting import wait_for


class Served(httpx.Client):
    """An HTTP client of one running service. It sends the API key, if the settings have one."""

    def __init__(self, service, port):
        key = service.settings.api_key
        headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        self.service, self.url = service, f"http://127.0.0.1:{port}"
        super().__init__(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False)

    def wait_until_ready(self):
        wait_for(lambda: self.get("/readyz").is_success, 280)

    def store(self, path, records):
        response = self.post(path, json=records)
        assert response.is_success, response.text
        return response.json()

    def ranking(self, path="/recommend", **query):
        """The ids, best first."""
        return [item["id"] for item in self.store(path, query)["items"]]

    def model(self):
        return self.get("/model").raise_for_status().json()

    def train(self, **options):
        """Learn all that is stored, and wait until it is served."""
        engine = connect(self.service.settings.database_url)
        try:
            run_trainer(engine, self.service.settings, once=True, **options)
        finally:
            engine.dispose()
        wait_for(lambda: self.model()["state"] == "idle")

    def open_shop(self, train=True):
        self.store("/items", shop_items())
        self.store("/interactions", shop_interactions())
        if train:
            self.train()
        return self


@contextmanager
def serving(settings, ready=True):
    """Listens on loopback whatever `settings.host` says, which only decides whether keys are needed."""

    def shut_down():
        running.should_exit = True

    service = Service(settings, shut_down)
    running = uvicorn.Server(server.configuration(lambda: create_app(service)))
    with server.listen("127.0.0.1", 0) as listener:
        client = Served(service, listener.getsockname()[1])
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        try:
            if ready:
                client.wait_until_ready()
            yield client
        finally:
            client.close()
            shut_down()
            thread.join()


@pytest.fixture
def serve(settings):
    """Starts another service on the test's database, with these settings changed."""
    with ExitStack() as stack:

        def start(ready=True, **changed):
            return stack.enter_context(serving(type(settings)(**dict(settings) | changed), ready))

        yield start


@pytest.fixture
def served(serve):
    """A ready service on an empty database."""
    return serve()
